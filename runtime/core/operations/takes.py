"""Where a function takes items out of a queue, a list or an iterator, as read from bytecode."""

import dis
from functools import lru_cache
from itertools import islice, pairwise
from types import CodeType

from attrs import frozen

from .code_digests import VARIABLES, instructions_of, span_of
from .loop_variables import assigned_from

Names = tuple[str, ...]  # a variable, and then attributes; empty for any other expression
_WAITING = frozenset(("get", "get_nowait", "receive", "recv"))
_TAKING = _WAITING | {"pop", "popleft"}
_GIVING = ("put", "put_nowait", "append", "appendleft")


@frozen
class Take:
    source: Names
    may_wait: bool  # for work from anywhere; a `pop` is mostly of the caller's own list
    is_awaited: bool


@lru_cache(maxsize=4096)
def takes_in(code: CodeType) -> tuple[Take, ...]:
    """Each `q.get()` or the like. With other arguments than a queue's, it is a dict or a client."""
    if _TAKING.isdisjoint(code.co_names):
        return ()
    every = _without_precalls(code)
    takes = []
    for n, load in enumerate(every):
        if not (load.opname in ("LOAD_ATTR", "LOAD_METHOD") and load.argval in _TAKING):
            continue
        source = _names_loaded_by(every[:n])
        call = next((m for m in range(n, len(every)) if _is_call_of(every[m], load)), None)
        if call is None and "iter" in code.co_names:  # as in `iter(q.get, None)`
            takes.append(Take(source, load.argval in _WAITING, is_awaited=False))
        elif call and not _has_other_arguments(code, every[call - 1], every[call]):
            is_awaited = every[call + 1].opname == "GET_AWAITABLE" or "wait_for" in code.co_names
            takes.append(Take(source, load.argval in _WAITING, is_awaited))
    return tuple(takes)


@lru_cache(maxsize=4096)
def iterated_in(code: CodeType) -> tuple[Names, ...]:
    """What its `for` loops go through, and what it gives to `next`."""
    every, ends = _without_precalls(code), []
    for n, each in enumerate(every):
        if each.opname in ("GET_ITER", "GET_AITER"):
            ends.append(n)
        elif each.opname == "LOAD_GLOBAL" and each.argval in ("next", "anext"):
            ends += islice(
                (m for m in range(n + 2, len(every)) if every[m].opname != "LOAD_ATTR"), 1
            )
    return tuple(filter(None, (_names_loaded_by(every[:n]) for n in ends)))


@lru_cache(maxsize=4096)
def called_in(code: CodeType) -> tuple[Names, ...]:
    """The functions and methods that it calls with no argument."""
    every = _without_precalls(code)
    calls = (n for n, each in enumerate(every) if each.opname == "CALL" and not each.arg)
    return tuple(filter(None, (_names_loaded_by(every[:n]) for n in calls)))


@lru_cache(maxsize=4096)
def gives_back(code: CodeType, source: Names) -> bool:
    """Whether it returns a variable to where that came from, as with a pool of clients or keys."""
    every, taken = _without_precalls(code), assigned_from(code, source)
    return any(
        _names_loaded_by(every[:n]) == source
        for n, (load, argument) in enumerate(pairwise(every))
        if load.opname in ("LOAD_ATTR", "LOAD_METHOD") and load.argval in _GIVING
        if argument.opcode in VARIABLES and argument.argval in taken
    )


def _without_precalls(code: CodeType) -> list[dis.Instruction]:
    return [each for each in instructions_of(code) if each.opname != "PRECALL"]


def _names_loaded_by(instructions: list[dis.Instruction]) -> Names:
    if not instructions:
        return ()
    *before, last = instructions
    if last.opname in ("LOAD_ATTR", "LOAD_METHOD") and (owner := _names_loaded_by(before)):
        return *owner, last.argval
    if last.opname == "LOAD_GLOBAL" or last.opcode in VARIABLES:
        return (last.argval[-1],) if isinstance(last.argval, tuple) else (last.argval,)  # fused
    return ()


def _is_call_of(instruction: dis.Instruction, load: dis.Instruction) -> bool:
    return instruction.opname.startswith("CALL") and span_of(instruction)[0] == span_of(load)[0]


def _has_other_arguments(code: CodeType, before: dis.Instruction, call: dis.Instruction) -> bool:
    """Than those of `pop(0)`, `get(False)` and `get(timeout=…)`."""
    has_keywords = call.opname == "CALL_KW" or before.opname == "KW_NAMES"
    keywords = code.co_consts[before.arg or 0] if has_keywords else ()
    is_zero = before.opname.startswith(("LOAD_CONST", "LOAD_SMALL_INT")) and before.argval == 0
    own = is_zero + sum(name in ("block", "timeout") for name in keywords)
    return call.opname == "CALL_FUNCTION_EX" or (call.arg or 0) > own
