"""Listens to OpenAI's and Anthropic's clients, for what a framework does not pass on.

Frameworks drop a stream's tier, the length of its cache writes, and the cost that OpenRouter
reports. Nor do they learn that the client sent a request again, after one that may have been
billed. This only adds to a framework's own request, and charges for no other.
"""

import sys
from collections.abc import Callable, Mapping
from functools import cache, wraps
from importlib import import_module
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from attrs import Factory, define, evolve

from callboard.actors.model_call import TOKEN_KINDS, ModelCall
from callboard.models.usage import read_usage

from ._rate_limits import may_have_been_billed


@define
class Heard:
    """What the client read for one request."""

    has_response: bool = False
    usage: dict[str, Any] = Factory(dict)
    tier: str | None = None
    was_broken_off: bool = False  # a try that the client then made again

    def note(self, data: Any) -> None:
        """`data` is a whole response, or one event of a stream."""
        if not isinstance(data, Mapping):
            return
        self.has_response = True
        for part in (data, data.get("message"), data.get("response")):
            if isinstance(part, Mapping):
                self.tier = part.get("service_tier") or self.tier
                if isinstance(usage := part.get("usage"), Mapping):
                    self.usage |= {name: each for name, each in usage.items() if each is not None}

    def completing(self, call: ModelCall) -> tuple[ModelCall, float | None]:
        """The call, and its cost if the provider reported one. Other tokens mean another call."""
        own = read_usage(self.usage, tier=self.tier)
        if not self.usage or own.tokens != call.tokens:
            return call, None
        call = evolve(call, tier=call.tier or own.tier)
        if own.cache_write_1h:
            split: dict[str, Any] = {kind: getattr(own, kind) for kind in TOKEN_KINDS}
            call = evolve(call, **split, unsplit=own.unsplit)
        return call, _openrouters_cost(self.usage) if call.provider == "openrouter" else None


def _openrouters_cost(usage: Mapping[str, Any]) -> float | None:
    parts = [usage.get("cost")]
    if usage.get("is_byok"):  # the user's own key pays for the model, and `cost` is only a fee
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    costs = [each for each in parts if isinstance(each, int | float) and 0 <= each < inf]
    return float(sum(costs)) if len(costs) == len(parts) else None


def hook_clients(current: Callable[[], Heard | None]) -> None:
    """Those that the program has imported. `current` is that of the request being made, if any."""
    for name in ("openai", "anthropic"):
        if f"{name}._base_client" in sys.modules:
            _hook(f"{name}._base_client", current)


@cache
def _hook(name: str, current: Callable[[], Heard | None]) -> None:
    module = import_module(name)
    # A stream's later events may be read outside its request.
    known = WeakKeyDictionary[Any, Heard]()

    def reading(*, data: Any = None, response: Any = None, **_: Any) -> None:
        if response is None:
            return
        if response not in known and (heard := current()):
            known[response] = heard
        if response in known:
            known[response].note(data)

    def retrying(**_: Any) -> None:
        if (heard := current()) and (error := sys.exception()) and may_have_been_billed(error):
            heard.was_broken_off = True

    _before(module.BaseClient, "_process_response_data", reading)
    for client in (module.SyncAPIClient, module.AsyncAPIClient):
        _before(client, "_sleep_for_retry", retrying)


def _before(kind: type, name: str, listen: Callable[..., None]) -> None:
    if (method := getattr(kind, name, None)) is None:  # it is private, so a release may lack it
        return

    @wraps(method)
    def listened(*args: Any, **options: Any) -> Any:
        listen(**options)
        return method(*args, **options)

    setattr(kind, name, listened)
