"""Meters LangChain's embeddings. It drops their usage, so that is read from OpenAI's client.

Only requests from inside one of LangChain's classes count: a handler charges for its own.
"""

from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from langchain_core.embeddings import Embeddings

from callboard.actors.model_call import ModelCall
from callboard.core.engine.drivers.threads import drive
from callboard.core.engine.effects import Operation
from callboard.models.loops import in_task
from callboard.models.prices import provider_at

from ._meter import Meter, Request, current_meter, hook_subclasses, setting
from ._raw_responses import as_raw, read_raw
from ._side_calls import CallForm, logged, logged_blocking

_is_embedding = ContextVar("callboard_is_embedding", default=False)


def hook_embeddings() -> None:
    with suppress(ModuleNotFoundError):
        from openai.resources import embeddings

        clients: Any = embeddings
        clients.Embeddings.create = _metered(clients.Embeddings.create)
        clients.AsyncEmbeddings.create = _metered_async(clients.AsyncEmbeddings.create)
        hooks = dict.fromkeys(("embed_documents", "embed_query"), _marked)
        hooks |= dict.fromkeys(("aembed_documents", "aembed_query"), _marked_async)
        hook_subclasses(Embeddings, hooks)


def _marked(method: Any) -> Any:
    @wraps(method)
    def embed(*args: Any, **options: Any) -> Any:
        with setting(_is_embedding, True):
            return method(*args, **options)

    return embed


def _marked_async(method: Any) -> Any:
    @wraps(method)
    async def embed(*args: Any, **options: Any) -> Any:
        with setting(_is_embedding, True):
            return await method(*args, **options)

    return embed


def _begin(meter: Meter, resource: Any, model: str | None) -> Operation[Request]:
    return meter.begin(None, provider_at(str(resource._client.base_url), "openai"), model)


def _end(request: Request, response: Any) -> Operation[None]:
    return request.end(read_raw(as_raw(response), request.provider) or ModelCall())


def _form_of(resource: Any, options: dict[str, Any]) -> CallForm[Any]:
    from openai.types import CreateEmbeddingResponse

    return CallForm(
        lambda: [str(resource._client.base_url), options],
        lambda response: response.to_dict(mode="json", warnings=False),
        lambda fields: CreateEmbeddingResponse.construct(**fields),
    )


def _metered(create: Any) -> Any:
    @wraps(create)
    def metered(resource: Any, **options: Any) -> Any:
        if not (_is_embedding.get() and (meter := current_meter())):
            return create(resource, **options)
        form = _form_of(resource, options)
        return logged_blocking(partial(requested, meter, resource, options), form)

    def requested(meter: Meter, resource: Any, options: dict[str, Any]) -> Any:
        request = drive(_begin(meter, resource, options.get("model")))
        try:
            response = create(resource, **options)
        except BaseException as error:
            drive(request.end(None, error))
            raise
        drive(_end(request, response))
        return response

    return metered


def _metered_async(create: Any) -> Any:
    @wraps(create)
    def metered(resource: Any, **options: Any) -> Any:
        if not (_is_embedding.get() and (meter := current_meter())):
            return create(resource, **options)
        return logged(partial(requested, meter, resource, options), _form_of(resource, options))

    async def requested(meter: Meter, resource: Any, options: dict[str, Any]) -> Any:
        request = await in_task(_begin(meter, resource, options.get("model")))
        try:
            response = await create(resource, **options)
        except BaseException as error:
            await in_task(request.end(None, error))
            raise
        await in_task(_end(request, response))
        return response

    return metered
