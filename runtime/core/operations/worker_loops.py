"""Signs, on the caller's stack, that it is a worker: a loop that takes its work from a queue."""

import dis
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache
from inspect import CO_COROUTINE
from itertools import zip_longest
from types import CodeType, FrameType

from attrs import frozen

from .code_digests import span_of
from .loop_variables import loops_around

_STARTERS = ("asyncio.events", "asyncio.runners", "threading")
_CARRIER = "_with.<locals>.carrying"  # in `thread_hooks.py`
_PLUMBING = ("callboard", "asyncio", "concurrent", "contextlib")
_TAKING = frozenset(("get", "get_nowait", "receive", "recv"))


@frozen
class _Take:
    source: str | None  # if it is a global
    is_awaited: bool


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


def _takes_items(frame: FrameType, *, awaits: bool = False) -> bool:
    return any(
        type(frame.f_globals.get(take.source or "")) is not ContextVar
        for take in _takes_in(frame.f_code)
        if take.is_awaited or not awaits
    )


@lru_cache(maxsize=4096)
def _takes_in(code: CodeType) -> tuple[_Take, ...]:
    """Each `q.get()` or the like. With an argument, but by keyword, it is a mapping or a client."""
    if _TAKING.isdisjoint(code.co_names):
        return ()
    every = [each for each in dis.get_instructions(code) if each.opname != "PRECALL"]
    takes = []
    for n, load in enumerate(every):
        if not (load.opname in ("LOAD_ATTR", "LOAD_METHOD") and load.argval in _TAKING):
            continue
        source = every[n - 1].argval if every[n - 1].opname == "LOAD_GLOBAL" else None
        call = next((m for m in range(n, len(every)) if _is_call_of(every[m], load)), None)
        if call is None and "iter" in code.co_names:  # as in `iter(q.get, None)`
            takes.append(_Take(source, is_awaited=False))
        elif call and not _has_positional_arguments(code, every[call - 1], every[call]):
            is_awaited = every[call + 1].opname == "GET_AWAITABLE" or "wait_for" in code.co_names
            takes.append(_Take(source, is_awaited))
    return tuple(takes)


def _is_call_of(instruction: dis.Instruction, load: dis.Instruction) -> bool:
    return instruction.opname.startswith("CALL") and span_of(instruction)[0] == span_of(load)[0]


def _has_positional_arguments(
    code: CodeType, before: dis.Instruction, call: dis.Instruction
) -> bool:
    has_keywords = call.opname == "CALL_KW" or before.opname == "KW_NAMES"
    keywords = code.co_consts[before.arg or 0] if has_keywords else ()
    return call.opname == "CALL_FUNCTION_EX" or (call.arg or 0) > len(keywords)
