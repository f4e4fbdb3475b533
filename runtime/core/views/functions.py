"""A typed function as a tool: its schema, and the binding that converts its arguments."""

import inspect
import json
import math
from collections.abc import Callable
from contextvars import ContextVar
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from attrs import frozen

from callboard.actors.errors import BadArgument
from callboard.actors.messages import Message
from callboard.actors.oracle.execute.errors import ArgumentsRefused
from callboard.core.base import validation

Binding = Callable[[Any, Any, Any], Any]
_SESSION_CLASSES = ("Session", "AsyncSession")
_MESSAGE_CLASS = "Message"
# Set while a tool runs: the message that its caller is working on.
message_in_hand: ContextVar[Callable[[], Message | None]] = ContextVar("callboard_message")
_GATHERS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


@frozen(kw_only=True)
class BoundTool:
    name: str
    description: str
    input_schema: dict[str, Any]
    binding: Binding


def tool_of(function: Callable[..., Any], name: str | None) -> BoundTool:
    """A parameter of type `Session`, `AsyncSession` or `Message` is filled in, and no argument."""
    import pydantic  # slow to import, and only `Views` needs it

    inner = getattr(function, "func", function)  # of a `functools.partial`
    name = name or getattr(inner, "__name__", None) or type(inner).__name__
    try:
        parameters = _parameters(function, inner)
        # Under aliases, so that a parameter may have any name, such as `json` or `_id`.
        fields: dict[str, Any] = {
            f"field_{place}": (each.annotation, _field(each))
            for place, each in enumerate(parameters)
            if not _is_one_of((*_SESSION_CLASSES, _MESSAGE_CLASS), each.annotation)
        }
        model = pydantic.create_model(name, __config__={"extra": "forbid"}, **fields)
        schema = without_titles(model.model_json_schema())
    except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
        why = str(error).splitlines()[0]
        raise BadArgument(
            f"{name} cannot be a tool ({why}): give it named parameters whose types JSON can hold"
        ) from error

    def call(session: Any, step: Any, args: Any) -> Any:
        try:
            given = model.model_validate_json(json.dumps(args))  # as strict types need
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ArgumentsRefused("; ".join(faults)) from None
        values = [(p, _value(p, given, f"field_{n}", session)) for n, p in enumerate(parameters)]
        return function(
            *(value for each, value in values if each.kind is each.POSITIONAL_ONLY),
            **{each.name: value for each, value in values if each.kind is not each.POSITIONAL_ONLY},
        )

    async def call_and_await(session: Any, step: Any, args: Any) -> Any:
        return await call(session, step, args)

    call.__qualname__ = call_and_await.__qualname__ = name  # for errors that show the function
    return BoundTool(
        name=name,
        description=inspect.getdoc(inner) or "",
        input_schema=schema,
        binding=call_and_await if validation.is_async_function(function) else call,
    )


def _parameters(function: Callable[..., Any], inner: Any) -> list[inspect.Parameter]:
    """With their annotations resolved. Those that a partial has filled in are left out."""
    parameters = inspect.signature(function).parameters.values()
    if gathering := [
        _GATHERS[each.kind] + each.name for each in parameters if each.kind in _GATHERS
    ]:
        raise TypeError(f"it takes {gathering[0]}")
    filled = getattr(function, "keywords", {})
    wanted = [each for each in parameters if each.name not in filled]
    # Only these are resolved: the others' types may be imported under `TYPE_CHECKING`.
    written = {p.name: p.annotation for p in wanted if p.annotation is not p.empty}
    hints = get_type_hints(
        SimpleNamespace(__annotations__=written), _namespace(inner), include_extras=True
    )
    return [each.replace(annotation=hints.get(each.name, Any)) for each in wanted]


def _namespace(function: Any) -> dict[str, Any]:
    """Where the names in its annotations are looked up."""
    function = inspect.unwrap(function)
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        function = inspect.unwrap(function.__call__)
    module = inspect.getmodule(function)
    return getattr(function, "__globals__", vars(module) if module else {})


def _value(parameter: inspect.Parameter, given: Any, field: str, session: Any) -> Any:
    if _is_one_of(_SESSION_CLASSES, parameter.annotation):
        return session
    if _is_one_of((_MESSAGE_CLASS,), parameter.annotation):
        message = message_in_hand.get(lambda: None)()
        if message is None and NoneType not in get_args(parameter.annotation):
            raise BadArgument("this tool needs a message, and its caller is working on none")
        return message
    if field in given.model_fields_set or parameter.default is parameter.empty:
        return getattr(given, field)
    return parameter.default  # itself, where pydantic would give a copy


def _field(parameter: inspect.Parameter) -> Any:
    from pydantic import Field
    from pydantic.fields import FieldInfo

    default = ... if parameter.default is parameter.empty else parameter.default
    if isinstance(default, FieldInfo):
        raise TypeError(f"write {parameter.name} as Annotated[type, Field(...)]")
    return Field(default, alias=parameter.name)


def _is_one_of(classes: tuple[str, ...], annotation: Any) -> bool:
    """`classes` are callboard's own, by name."""
    if get_origin(annotation) is Annotated:
        return _is_one_of(classes, get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return all(each is NoneType or _is_one_of(classes, each) for each in get_args(annotation))
    module = getattr(annotation, "__module__", "")
    return module.startswith("callboard.") and annotation.__name__ in classes


def without_titles(schema: Any) -> Any:
    """pydantic titles each schema with its own name, which costs context and says nothing."""
    if isinstance(schema, list):
        return [without_titles(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            result[key] = {name: without_titles(each) for name, each in value.items()}
        elif key == "default" and isinstance(value, float) and not math.isfinite(value):
            continue  # JSON has no such number
        elif key != "title":
            result[key] = (
                value if key in ("default", "const", "enum", "examples") else without_titles(value)
            )
    return result
