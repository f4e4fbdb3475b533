"""How a side call of an openai-agents model is logged."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from agents import FunctionTool, Model, ModelResponse, Usage
from agents.items import TResponseOutputItem, TResponseStreamEvent
from openai import BaseModel
from pydantic import TypeAdapter

from ._side_calls import CallForm

_PARAMETERS = list(signature(Model.get_response).parameters)[1:]
_PLAIN_FIELDS = ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")
_USAGE = TypeAdapter(Usage)


class _Lenient(BaseModel):
    """Its `construct` reads as the client does, which lets a provider leave fields out."""

    output: list[TResponseOutputItem]
    events: list[TResponseStreamEvent]


def response_form(model: Model, args: Any, options: Mapping[str, Any]) -> CallForm[ModelResponse]:
    return CallForm(lambda: _request(model, args, options), _dump, _load)


def stream_form(model: Model, args: Any, options: Mapping[str, Any]) -> CallForm[list[Any]]:
    def dump(events: list[Any]) -> Any:
        if not any(each.type == "response.completed" for each in events):
            raise ValueError("the model's stream was broken off before its end")
        return _dump_all(events)

    return CallForm(
        lambda: ["stream", _request(model, args, options)],
        dump,
        lambda logged: _Lenient.construct(events=logged).events,
    )


def _request(model: Model, args: Any, options: Mapping[str, Any]) -> Any:
    given = dict(zip(_PARAMETERS, args, strict=False)) | dict(options)
    given.pop("tracing", None)
    settings, schema = given["model_settings"].to_json_dict(), given.get("output_schema")
    settings["extra_args"] = settings.get("extra_args") or {}
    settings["extra_args"].pop("prompt_cache_key", None)  # the runner makes one up for each run
    url = getattr(getattr(model, "_client", model), "base_url", None)
    return given | {
        "model": [type(model).__qualname__, getattr(model, "model", None), str(url)],
        "model_settings": settings,
        "tools": [_tool(each) for each in given.get("tools", ())],
        "handoffs": [
            [each.tool_name, each.tool_description, each.input_json_schema]
            for each in given.get("handoffs", ())
        ],
        "output_schema": schema and not schema.is_plain_text() and schema.json_schema(),
    }


def _tool(tool: Any) -> Any:
    if isinstance(tool, FunctionTool):
        return [tool.name, tool.description, tool.params_json_schema, tool.strict_json_schema]
    return [type(tool).__qualname__, tool]


def _dump_all(items: list[Any]) -> list[Any]:
    return [each.model_dump(mode="json", exclude_unset=True, warnings=False) for each in items]


def _dump(response: ModelResponse) -> Any:
    plain = {name: getattr(response, name, None) for name in _PLAIN_FIELDS}
    usage = _USAGE.dump_python(response.usage, mode="json")
    return {"output": _dump_all(response.output), "usage": usage, **plain}


def _load(logged: Any) -> ModelResponse:
    response = ModelResponse([], _USAGE.validate_python(logged["usage"]), None)
    response.output = _Lenient.construct(output=logged["output"]).output
    for name in logged.keys() & _PLAIN_FIELDS:
        setattr(response, name, logged[name])
    return response
