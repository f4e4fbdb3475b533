"""The item that a step's loop or branch has come to.

A handler that is run again may find other work, as in a queue that its first run has drained. The
nth pass of its loop is then another step, and must not get the nth result. But a step may also
close over things that differ for the same work, such as the time or a log. So an item is known
only by what the pass has taken or assigned, without what came from the clock or from chance. A row
is known by its `id` alone if it has one, and otherwise by all but the fields that track progress.
"""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import PurePath
from sqlite3 import Row
from types import CodeType, FunctionType
from typing import Any
from uuid import UUID

from callboard.actors.messages import Message

from .code_digests import TEXT_LIKE, attributes_of, declares_fields, shown, text_of
from .loop_variables import loops_around, subscripts

_MOST_PARTS = 64
_DEEPEST = 3
_RECENT_SECONDS = 120
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d(:\d\d(\.\d+)?)?|\d{5,}\.\d+")
_PROGRESS = re.compile(r"status|state|attempts?|tries|retries|(last_)?error|result|done|updated\w*")


def loop_items(
    code: CodeType,
    offset: int,
    values: Mapping[str, object],
    function: Callable[..., Any],
    inputs: list[object],
) -> Iterator[object]:
    """Of each loop around a frame's call. `inputs` are what the step's `function` closes over."""

    def used(names: tuple[str, ...]) -> list[object]:
        return [v for v in map(values.get, names) if any(v is each for each in inputs)]

    for loop in loops_around(code, offset):
        targets = [values.get(name) for name in loop.targets]
        if not targets:
            items = [*map(values.get, loop.taken), *map(_without_times, used(loop.computed))]
        else:
            items = used(loop.targets) or targets
        if all(type(each) is int for each in targets):  # it only counts, so its item is elsewhere
            items = [*items, *used(loop.taken), *_looked_up_by(function)]
        yield name_among(targets, inputs), [_identity_of(each) for each in items]


def _without_times(value: object) -> object:
    """A text or a number that the pass has worked out, such as a prompt or the seconds left."""
    if isinstance(value, str) and not _TIME.fullmatch(value):
        return _TIME.sub("", value)
    return None if isinstance(value, float) else value


def _looked_up_by(function: Callable[..., Any]) -> list[object]:
    if not isinstance(function, FunctionType):
        return []
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    found = []
    for name, index in subscripts(function.__code__):
        with suppress(LookupError, ValueError):  # the latter is for a variable with no value yet
            rows = cells[name].cell_contents
            at = index if isinstance(index, int) else cells[index].cell_contents
            if type(rows) in (list, tuple, deque) and type(at) is int:
                found.append(rows[at])
    return found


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
    return declares_fields(kind) and not kind.__module__.startswith("callboard.")


def _id_of(value: object) -> list[object]:
    id = None if type(value) is Message else _named_parts(value).get("id")
    return [id] if isinstance(id, str | int | PurePath | UUID) else []


def _named_parts(value: Any) -> dict[Any, object]:
    if isinstance(value, dict):
        return dict(list(dict.items(value))[:_MOST_PARTS])
    return dict(value) if type(value) is Row else attributes_of(value)


def _identity_of(value: object) -> list[object]:
    return list(islice(_texts_and_numbers(value, _DEEPEST), _MOST_PARTS))


def _texts_and_numbers(value: Any, depth: int) -> Iterator[object]:
    if _is_recent_time(value) or type(value) is bool:
        return
    if isinstance(value, str | int | float | bytes):
        yield shown(value)
    elif isinstance(value, TEXT_LIKE):
        yield text_of(value)
    elif depth:
        for each in _id_of(value) or _fields_of(value):
            yield from _texts_and_numbers(each, depth - 1)


def _is_recent_time(value: object) -> bool:
    """It was read from the clock in this run."""
    with suppress(ValueError, OverflowError, OSError):
        if type(value) is str and _TIME.search(value[:16]):
            value = datetime.fromisoformat(value)
        if type(value) is datetime:
            value = value.timestamp()
        if type(value) in (int, float):
            number: Any = value
            return any(abs(number / n - time.time()) < _RECENT_SECONDS for n in (1, 1e3, 1e9))
    return False


def _fields_of(value: Any) -> list[object]:
    if type(value) is Message:
        return [value.id]
    if isinstance(value, list | tuple):
        return list(value[:_MOST_PARTS])
    parts = _named_parts(value).items()
    own = {k: v for k, v in parts if not (type(k) is str and _PROGRESS.fullmatch(k))} or dict(parts)
    if isinstance(value, dict | Row) or _is_record(value):
        return list(own.values())
    # A number in any other object is likelier to be a counter.
    public = ((name, each) for name, each in own.items() if name[0] != "_")
    return [each for name, each in public if isinstance(each, str) or name.endswith("_id")]
