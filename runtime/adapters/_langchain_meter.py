"""Meters the requests of every LangChain model, with a callback that each one is given."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from callboard.actors.model_call import ModelCall
from callboard.core.engine.drivers.threads import drive
from callboard.core.operations.thread_hooks import carry_to_threads
from callboard.models.loops import in_task
from callboard.models.prices import provider_at
from callboard.models.usage import hosted_tools_in, read_usage

from ._langchain_embeddings import hook_embeddings
from ._langchain_side_calls import hook_side_calls
from ._meter import Request, current_meter, setting
from ._raw_responses import raw_in, read_raw

_URL_ENDINGS = ("api_base", "api_url", "base_url", "endpoint_url")
_NAME_KEYS = ("model_name", "model", "model_id")  # each provider's package has its own

# Unlike a config's callbacks, this reaches a model that is called with a config of its own.
_callback: ContextVar[Any] = ContextVar("callboard_langchain_callback", default=None)
register_configure_hook(_callback, inheritable=True)
carry_to_threads(_callback)


def metering_models() -> AbstractContextManager[None]:
    hook_models()
    return setting(_callback, _Metering())


@cache
def hook_models() -> None:
    hook_embeddings()
    hook_side_calls()


class _Metering(BaseCallbackHandler):
    # A start is not a coroutine, since a blocking `invoke` only logs what a coroutine raises.
    raise_error = True
    run_inline = True

    def __init__(self) -> None:
        self._requests: dict[UUID, Request] = {}

    def on_chat_model_start(self, serialized: Any, *_: Any, run_id: UUID, **run: Any) -> None:
        if meter := current_meter():
            metadata = run.get("metadata") or {}
            provider = _provider_of(serialized, metadata.get("ls_provider"))
            name = metadata.get("ls_model_name") or _name_in(run.get("invocation_params") or {})
            self._requests[run_id] = request = drive(meter.begin(None, provider, name))
            request.enter()

    on_llm_start = on_chat_model_start

    async def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        if request := self._requests.pop(run_id, None):
            await in_task(request.end(_call_of(response, request.provider)))

    async def on_llm_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        if request := self._requests.pop(run_id, None):
            call = read_raw(raw_in(error), request.provider)
            call = call or _call_of(run.get("response"), request.provider)  # of a broken stream
            await in_task(request.end(call if call and call.tokens else None, error))


def _provider_of(serialized: Any, name: str | None) -> str | None:
    options = (serialized or {}).get("kwargs") or {}
    urls = [v for key, v in options.items() if key.endswith(_URL_ENDINGS) and isinstance(v, str)]
    default = os.environ.get("OPENAI_BASE_URL") if name == "openai" else None
    return provider_at(next(iter(urls), default), name)


def _name_in(fields: Mapping[str, Any]) -> str | None:
    return next((n for n in map(fields.get, _NAME_KEYS) if n and isinstance(n, str)), None)


def _call_of(result: Any, provider: str | None) -> ModelCall | None:
    """Each of a request's candidates has the usage of them all."""
    if result is None:
        return None
    candidates = result.generations[0] if result.generations else ()
    message = getattr(next(iter(candidates), None), "message", None)
    fields = {**(result.llm_output or {}), **getattr(message, "response_metadata", {})}
    raw = fields.get("usage") or fields.get("token_usage")
    raw = raw if isinstance(raw, Mapping) else {}
    usage = getattr(message, "usage_metadata", None) or raw
    if usage.get("total_cost") == 0:  # LangChain's mark on an answer from its own cache
        return None
    # The provider's own usage has counts that LangChain drops, but a stream's may be only a part.
    is_whole = read_usage(raw).tokens == read_usage(usage).tokens
    if not (is_whole and "prompt_tokens" in raw):
        usage = {**usage, **{name: raw.get(name) for name in ("speed", "server_tool_use")}}
    else:
        usage = raw
    hosted = hosted_tools_in(getattr(message, "content", None))
    if (fields.get("grounding_metadata") or {}).get("web_search_queries"):
        hosted["uncounted"] = 1  # some of Gemini's models bill for each query, and some only once
    return read_usage(
        {**usage, **hosted},
        provider=provider,
        model=_name_in(fields),
        tier=fields.get("service_tier") or raw.get("service_tier"),
    )
