"""Reads a provider's own response, for what a framework drops or raises on."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from callboard.actors.model_call import ModelCall
from callboard.models.usage import hosted_tools_in, read_usage

from ._rate_limits import with_causes

_FIELDS = {"usage", "model", "service_tier", "output", "tool_usage"}


def as_raw(response: Any) -> Mapping[str, Any] | None:
    """The fields that price a response, which is JSON or an SDK's object. None without usage."""
    if hasattr(response, "model_dump"):
        response = response.model_dump(include=_FIELDS, warnings=False)
    return response if isinstance(response, Mapping) and response.get("usage") else None


def raw_in(error: BaseException) -> Mapping[str, Any] | None:
    """The response that was billed, though it was cut off or could not be parsed."""
    for each in with_causes(error):
        bodies = [getattr(each, name, None) for name in ("body", "completion")]
        with suppress(Exception):  # it has no HTTP response, or that is unread, or is no JSON
            bodies.append(each.response.json())  # type: ignore[attr-defined]
        if raw := next(filter(None, map(as_raw, bodies)), None):
            return raw
    return None


def read_raw(raw: Mapping[str, Any] | None, provider: str | None) -> ModelCall | None:
    if raw is None:
        return None
    model = raw.get("model") if isinstance(raw.get("model"), str) else None
    usage = {**raw["usage"], **hosted_tools_in(raw.get("output"))}
    match raw.get("tool_usage"):
        case {"web_search": {"num_requests": int(searches)}}:
            usage["web_searches"] = searches
    return read_usage(usage, provider=provider, model=model, tier=raw.get("service_tier"))
