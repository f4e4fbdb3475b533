"""What a stretch of one or more logs cost, in total and broken down one way."""

from collections import Counter
from collections.abc import Iterable

from attrs import Factory, define

from callboard.actors.board import Record
from callboard.actors.router.tally import Row, Tally

from .history import History
from .times import shown

_AMOUNTS = ("sends", "turns", "bytes", "tokens", "nanos")


@define
class Ledger:
    table: str  # the name of one of a `Tally`'s
    since: float
    until: float
    total: Row = Factory(Row)
    rows: dict[str, Row] = Factory(dict)
    notes: list[str] = Factory(list)

    def count(self, history: History, records: Iterable[Record], prefix: str = "") -> None:
        """`prefix` tells this log's rows from another's of the same name."""
        tally = self._opening_tally(history)
        for record in records:
            if record.at >= self.until:
                break
            if record.at >= self.since:
                for event in record.events:
                    tally.apply(event)
        _add(self.total, tally.total)
        for name, row in getattr(tally, self.table).items():
            if (kept := self.rows.setdefault(prefix + name, row)) is not row:
                _add(kept, row)

    def ranked(self) -> list[tuple[str, Row]]:
        """The dearest first."""
        return sorted(
            self.rows.items(), key=lambda item: (-item[1].nanos, -item[1].tokens, -item[1].turns)
        )

    def rest(self, rows: Iterable[Row]) -> Row:
        """What the total has and these rows have not, such as direct mail among groups."""
        rest = Row()
        _add(rest, self.total)
        for row in rows:
            _add(rest, row, -1)
        return rest

    def _opening_tally(self, history: History) -> Tally:
        """Pruned history has totals but no times, so a period takes all of it or none."""
        base = history.base()
        if not history.pruned or self.since > base.at:
            return Tally()
        tally, pruned = base.router.tally, f"{history.path} was pruned through {shown(base.at)}"
        if self.since <= 0 and self.until > base.at:
            self.notes.append(f"{pruned}. These figures include what was pruned.")
            tally.most = None
            return tally
        lost = tally.total.fields()
        self.notes.append(
            f"{pruned}, and a time filter cannot see into that part. These figures leave out all "
            f"of it (turns {lost['turns']}, tokens {lost['tokens']}, cost {lost['cost']:.10g})."
        )
        return Tally()


def _add(row: Row, other: Row, sign: int = 1) -> None:
    for name in _AMOUNTS:
        setattr(row, name, getattr(row, name) + sign * getattr(other, name))
    if other.refusals:
        refusals = Counter(row.refusals)
        refusals.update({reason: sign * count for reason, count in other.refusals.items()})
        row.refusals = dict(+refusals) or None
