"""How a side call of a pydantic-ai model is logged."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.embeddings import EmbeddingResult
from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters

from ._side_calls import CallForm

# Of a message or one of its parts. No provider is sent these.
_VOLATILE = ("timestamp", "request_timestamp", "duration", "run_id", "conversation_id", "usage")
_EMBEDDING = TypeAdapter(EmbeddingResult)


def form_of(model: Any, args: tuple[Any, ...], options: Mapping[str, Any]) -> CallForm[Any]:
    """For any method of a model that makes a request."""

    def request() -> Any:
        named = {name: _stable(each) for name, each in options.items()}
        return [_model(model), [*map(_stable, args)], named]

    return CallForm(request, _dump, _load)


def _model(model: Any) -> Any:
    inner = [*getattr(model, "models", ()), *filter(None, [getattr(model, "wrapped", None)])]
    own = model.system, model.model_name, model.base_url, _stable(model.settings)
    return [type(model).__qualname__, *own, *map(_model, inner)]


def _stable(value: Any) -> Any:
    match value:
        case ModelRequestContext():
            parts = value.messages, value.model_settings, value.model_request_parameters
            return [*map(_stable, parts)]
        case ModelRequestParameters():
            fields = ((name, getattr(value, name)) for name in value.__dataclass_fields__)
            return {k: sorted(v) if isinstance(v, set) else v for k, v in fields if k[0] != "_"}
        case dict():  # settings
            return {name: each for name, each in value.items() if name != "timeout"}
        case [first, *_] if hasattr(first, "parts"):
            return _messages(list(value))
    return value


def _messages(messages: list[Any]) -> list[Any]:
    dumped: list[Any] = Messages.dump_python(messages, mode="json")
    ids: dict[str, int] = {}  # a call that was written by hand has a random one
    for message in dumped:
        for each in (message, *message["parts"]):
            for name in _VOLATILE:
                each.pop(name, None)
            if id := each.get("tool_call_id"):
                each["tool_call_id"] = ids.setdefault(id, len(ids))
    return dumped


def _dump(response: ModelResponse | EmbeddingResult) -> Any:
    if isinstance(response, EmbeddingResult):
        return _EMBEDDING.dump_python(response, mode="json")
    if response.state in ("incomplete", "interrupted"):
        raise ValueError("the model's stream was broken off before its end")
    return Messages.dump_python([response], mode="json")


def _load(logged: Any) -> Any:
    if isinstance(logged, dict):
        return _EMBEDDING.validate_python(logged)
    return Messages.validate_python(logged)[0]
