"""Signs, on the caller's stack, that it is a worker: a loop that takes its work from a queue."""

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from inspect import CO_COROUTINE
from itertools import pairwise, zip_longest
from types import CodeType, FrameType

from .code_digests import span_of
from .loop_variables import loops_around

_STARTERS = ("asyncio.events", "asyncio.runners", "threading")
_CARRIER = "_with.<locals>.carrying"  # see `thread_hooks.py`
_PLUMBING = ("callboard", "asyncio", "concurrent", "contextlib")
_TAKING = frozenset(("get", "get_nowait", "pop", "popleft", "receive", "recv"))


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


def is_worker(frame: FrameType) -> bool:
    return takes_items(frame.f_code) and is_in_loop(frame)


def work_in_hand() -> Iterator[list[object]]:
    """The values that may be the caller's item, in groups, the likeliest first."""
    frames = list(own_frames())
    for frame, outer in zip_longest(frames, frames[1:]):
        code = frame.f_code
        loops, given = loops_around(code, frame.f_lasti), code.co_varnames[: code.co_argcount]
        names = [name for loop in loops for name in (*loop.taken, *loop.computed)]
        if takes_items(code):
            names = [name for name in (*code.co_varnames, *code.co_cellvars) if name not in given]
        if is_worker(outer) if outer else code.co_flags & CO_COROUTINE:  # it may be for one item
            names += [name for name in given if name != "self"]
        for group in filter(None, ([name for loop in loops for name in loop.targets], names)):
            yield list(map(frame.f_locals.get, group))


@lru_cache(maxsize=4096)
def takes_items(code: CodeType) -> bool:
    """As by `q.get()`. With an argument, but for one by keyword, that is a mapping or a client."""
    if _TAKING.isdisjoint(code.co_names):
        return False
    every = [each for each in dis.get_instructions(code) if each.opname != "PRECALL"]
    return any(
        not _positional_arguments(code, every[n:])
        for n, each in enumerate(every)
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD") and each.argval in _TAKING
    )


def _positional_arguments(code: CodeType, instructions: list[dis.Instruction]) -> int:
    """Of the method that the first one loads. None if it is not called, as in `iter(q.get, 0)`."""
    start = span_of(instructions[0])[0]
    for before, each in pairwise(instructions):
        if each.opname.startswith("CALL") and span_of(each)[0] == start:
            has_keywords = each.opname == "CALL_KW" or before.opname == "KW_NAMES"
            keywords = code.co_consts[before.arg or 0] if has_keywords else ()
            return 1 if "_EX" in each.opname else (each.arg or 0) - len(keywords)
    return 0
