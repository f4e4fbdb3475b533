"""Digests of user code and of the values that it closes over, for telling steps apart.

They are made from bytecode, without names of files or numbers of lines, so that moving or
reformatting code changes none of them. No user code is run to make one.
"""

import dataclasses
import dis
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import dropwhile, filterfalse, islice
from pathlib import PurePath
from sqlite3 import Row
from types import CodeType, FunctionType, MethodType
from typing import Any
from uuid import UUID

import attrs

from callboard.actors.messages import Message

_MOST_VALUES = 2_000  # that are looked at, inside all that one function closes over
_MOST_OBJECTS = 16
_DEEPEST = 6
_SCALARS = (str, int, float, bytes, type(None))
TEXT_LIKE = (PurePath, UUID, date, time, timedelta, Decimal, Enum)
# These say how a variable is stored, which changes when other code starts to close over it.
BOOKKEEPING = {
    *("BUILD_TUPLE", "COPY_FREE_VARS", "EXTENDED_ARG", "LOAD_CLOSURE", "MAKE_CELL"),
    *("MAKE_FUNCTION", "NOP", "PUSH_NULL", "RESUME", "SET_FUNCTION_ATTRIBUTE"),
}
VARIABLES = {*dis.haslocal, *dis.hasfree}
_NAMED = {*dis.hasname, *VARIABLES}


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=5).hexdigest()


def code_of(function: object) -> CodeType | None:
    """What runs first when it is called, if that is written in Python."""
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    if not isinstance(function, FunctionType):
        function = type(function).__call__
    return function.__code__ if isinstance(function, FunctionType) else None


def function_digest(function: Callable[..., Any]) -> str:
    code = code_of(function)
    return code_digest(code) if code else digest(getattr(function, "__qualname__", ""))


@lru_cache(maxsize=4096)
def code_digest(code: CodeType) -> str:
    return digest(_text(list(dis.get_instructions(code))))


@lru_cache(maxsize=4096)
def nested_digests(code: CodeType) -> frozenset[str]:
    """Of the functions and lambdas that are written inside it."""
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(map(code_digest, inner)).union(*map(nested_digests, inner))


@lru_cache(maxsize=4096)
def call_digests(code: CodeType, offset: int) -> tuple[str, str]:
    """Of the call that a frame is making, and of all the code up to that."""
    every = list(dis.get_instructions(code))
    before = [each for each in every if each.offset <= offset]
    if before[-1].opname == "PRECALL":  # once it is warm, Python 3.11 calls a builtin from there
        before.append(every[len(before)])
    start, end = span_of(before[-1])
    inside = (each for each in before if start <= span_of(each)[0] and span_of(each)[1] <= end)
    # Since Python 3.13 the load that starts a call may be fused with one from outside the call.
    call = _text(list(dropwhile(lambda each: each.opcode in VARIABLES, inside)))
    # A second copy of the same call may take the first one's place.
    return digest(call, _text(every).count(call)), digest(_text(before))


def instructions_of(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in BOOKKEEPING]


