"""Meters the requests of every openai-agents model class."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import cache, partial, wraps
from typing import Any

from agents import Model, Usage
from openai import AsyncOpenAI
from openai.resources.chat.completions import AsyncCompletions
from openai.resources.responses import AsyncResponses

from callboard.actors.model_call import ModelCall
from callboard.models.loops import in_task
from callboard.models.mending import as_json
from callboard.models.prices import provider_at
from callboard.models.usage import read_usage

from ._meter import Request, current_meter, current_request, hook_subclasses
from ._openai_agents_forms import response_form, stream_form
from ._raw_responses import as_raw, raw_in, read_raw
from ._side_calls import is_side_call, logged

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


@cache
def hook_models() -> None:
    hook_subclasses(Model, {"get_response": metered, "stream_response": metered_stream})
    # The framework drops a response's tier, and raises on one that was cut off or is empty.
    resource: Any
    for resource in (AsyncResponses, AsyncCompletions):
        resource.create = _keeping_raw(resource.create)


def metered(method: Any) -> Any:
    @wraps(method)
    async def get_response(model: Model, /, *args: Any, **options: Any) -> Any:
        form = response_form(model, args, options)
        return await logged(partial(requested, model, *args, **options), form)

    async def requested(model: Model, /, *args: Any, **options: Any) -> Any:
        if (request := await _begin(model)) is None:
            return await method(model, *args, **options)
        try:
            with request.entered():
                response = await method(model, *args, **options)
        except BaseException as error:
            await _end_with_error(request, error)
            raise
        call = read_raw(request.raw, request.provider) or _call_of(response.usage, request)
        await in_task(request.end(call))
        return response

    return get_response


def metered_stream(method: Any) -> Any:
    @wraps(method)
    def stream_response(model: Model, /, *args: Any, **options: Any) -> AsyncIterator[Any]:
        return (whole if is_side_call() else requested)(model, *args, **options)

    async def whole(model: Model, /, *args: Any, **options: Any) -> AsyncIterator[Any]:
        async def read() -> list[Any]:
            return [each async for each in requested(model, *args, **options)]

        for event in await logged(read, stream_form(model, args, options)):
            yield event

    async def requested(model: Model, /, *args: Any, **options: Any) -> AsyncIterator[Any]:
        request = await _begin(model)
        events = aiter(method(model, *args, **options))
        try:
            while True:
                # Not around the yield: what the reader then does is no part of the request.
                with request.entered() if request else nullcontext():
                    event = await anext(events, None)
                if event is None:
                    if request:  # with no last event, there was no usage
                        await in_task(request.end(ModelCall(provider=request.provider)))
                    return
                if request and event.type in _LAST_EVENTS:
                    call = read_raw(as_raw(event.response), request.provider)
                    await in_task(request.end(call or ModelCall(provider=request.provider)))
                yield event
        except BaseException as error:
            if request:
                await _end_with_error(request, error)
            raise
        finally:
            if close := getattr(events, "aclose", None):
                await close()

    return stream_response


def _keeping_raw(create: Any) -> Any:
    @wraps(create)
    def keeping(*args: Any, **options: Any) -> Any:
        async def kept(request: Request, answer: Any) -> Any:
            response = await answer
            request.raw = as_raw(response)
            return response

        request, answer = current_request(), create(*args, **options)
        return kept(request, answer) if request and isinstance(request.model, Model) else answer

    return keeping


async def _begin(model: Model) -> Request | None:
    """None outside a turn, and where a model's method calls another of its own."""
    meter, outer = current_meter(), current_request()
    if meter is None or (outer and outer.model is model):
        return None
    name = getattr(model, "model", None)
    client = getattr(model, "_client", model)
    url = getattr(client, "base_url", None)
    provider = provider_at(url and str(url), "openai" if isinstance(client, AsyncOpenAI) else None)
    return await in_task(meter.begin(model, provider, name if isinstance(name, str) else None))


async def _end_with_error(request: Request, error: BaseException) -> None:
    call = read_raw(request.raw or raw_in(error), request.provider)
    if call is None and (usage := getattr(error, "_terminal_usage", None)):
        call = _call_of(usage, request)
    await in_task(request.end(call, error))


def _call_of(usage: Usage, request: Request) -> ModelCall:
    return read_usage(as_json(usage), provider=request.provider, model=request.name)
