"""The item that a step's loop or branch has come to.

A handler that is run again may find other work, as in a queue that its first run has drained. The
nth pass of its loop is then another step, and must not get the nth result. But a step may also
close over things that differ for the same work, such as the time or a log. So an item is known
only by what the pass has assigned, without times, and by its `id` alone if it has one.
"""

import dataclasses
import dis
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice, takewhile
from pathlib import PurePath
from types import CodeType
from typing import Any
from uuid import UUID

import attrs

from callboard.actors.messages import Message

from .code_digests import BOOKKEEPING, VARIABLES, attributes_of, shown, span_of

_MOST_PARTS = 64
_DEEPEST = 3
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d(:\d\d(\.\d+)?)?|\d{5,}\.\d+")


def loop_items(
    code: CodeType, offset: int, values: Mapping[str, object], inputs: list[object]
) -> Iterator[object]:
    """Of each loop around a frame's call. `inputs` are what the step closes over."""
    for is_for, names in _loop_variables(code, offset):
        assigned = [values.get(name) for name in names]
        used = [each for each in assigned if any(each is other for other in inputs)]
        first = name_among(assigned, inputs) if is_for else None
        yield first, [_identity_of(each) for each in used or (assigned if is_for else ())]


def name_among(values: list[object], inputs: list[object]) -> object:
    """The first text or id, or else the first record or number. The rest may change."""
    parts = [part for each in values for part in (each[:8] if type(each) is tuple else [each])]
    for part in parts:
        if isinstance(part, str | PurePath | UUID) or _id_of(part):
            return _identity_of(part)
    if record := next(filter(_is_record, parts), None):
        return _identity_of(record)
    number = next((part for part in parts if type(part) is int), None)
    # One that the step does not use may be a delay, or a count of tries.
    is_used = any(type(each) is int and each == number for each in inputs)
    return shown(number) if is_used else None


def bound_values(function: Callable[..., Any]) -> list[object]:
    """What `partial` or a default has tied to it, which is how a loop gives a function its item."""
    if isinstance(function, partial):
        return [*function.args, *function.keywords.values()]
    return list(getattr(function, "__defaults__", None) or ())


def _is_record(value: object) -> bool:
    kind = type(value)
    is_declared = dataclasses.is_dataclass(kind) or attrs.has(kind) or hasattr(kind, "model_fields")
    return is_declared and not kind.__module__.startswith("callboard.")


def _id_of(value: object) -> list[object]:
    """Its `id`, or else its fields such as `order_id`."""
    if type(value) is Message:
        return []
    own = dict(islice(value.items(), _MOST_PARTS)) if type(value) is dict else attributes_of(value)
    ids = [own["id"]] if "id" in own else [v for k, v in own.items() if _is_id_field(k)]
    return [each for each in ids if isinstance(each, str | int | PurePath | UUID)]


def _is_id_field(name: object) -> bool:
    return type(name) is str and name.endswith("_id")


def _identity_of(value: object) -> list[object]:
    return list(islice(_texts_and_numbers(value, _DEEPEST), _MOST_PARTS))


def _texts_and_numbers(value: Any, depth: int) -> Iterator[object]:
    if isinstance(value, str):
        yield _TIME.sub("", str(shown(value)))
    elif isinstance(value, PurePath | UUID):
        yield str(value)
    elif type(value) is int:
        yield shown(value)
    elif depth:
        for each in _id_of(value) or _fields_of(value):
            yield from _texts_and_numbers(each, depth - 1)


def _fields_of(value: Any) -> list[object]:
    if type(value) is Message:
        return [value.id]
    if isinstance(value, dict):
        return list(dict.values(value))[:_MOST_PARTS]
    if isinstance(value, list | tuple):
        return list(value[:_MOST_PARTS])
    own = attributes_of(value)
    if _is_record(value):
        return list(own.values())
    # A number in any other object is likelier to be a counter.
    return [each for name, each in own.items() if isinstance(each, str) and name[0] != "_"]


@lru_cache(maxsize=4096)
def _loop_variables(code: CodeType, offset: int) -> tuple[tuple[bool, tuple[str, ...]], ...]:
    """For each loop around a call: whether it is a `for`, and the names that hold its item."""
    every = [each for each in dis.get_instructions(code) if each.opname not in BOOKKEEPING]
    fors = [
        (True, _stored(takewhile(_is_assignment, every[n + 1 :])))
        for n, each in enumerate(every)
        if each.opname == "FOR_ITER" and each.offset < offset < each.argval
    ]
    return (*fors, *((False, names) for names in _assigned_in_other_loops(every, offset)))


def _assigned_in_other_loops(
    every: list[dis.Instruction], offset: int
) -> Iterator[tuple[str, ...]]:
    """A `while` or an `async for` jumps back too. Its item is what it assigns ahead of the call."""
    call = [each for each in every if each.offset <= offset][-1]
    ends: dict[int, int] = {}  # by the offset that a loop starts at
    for each in every:
        is_back = each.opcode in dis.hasjrel and each.argval <= offset < each.offset
        if is_back and each.opname != "JUMP_BACKWARD_NO_INTERRUPT":  # that one is an `await`'s
            ends[each.argval] = each.offset
    for start, end in ends.items():
        body = [each for each in every if start <= each.offset <= end]
        if body[0].opname != "FOR_ITER":
            line = span_of(call)[0][0]
            yield _stored(each for each in body if span_of(each)[0][0] < line)


def _is_assignment(instruction: dis.Instruction) -> bool:
    return instruction.opname.startswith(("STORE", "UNPACK"))


def _stored(instructions: Iterator[dis.Instruction]) -> tuple[str, ...]:
    stored: list[str] = []
    for each in instructions:
        if each.opcode in VARIABLES:
            names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            stored += names[: each.opname.count("STORE")]
    return tuple(dict.fromkeys(stored))
