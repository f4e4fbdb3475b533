"""Activity in equal intervals of time. A longer log has longer intervals, each still exact."""

from collections.abc import Sequence
from itertools import chain, repeat

from callboard.actors.plain_json import Json
from callboard.actors.usage import total_of

from .sources import Source

_SHORTEST_MILLISECONDS = 10
# Each length is a multiple of the last, so that intervals merge whole: 50 ms, 100 ms, 500 ms,
# 1 s, 5 s, 10 s, 30 s, 1 min, 5 min, 10 min, 30 min, 1 h, 3 h, 6 h, 12 h, a day, and then doubles.
_FACTORS = (5, 2, 5, 2, 5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 2, 2)
_Totals = tuple[int, int, int]  # turns, sends, refusals


class TimeAxis:
    def __init__(self, sources: Sequence[Source], most: int) -> None:
        self._sources = sources
        self._most = most
        self._milliseconds = _SHORTEST_MILLISECONDS
        self._factors = chain(_FACTORS, repeat(2))
        self._began: float | None = None
        self._current = 0
        self._before = self._totals()  # of a pruned log, what its base state had spent
        self._at_end: dict[int, _Totals] = {}  # of each interval that had a record

    def advance(self, at: float) -> None:
        """Call before a record is applied. If a clock goes back, time stands still here."""
        if self._began is None:
            self._began = at
        place = int((at - self._began) * 1000) // self._milliseconds
        if place <= self._current:
            return
        self._at_end[self._current] = self._totals()
        while place >= self._most:
            factor = next(self._factors)
            self._milliseconds *= factor
            self._at_end = {each // factor: totals for each, totals in self._at_end.items()}
            place //= factor
        self._current = place

    def to_json(self) -> Json:
        """The first interval starts at the first record."""
        at_end = self._at_end | {self._current: self._totals()}
        intervals, before = [], self._before
        for place in range(self._current + 1):
            after = at_end.get(place, before)
            intervals.append([late - early for early, late in zip(before, after, strict=True)])
            before = after
        turns, sends, refusals = map(list, zip(*intervals, strict=True))
        seconds = self._milliseconds / 1000
        return {"seconds": seconds, "turns": turns, "sends": sends, "refusals": refusals}

    def _totals(self) -> _Totals:
        total = total_of(source.usage.total for source in self._sources)
        return total.turns, total.sends, sum((total.refusals or {}).values())
