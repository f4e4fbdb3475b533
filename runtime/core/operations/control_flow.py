"""Which places in a function can follow which, as read from bytecode. A place is an `f_lasti`."""

import dis
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

_NEVER_FALL_THROUGH = (
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_BACKWARD"),
)


@lru_cache(maxsize=4096)
def leads_to(code: CodeType, start: int, end: int) -> bool:
    """With the same place for both: whether it is in a loop."""
    flow = _flow_of(code)
    return bool(flow.copies_of(end) & flow.reached_from(flow.index_of(start)))


@lru_cache(maxsize=4096)
def only_follows(code: CodeType, place: int, call: int) -> bool:
    """Whether `place` cannot be reached unless `call` has given a value."""
    flow = _flow_of(code)
    return flow.index_of(place) not in flow.reached_from(0, failing=flow.copies_of(call))


class _Flow:
    """Instructions are known by their index."""

    def __init__(self, code: CodeType) -> None:
        self._every = list(bytecode := dis.Bytecode(code))
        self._offsets = [each.offset for each in self._every]
        self._handlers = bytecode.exception_entries  # type: ignore[attr-defined]

    def index_of(self, place: int) -> int:
        return bisect_right(self._offsets, place) - 1

    def copies_of(self, place: int) -> frozenset[int]:
        """The test of a `while` may be compiled twice."""
        own = self._every[self.index_of(place)]
        return frozenset(
            n
            for n, each in enumerate(self._every)
            if (each.opname, each.positions) == (own.opname, own.positions)
        )

    def reached_from(self, start: int, failing: frozenset[int] = frozenset()) -> set[int]:
        reached: set[int] = set()
        ahead = [start]
        while ahead:
            at = ahead.pop()
            new = set(self._after(at, fails=at in failing)) - reached
            reached |= new
            ahead += new
        return reached

    def _after(self, index: int, *, fails: bool) -> Iterator[int]:
        each = self._every[index]
        for handler in self._handlers:
            if handler.start <= each.offset < handler.end:
                yield self.index_of(handler.target)
        if each.opcode in dis.hasjrel and (not fails or each.opname == "FOR_ITER"):
            yield self.index_of(each.argval)
        if not (fails or each.opname.startswith(_NEVER_FALL_THROUGH)):
            yield index + 1


_flow_of = lru_cache(maxsize=256)(_Flow)
