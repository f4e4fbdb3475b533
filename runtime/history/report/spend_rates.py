"""Who is spending fast just now. A model that loops over its tools may send nothing at all."""

from collections import deque
from math import floor

from attrs import define

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.plain_json import Json

WINDOW_SECONDS = 60
_FAST_COST = 1.0
_FAST_TOKENS = 500_000  # of those that came with no cost


@define
class _Spent:
    cost: float = 0
    tokens: int = 0
    tokens_with_no_cost: int = 0


class SpendRates:
    def __init__(self) -> None:
        self._seconds: deque[tuple[int, dict[str, _Spent]]] = deque(maxlen=WINDOW_SECONDS + 1)

    def note(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, ev.Charged):
                if not self._seconds or self._seconds[-1][0] < floor(record.at):
                    self._seconds.append((floor(record.at), {}))
                spent = self._seconds[-1][1].setdefault(event.alias, _Spent())
                spent.cost += event.cost
                spent.tokens += event.tokens
                spent.tokens_with_no_cost += 0 if event.cost else event.tokens

    def fast(self, now: float) -> dict[str, Json]:
        """The fast spenders, with their cost and tokens in the window."""
        totals: dict[str, _Spent] = {}
        for second, by_alias in self._seconds:
            for alias, spent in by_alias.items() if second > now - WINDOW_SECONDS else ():
                total = totals.setdefault(alias, _Spent())
                total.cost += spent.cost
                total.tokens += spent.tokens
                total.tokens_with_no_cost += spent.tokens_with_no_cost
        return {
            alias: {"cost": total.cost, "tokens": total.tokens, "seconds": WINDOW_SECONDS}
            for alias, total in totals.items()
            if round(total.cost, 9) >= _FAST_COST or total.tokens_with_no_cost >= _FAST_TOKENS
        }
