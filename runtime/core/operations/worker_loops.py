"""Signs, on the caller's stack, that it is a worker: a loop that takes its work from a queue."""

import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from inspect import CO_COROUTINE, getattr_static
from itertools import zip_longest
from types import CodeType, FrameType

from .loop_variables import loops_around
from .takes import Names, takes_in

_STARTERS = ("asyncio.events", "asyncio.runners", "threading")
_CARRIER = "_with.<locals>.carrying"  # in `thread_hooks.py`
PLUMBING = ("callboard", "asyncio", "concurrent", "contextlib")


def own_frames() -> Iterator[FrameType]:
    """Innermost first, back to the start of the caller's task, thread or work for a pool."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _STARTERS:
        if package_of(frame) not in PLUMBING:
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


def _takes_items(frame: FrameType, *, awaits: bool = False) -> bool:
    return any(
        type(value_of(take.source, frame.f_locals, frame.f_globals)) is not ContextVar
        for take in takes_in(frame.f_code)
        if take.may_wait and (take.is_awaited or not awaits)
    )


def value_of(names: Names, variables: Mapping[str, object], module: Mapping[str, object]) -> object:
    """None if it is not there. No property runs."""
    name, *attributes = names or ("",)
    value = variables.get(name, module.get(name))
    for attribute in attributes:
        value = getattr_static(value, attribute, None)
    return value
