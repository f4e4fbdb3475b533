"""A standby's command and the active process's answer, each as one line of JSON."""

import json
from enum import Enum
from typing import Any

import attrs
from pydantic_core import to_json

from callboard.actors import errors, messages, outcomes
from callboard.actors.commands import Command
from callboard.actors.oracle import scope

from . import codec
from .rows import parse

# An answer can make only these, so that writing to the table runs no code.
_CLASSES: dict[str, Any] = {
    name: kind
    for module in (errors, messages, outcomes, scope)
    for name, kind in vars(module).items()
    if isinstance(kind, type)
    and (attrs.has(kind) or issubclass(kind, Enum | errors.CallboardError))
}


def command_to_text(command: Command) -> str:
    return to_json(codec.encode_command(command)).decode()


def command_from_text(text: str) -> Command:
    """Raises one of `codec.MALFORMED` for a command that this release does not have."""
    return codec.decode_command(parse(text))


def answer_to_text(answer: object) -> str:
    return json.dumps(_tagged(answer), separators=(",", ":"))


def answer_from_text(text: str) -> Any:
    return _untagged(parse(text))


def _tagged(value: Any) -> Any:
    """Each value that is not a scalar is a list: the name of its type, and its content."""
    name = type(value).__name__
    if isinstance(value, Enum):
        return name, value.value
    if isinstance(value, list | tuple):
        return name, [_tagged(each) for each in value]
    if isinstance(value, errors.CallboardError):
        return name, [_tagged(each) for each in value.args]
    if attrs.has(type(value)):
        given = ((f, getattr(value, f.name)) for f in attrs.fields(type(value)) if f.init)
        return name, {
            f.alias: ("json", each) if f.name == "data" else _tagged(each)
            for f, each in given
            if each is not f.default
        }
    return ("json", value) if isinstance(value, dict) else value


def _untagged(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    name, content = value
    if name == "json":
        return content
    if name in ("list", "tuple"):
        return (list if name == "list" else tuple)(map(_untagged, content))
    kind = _CLASSES[name]
    if isinstance(content, list):
        return kind(*map(_untagged, content))
    if not isinstance(content, dict):
        return kind(content)
    known = {field.alias for field in attrs.fields(kind)}  # a newer release may have more
    return kind(**{key: _untagged(each) for key, each in content.items() if key in known})
