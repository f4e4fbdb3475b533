"""Meters the requests of every pydantic-ai model class."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial, wraps
from typing import Any, cast

from attrs import evolve
from pydantic_ai.embeddings import EmbeddingModel, EmbeddingResult, WrapperEmbeddingModel
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import CompletedStreamedResponse, Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from callboard.actors.model_call import PRICED_APART, TOKEN_KINDS, ModelCall
from callboard.models.loops import in_task
from callboard.models.prices import provider_at
from callboard.models.usage import read_usage

from ._meter import Request, current_meter, current_request, hook_subclasses
from ._pydantic_ai_forms import form_of
from ._raw_responses import raw_in, read_raw
from ._side_calls import is_side_call, logged


@cache
def hook_models() -> None:
    hooks = {"request": _metered, "compact_messages": _metered, "request_stream": _metered_stream}
    hook_subclasses(Model, hooks)
    hook_subclasses(EmbeddingModel, {"embed": _metered})


def _call_of(response: ModelResponse | EmbeddingResult) -> ModelCall:
    usage = response.usage
    counts = {f"{kind}_tokens": getattr(usage, f"{kind}_tokens") for kind in TOKEN_KINDS}
    counts |= {name: getattr(usage, name, 0) for name in PRICED_APART}
    if isinstance(response, ModelResponse):
        hosted = [
            each.tool_name for each in response.parts if each.part_kind == "builtin-tool-call"
        ]
        counts["storage_searches"] = hosted.count("file_search")
        counts["uncounted"] = int("code_execution" in hosted or "image_generation" in hosted)
    if not (usage.cache_read_tokens or usage.cache_write_tokens):
        # A proxy's own names for the cached tokens are left in the details.
        counts |= {"details": usage.details, "total_tokens": usage.total_tokens}
    details = response.provider_details or {}
    provider = getattr(response, "pricing_provider", None)
    if isinstance(response, ModelResponse):
        provider = provider or provider_at(response.provider_url, response.provider_name)
    return read_usage(
        counts | {"speed": details.get("speed")},
        provider=provider,
        model=response.model_name,
        tier=details.get("service_tier"),
    )


async def _begin(model: Model | EmbeddingModel) -> Request | None:
    """None outside a turn, and where a model's method calls another of its own."""
    meter, outer = current_meter(), current_request()
    if meter is None or (outer and outer.model is model):
        return None
    # The model inside one of these is checked by its name.
    if isinstance(model, WrapperModel | FallbackModel | WrapperEmbeddingModel):
        return await in_task(meter.begin(model, None, None))
    provider = getattr(model, "_pricing_provider_stamp", None)
    provider = provider or provider_at(model.base_url, model.system)
    return await in_task(meter.begin(model, provider, model.model_name))


async def _end(
    request: Request, response: ModelResponse | None, error: Any = None, cost: Any = None
) -> None:
    if response is None:
        call = read_raw(raw_in(error), request.provider)
    else:
        call = _call_of(response)
        call = evolve(call, provider=call.provider or request.provider)
    await in_task(request.end(call, error, None if cost is None else float(cost)))


def _metered(method: Any) -> Any:
    @wraps(method)
    async def metered(model: Model, *args: Any, **options: Any) -> Any:
        form = form_of(model, args, options)
        return await logged(partial(requested, model, *args, **options), form)

    async def requested(model: Model, *args: Any, **options: Any) -> Any:
        if (request := await _begin(model)) is None:
            return await method(model, *args, **options)
        try:
            with request.entered():
                response = await method(model, *args, **options)
        except BaseException as error:
            await _end(request, None, error)
            raise
        # So far this is only what a gateway reported. The agent adds its own estimate later.
        await _end(request, response, cost=getattr(response.usage, "cost", None))
        return response

    return metered


def _metered_stream(method: Any) -> Any:
    @wraps(method)
    def metered(model: Model, *args: Any, **options: Any) -> Any:
        run = getattr(args[3] if args[3:] else options.get("run_context"), "run_id", None)
        return (whole if is_side_call(run) else requested)(model, *args, **options)

    @asynccontextmanager
    async def whole(model: Model, *args: Any, **options: Any) -> AsyncIterator[Any]:
        async def read() -> ModelResponse:
            async with requested(model, *args, **options) as stream:
                async for _ in stream:
                    pass
            return cast(ModelResponse, stream.get())

        named = {name: each for name, each in options.items() if name != "run_context"}
        parameters = args[2] if args[2:] else options["model_request_parameters"]
        yield CompletedStreamedResponse(
            await logged(read, form_of(model, args[:3], named)),
            model_request_parameters=model.prepare_request(None, parameters)[1],
            replay_events=True,
        )

    @asynccontextmanager
    async def requested(model: Model, *args: Any, **options: Any) -> AsyncIterator[Any]:
        if (request := await _begin(model)) is None:
            async with method(model, *args, **options) as stream:
                yield stream
            return
        stream, failure = None, None
        try:
            async with AsyncExitStack() as stack:
                with request.entered():
                    stream = await stack.enter_async_context(method(model, *args, **options))
                yield stream
        except BaseException as error:
            failure = error
            raise
        finally:  # a stream that was broken off is billed for what it had reported
            response = None if stream is None else stream.get()
            if response and response.state in ("incomplete", "interrupted"):
                failure = GeneratorExit()
            elif response:  # whatever its reader then raised, the provider had finished
                failure = None
            await _end(request, response, failure)

    return metered