def span_of(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    at = instruction.positions or dis.Positions()
    return (at.lineno or 0, at.col_offset or 0), (at.end_lineno or 0, at.end_col_offset or 0)


def _text(instructions: list[dis.Instruction]) -> str:
    return "".join(f"{_word(each)}\n" for each in instructions if each.opname not in BOOKKEEPING)


def _word(instruction: dis.Instruction) -> str:
    name, value = instruction.opname, instruction.argval
    if isinstance(value, CodeType):
        return code_digest(value)
    if instruction.opcode in _NAMED:
        names = value if isinstance(value, tuple) else (value,)  # a fused instruction has two
        verbs = re.findall("LOAD|STORE|DELETE|IMPORT", name) or [name]
        return "\n".join(map("{} {}".format, verbs, names))
    if instruction.opcode in dis.hasjrel:
        return name
    if isinstance(value, frozenset):  # its order differs from one process to the next
        return ascii(sorted(map(ascii, value)))
    return f"{name} {instruction.argrepr or instruction.arg}"


def inputs_of(function: Callable[..., Any]) -> list[object]:
    """What it closes over, and what the functions among those do."""
    return list(_inputs_of(function, 2))


def input_digests(inputs: list[object]) -> tuple[str, str]:
    """Of the texts and numbers alone, and then with what containers hold.

    A container may be a log or a cache that differs from run to run, so it is weaker evidence.
    """
    contents: list[object] = []
    for each in inputs:
        _flatten(each, contents, _DEEPEST, _parts_of)
    return digest(*(shown(each) for each in inputs if _is_scalar(each))), digest(*contents)


def objects_among(inputs: list[object]) -> list[object]:
    return list(islice(filterfalse(_is_scalar, inputs), _MOST_OBJECTS))


def object_digests(inputs: list[object]) -> Iterator[tuple[object, str]]:
    """Each input that is no text or number, with a digest of all its data."""
    for each in objects_among(inputs):
        data: list[object] = []
        _flatten(each, data, _DEEPEST, _all_parts_of)
        yield each, digest(*data)


def is_read_whole(value: object) -> bool:
    """Whether it is plain data, all of which is in its digest, so that an equal one is the same."""
    return _size_of(value, _DEEPEST) < _MOST_VALUES // 4


def _size_of(value: Any, depth: int) -> int:
    kind = type(value)
    if issubclass(kind, (*_SCALARS, *TEXT_LIKE)):
        return 1
    is_record = declares_fields(kind) or _is_plain_object(value)
    if not (depth and (is_record or issubclass(kind, list | tuple | dict))):
        return _MOST_VALUES
    size = 1
    for each in attributes_of(value).values() if is_record else _parts_of(value):
        if (size := size + _size_of(each, depth - 1)) >= _MOST_VALUES:
            break
    return size


def declares_fields(kind: type) -> bool:
    return attrs.has(kind) or dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields")


def _is_plain_object(value: Any) -> bool:
    """All that it has is in attributes that are texts or numbers, and public."""
    kind: Any = type(value)
    may_hide_more = hasattr(kind, "__slots__") or kind.__new__ is not object.__new__
    own = {} if may_hide_more else attributes_of(value)
    return bool(own) and all(_is_scalar(each) and name[0] != "_" for name, each in own.items())


def _inputs_of(function: object, depth: int) -> Iterator[object]:
    if isinstance(function, partial):
        inputs = [function.func, *function.args, *function.keywords.values()]
    elif isinstance(function, MethodType):
        inputs = [function.__func__, function.__self__]
    elif isinstance(function, FunctionType):
        yield function.__name__
        inputs = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # its variable has no value yet
                inputs.append(cell.cell_contents)
    else:
        yield function
        return
    for each in inputs if depth >= 0 else ():
        yield from _inputs_of(each, depth - 1)


def _is_scalar(value: object) -> bool:
    if type(value) is tuple:
        return all(isinstance(each, _SCALARS) for each in value)
    return isinstance(value, _SCALARS)


def shown(value: Any) -> object:
    """Without calling a subclass's own `repr`, and with no limit on a number's digits."""
    if isinstance(value, tuple):
        return [shown(each) for each in value]
    if isinstance(value, int):
        return hex(value)
    kind: Any = next(kind for kind in _SCALARS if isinstance(value, kind))
    return kind.__repr__(value)


def text_of(value: object) -> str:
    """For one of `TEXT_LIKE`."""
    return value.name if isinstance(value, Enum) else str(value)


def _flatten(
    value: object, found: list[object], depth: int, parts_of: Callable[[object], list[object]]
) -> None:
    if isinstance(value, _SCALARS):
        found.append(shown(value))
        return
    for each in parts_of(value) if depth else ():
        if len(found) < _MOST_VALUES:
            _flatten(each, found, depth - 1, parts_of)
    found.append(None)


def _parts_of(value: Any) -> list[object]:
    """Each is a copy, since another thread may be changing the value."""
    kind: Any = type(value)
    if kind is Message:  # not its `redelivered`
        return [value.id]
    if issubclass(kind, dict):
        items: list[object] = [*dict.items(value)]
        return items[:_MOST_VALUES]
    if issubclass(kind, list | tuple):
        return list(value[:_MOST_VALUES])
    if kind in (deque, Row):
        return list(value)[:_MOST_VALUES]
    if issubclass(kind, TEXT_LIKE):
        return [text_of(value)]
    own = attributes_of(value)
    if attrs.has(kind) or dataclasses.is_dataclass(kind):
        return list(own.values())
    return [each for name, each in own.items() if _is_scalar(each) and not name.startswith("_")]


def _all_parts_of(value: Any) -> list[object]:
    """With an object's private data and containers, but not the other objects that it holds."""
    own = {} if type(value).__module__.startswith("callboard.") else attributes_of(value)
    data = (each for each in own.values() if isinstance(each, (*_SCALARS, dict, list, tuple)))
    return [*_parts_of(value), *data]


def attributes_of(value: Any) -> dict[str, object]:
    kind = type(value)
    if attrs.has(kind):
        return {field.name: getattr(value, field.name, None) for field in attrs.fields(kind)}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
    own = list(getattr(value, "__dict__", {}).items()) if kind.__dictoffset__ else []
    return {str(name): each for name, each in own}
