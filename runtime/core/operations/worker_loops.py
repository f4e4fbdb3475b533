"""Signs, on the caller's stack, that it is a worker: a loop that takes its work from a queue."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from inspect import CO_COROUTINE, getattr_static
from itertools import count, cycle, zip_longest
from types import CodeType, FrameType, FunctionType

from .loop_variables import loops_around
from .takes import Names, called_in, iterated_in, takes_in

_STARTERS = ("asyncio.events", "asyncio.runners", "threading")
_CARRIER = "_with.<locals>.carrying"  # in `thread_hooks.py`
_PLUMBING = ("callboard", "asyncio", "concurrent", "contextlib")
_ITERATORS = (Iterator, AsyncIterator)


def own_frames() -> Iterator[FrameType]:
    """Innermost first, back to the start of the caller's task, thread or work for a pool."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _STARTERS:
        if package_of(frame) not in _PLUMBING:
            yield frame
        elif frame.f_code.co_qualname == _CARRIER:
            return
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_in_loop(frame: FrameType) -> bool:
    return bool(loops_around(frame.f_code, frame.f_lasti))


def is_in_while(frame: FrameType) -> bool:
    """Or in an `async for`."""
    return any(not loop.targets for loop in loops_around(frame.f_code, frame.f_lasti))


def is_worker(frame: FrameType, *, awaits: bool = False) -> bool:
    return _takes_items(frame, awaits=awaits) and is_in_loop(frame)


def branch_frames(entry: CodeType | None) -> list[FrameType]:
    """Empty in the own flow of `entry`, which is the handler or the function of a step."""
    frames = list(own_frames())
    return [] if any(frame.f_code is entry for frame in frames) else frames


def items_in_hand(frames: list[FrameType]) -> Iterator[list[object]]:
    """The values that may be a worker's item, in groups, the likeliest first."""
    for frame, outer in zip_longest(frames, frames[1:]):
        code = frame.f_code
        given = code.co_varnames[: code.co_argcount]
        groups = []
        if is_worker(outer) if outer else code.co_flags & CO_COROUTINE:  # a task for each item
            groups.append([name for name in given if name != "self"])
        if _takes_items(frame):
            loops = loops_around(code, frame.f_lasti)
            groups.append([name for loop in loops for name in loop.targets])  # one of a batch
            groups.append([n for n in (*code.co_varnames, *code.co_cellvars) if n not in given])
        yield from (list(map(frame.f_locals.get, names)) for names in groups if names)


def source_of_items(frame: FrameType) -> object:
    """The queue, list or iterator that its loop drains, or else the helper that drains one."""
    if not is_in_loop(frame):
        return None
    taken = (_value_of(take.source, frame) for take in takes_in(frame.f_code))
    iterated = (_value_of(source, frame) for source in iterated_in(frame.f_code))
    for each in taken:
        if each is not None and type(each) is not ContextVar:
            return each
    for each in iterated:
        if issubclass(type(each), _ITERATORS) and type(each) not in (count, cycle):  # ids, keys
            return each
    helpers = (names for names in called_in(frame.f_code) if _is_taking(_value_of(names, frame)))
    return next((_value_of(names[:-1] or names, frame) for names in helpers), None)


def _is_taking(function: object) -> bool:
    return type(function) is FunctionType and any(
        type(function.__globals__.get(".".join(take.source))) is not ContextVar
        for take in takes_in(function.__code__)
    )


def _value_of(source: Names, frame: FrameType) -> object:
    name, *attributes = source or ("",)
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    for attribute in attributes:
        value = getattr_static(value, attribute, None)
    return value


def _takes_items(frame: FrameType, *, awaits: bool = False) -> bool:
    return any(
        type(_value_of(take.source, frame)) is not ContextVar
        for take in takes_in(frame.f_code)
        if take.may_wait and (take.is_awaited or not awaits)
    )
