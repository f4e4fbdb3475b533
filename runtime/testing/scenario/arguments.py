"""The arguments of a session's methods, as steps and rules write them."""

from collections.abc import Callable
from typing import Any

from callboard.actors.messages import Mode
from callboard.actors.names import pin_name_of
from callboard.core.base import validation
from callboard.core.config.load import Field, Fields

SEND_OPTIONS = ("data", "mode", "new_thread", "key", "delay", "expires", "pin", "question")
ASK_OPTIONS = ("data", "timeout", "new_thread", "key")
ASK_ALL_OPTIONS = ("data", "timeout", "need", "new_thread", "key")
START_OPTIONS = ("data", "key", "budget", "deadline", "account", "conversation")
STEP_CHOICES = ("keep", "redo")
RETRY_OPTIONS = ("budget", "deadline", *STEP_CHOICES)
MOST_SECONDS = 1_000_000_000  # a clock much further on could no longer count milliseconds


def read_seconds(node: Field, default: float = 0.0, *, positive: bool = False) -> float:
    seconds = node.number(default, positive=positive)
    if seconds > MOST_SECONDS:
        node.problem(f"the longest time in a scenario is {MOST_SECONDS} seconds: shorten it")
    return seconds


def read_seconds_or_none(node: Field) -> float | None:
    return None if node.is_null else read_seconds(node)


def read_opaque_name(node: Field) -> str | None:
    """An account or a conversation."""
    if node.is_null:
        return None
    return node.name(lambda text: validation.opaque_name("the name", text) or "")


def _read_job_budget(node: Field) -> dict[str, float]:
    return {
        key: each.number() if key == "cost" else each.integer(least=int(key == "turns"))
        for key, each in node.fields("turns", "tokens", "cost").items()
    }


_READERS: dict[str, Callable[[Field], Any]] = {
    "to": Field.name,
    "body": Field.text,
    "data": Field.json,
    "mode": lambda node: node.choice([mode.value for mode in Mode]),
    "new_thread": Field.flag,
    "key": Field.text,
    "force": Field.flag,
    "question": Field.flag,
    "pin": lambda node: node.name(pin_name_of),
    "need": lambda node: node.integer(least=1),
    "budget": _read_job_budget,
    **dict.fromkeys(("account", "conversation"), read_opaque_name),
    **dict.fromkeys(STEP_CHOICES, lambda node: [each.text() for each in node.items()]),
    **dict.fromkeys(("delay", "expires", "timeout", "deadline"), read_seconds_or_none),
}


def read_send(fields: Fields) -> dict[str, Any]:
    """The arguments of `send`, `ask`, `start` or `retry` that were given."""
    return {key: read(fields[key]) for key, read in _READERS.items() if key in fields}


def read_ask_all(fields: Fields) -> dict[str, Any]:
    readers = _READERS | ({"to": Field.names} if fields["to"].is_list else {})
    return {key: read(fields[key]) for key, read in readers.items() if key in fields}


def read_execute(fields: Fields) -> dict[str, Any]:
    refs = [each.json() if each.is_mapping else each.name() for each in fields["refs"].items()]
    return {"refs": refs, "args": fields["args"].json()}
