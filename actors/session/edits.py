"""Finding what a value's new text can take from its old one, so that only the rest is logged.

Say that a window of turns has moved on, and a counter beside it has changed:

    old   {"n":7,"turns":["a...","b...","c..."]}
    new   {"n":8,"turns":["b...","c...","d..."]}

The common start and end are kept. Between them, the search looks up a few characters from the
middle of the new text in the old, and widens a hit both ways, here to `"b...","c..."`. It goes on
in the gaps that are left, the widest first. It runs under the lock, so its effort is bounded: what
it has not found by then is logged again, which costs space and nothing else.
"""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import NamedTuple

from ..jobs import StateChange

_PROBE = 24  # characters that are looked up
_SHORTEST_COPY = 40  # a shorter one saves about what it takes to log
_MOST_MISSES = 16  # in a row; what is left is then taken to be new
# Effort is counted in characters that are searched.
_EFFORT_OF_A_PROBE = 2_000
_LEAST_EFFORT, _MOST_EFFORT = 200_000, 160_000_000
_MOST_PASSES = 64


def edit_between(key: str, old: str, new: str, read: int | None) -> StateChange:
    most = min(len(old), len(new))
    start = _same_after(old, 0, new, 0, most)
    end = _same_before(old, len(old), new, len(new), most - start)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    text, copies, done, copied = [], [], 0, 0
    for copy in _Search(old, new).run() if min(len(old), len(new)) >= _SHORTEST_COPY else ():
        text.append(new[done : copy.start])
        copies.append((copy.start - copied, start + copy.source, copy.length))
        done, copied = copy.start + copy.length, copied + copy.length
    return StateChange(key, "".join(text) + new[done:], start, end, read, copies=tuple(copies))


def edited(old: str, change: StateChange) -> str:
    text, done = change.text or "", 0
    parts = [old[: change.keep_start]]
    for place, source, length in change.copies:
        parts += text[done:place], old[source : source + length]
        done = place
    return "".join((*parts, text[done:], old[len(old) - change.keep_end :]))


class _Copy(NamedTuple):
    start: int  # in the new text
    source: int  # in the old
    length: int


class _Gap(NamedTuple):
    """A stretch of the new text, and what lies between its neighbours' sources in the old."""

    start: int
    end: int
    old_start: int
    old_end: int


class _Search:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new
        self._effort = min(_LEAST_EFFORT + _MOST_PASSES * len(old), _MOST_EFFORT)
        # Each gap, after minus the distance between its probes, and the place of the next.
        self._gaps: list[tuple[int, int, _Gap]] = []

    def run(self) -> list[_Copy]:
        copies, misses = [], 0
        self._add(_Gap(0, len(self._new), 0, len(self._old)))
        while self._gaps and self._effort > 0 and misses < _MOST_MISSES:
            order, place, gap = heappop(self._gaps)
            if copy := self._copy_at(place, gap, -order):
                copies.append(copy)
                misses = 0
                self._add(_Gap(gap.start, copy.start, gap.old_start, copy.source))
                after = copy.start + copy.length, gap.end, copy.source + copy.length, gap.old_end
                self._add(_Gap(*after))
                continue
            misses += 1
            if place - order + _PROBE <= gap.end:
                heappush(self._gaps, (order, place - order, gap))
            else:
                self._add(gap, -order // 2)
        return sorted(copies)

    def _add(self, gap: _Gap, spacing: int | None = None) -> None:
        spacing = gap.end - gap.start if spacing is None else spacing
        if spacing >= _SHORTEST_COPY:
            # The very middle of a list of like records is just where each has changed.
            heappush(self._gaps, (-spacing, gap.start + (spacing - _PROBE) * 13 // 31, gap))

    def _copy_at(self, place: int, gap: _Gap, spacing: int) -> _Copy | None:
        """Text mostly keeps its order, so it looks between the gap's neighbours first."""
        self._effort -= _EFFORT_OF_A_PROBE
        ranges = [(gap.old_start, gap.old_end)]
        if 4 * spacing <= gap.end - gap.start or _MOST_PASSES * spacing > len(self._old):
            ranges.append((0, len(self._old)))  # costly, so a narrow gap must have missed before
        for start, end in dict.fromkeys(ranges):
            copy = self._long_copy(place, gap, start, end)
            if copy and copy.length >= _SHORTEST_COPY:
                return copy
        return None

    def _long_copy(self, place: int, gap: _Gap, start: int, end: int) -> _Copy | None:
        """Turns are much alike, so after each hit it looks on for one that is twice as long."""
        old, new, best, length = self._old, self._new, None, _PROBE
        while start < end:
            found = old.find(new[place : place + length], start, end)
            self._effort -= (end if found < 0 else found) - start + length
            if found < 0:
                break
            before = _same_before(old, found, new, place, min(found, place - gap.start))
            after = _same_after(old, found, new, place, min(len(old) - found, gap.end - place))
            if best is None or before + after > best.length:
                best = _Copy(place - before, found - before, before + after)
            if place + after == gap.end or 4 * best.length > gap.end - gap.start + 4096:
                break
            start, length = found + 1, min(2 * after, gap.end - place)
        return best


def _same_after(first: str, i: int, second: str, j: int, most: int) -> int:
    return _run_length(
        lambda low, high: second.startswith(first[i + low : i + high], j + low), most
    )


def _same_before(first: str, i: int, second: str, j: int, most: int) -> int:
    return _run_length(
        lambda low, high: second.startswith(first[i - high : i - low], j - high), most
    )


def _run_length(is_same: Callable[[int, int], bool], most: int) -> int:
    """By doubling and then halving, since comparing slices is far quicker than a loop."""
    same, step = 0, 64
    while same < most and is_same(same, end := min(same + step, most)):
        same, step = end, 2 * step
    most = min(same + step, most) - 1
    while same < most:
        middle = (same + most + 1) // 2
        if is_same(same, middle):
            same = middle
        else:
            most = middle - 1
    return same
