"""Which variables hold the item of each loop around a call, as read from bytecode."""

import dis
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType

from attrs import frozen

from .code_digests import VARIABLES, instructions_of, span_of

# Names of functions, methods and modules, by what an expression that uses them does.
_CLOCK_OR_CHANCE = re.compile(
    r"(time|monotonic|perf_counter)(_ns)?|now|utcnow|today|uuid[147]|random|uniform|randint"
    r"|token_\w+|mk[ds]temp|(Named)?Temporary\w+|getpid"
)
_RESHAPING = re.compile(
    r"int|str|float|round|len|min|max|hex|join|format|isoformat|strftime|timestamp|total_seconds"
    r"|os|path|Path|name|uuid|secrets|tempfile|dt|date|datetime|timedelta|timezone|UTC|utc"
)
_TAKING = {"pop", "popleft", "popitem", "next", "anext", "get_nowait", "fetchone", "[]"}


@frozen
class Loop:
    targets: tuple[str, ...]  # of a `for`
    taken: tuple[str, ...]  # ahead of the call, these were taken out of a collection
    computed: tuple[str, ...]  # and these came from anywhere else but the clock or chance


@lru_cache(maxsize=4096)
def loops_around(code: CodeType, offset: int) -> tuple[Loop, ...]:
    every = instructions_of(code)
    spans = [span_of(each) for each in every if each.offset <= offset]
    call, _ = spans[-1]
    # By place in the source, since the test of a `while` may be compiled to its end.
    in_line = {span for span in spans if span[1] <= call}
    ahead = [each for each in every if span_of(each)[0][0] < call[0] or span_of(each) in in_line]
    taken, varying = _classify(ahead)
    loops = []
    for start, (end, targets) in _extents(every, offset).items():
        body = _stored(each for each in ahead if start <= each.offset <= end)
        names = [name for name in body if name not in (*targets, *varying)]
        computed = tuple(name for name in names if name not in taken)
        loops.append(Loop(targets, tuple(name for name in names if name in taken), computed))
    return tuple(loops)


@lru_cache(maxsize=4096)
def subscripts(code: CodeType) -> tuple[tuple[str, str | int], ...]:
    """Each `rows[i]` or `rows[0]` on variables that a function closes over."""
    every = instructions_of(code)
    return tuple(
        (rows.argval, index.argval)
        for rows, index, then in zip(every, every[1:], every[2:], strict=False)
        if rows.opname == "LOAD_DEREF" and _is_subscript(then)
        if index.opname == "LOAD_DEREF" or type(index.argval) is int
    )


@lru_cache(maxsize=4096)
def assigned_from(code: CodeType, source: tuple[str, ...]) -> frozenset[str]:
    """The variables whose expressions have all of those names, or another such variable."""
    every = instructions_of(code)
    found: set[str] = set()
    for name, words, variables in _assignments(every):
        if {*source} <= words | variables or variables & found:
            found.add(name)
    return frozenset(found)


def _extents(every: list[dis.Instruction], offset: int) -> dict[int, tuple[int, tuple[str, ...]]]:
    """By where each loop starts: where it ends, and a `for`'s targets. The others jump back too."""
    loops: dict[int, tuple[int, tuple[str, ...]]] = {}
    for n, each in enumerate(every):
        if each.opname == "FOR_ITER" and each.offset < offset < each.argval:
            loops[each.offset] = each.argval, _stored(takewhile(_is_assignment, every[n + 1 :]))
        is_back = each.opcode in dis.hasjrel and each.argval <= offset < each.offset
        if is_back and each.opname != "JUMP_BACKWARD_NO_INTERRUPT":  # that one is an `await`'s
            first = next(other for other in every if other.offset >= each.argval)
            if first.opname != "FOR_ITER":
                loops[first.offset] = each.offset, ()
    return loops


def _classify(instructions: list[dis.Instruction]) -> tuple[set[str], set[str]]:
    """By each one's latest assignment: the variables that are taken, and those that vary."""
    taken: set[str] = set()
    varying: set[str] = set()
    for name, words, variables in _assignments(instructions):
        others = {word for word in words if not _CLOCK_OR_CHANCE.fullmatch(word)}
        has_source = others != words or variables & varying
        taken.discard(name)
        varying.discard(name)
        if has_source and all(word == "[]" or _RESHAPING.fullmatch(word) for word in others):
            varying.add(name)
        elif words & _TAKING and not words & {"format", "join"}:
            taken.add(name)
    return taken, varying


def _assignments(instructions: list[dis.Instruction]) -> Iterator[tuple[str, set[str], set[str]]]:
    """Each variable that is assigned, with the other names and the variables of its expression."""
    words: set[str] = set()
    variables: set[str] = set()
    is_over = False
    for each in instructions:
        stored = _stored([each])
        yield from ((name, words, variables) for name in stored)
        loaded = _names(each)[len(stored) :] if each.opcode in VARIABLES else ()
        is_over |= each.opname.startswith(("STORE", "POP_", "FOR_ITER"))
        if is_over and (loaded or not _is_assignment(each)):
            words, variables, is_over = set(), set(), False
        variables.update(loaded)
        if _is_subscript(each):
            words.add("[]")
        elif each.opname.startswith("FORMAT"):
            words.add("format")
        elif each.opcode in dis.hasname and each.opname.startswith("LOAD"):
            words.add(each.argval)


def _is_subscript(instruction: dis.Instruction) -> bool:
    name = instruction.opname
    return name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]")


def _is_assignment(instruction: dis.Instruction) -> bool:
    return instruction.opname.startswith(("STORE", "UNPACK"))


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    """A fused instruction has two."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _stored(instructions: Iterable[dis.Instruction]) -> tuple[str, ...]:
    stored: list[str] = []
    for each in instructions:
        if each.opcode in VARIABLES:
            stored += _names(each)[: each.opname.count("STORE")]
    return tuple(dict.fromkeys(stored))
