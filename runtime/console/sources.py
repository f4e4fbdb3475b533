"""The logs behind a page, each with its board as it stands after the records read so far."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from callboard.actors.board import Board, Record
from callboard.actors.errors import LogError
from callboard.actors.router.tally import Row
from callboard.actors.spending import cost_of

from ..history import History
from ..log.codec import MALFORMED

Json = dict[str, Any]


class Source:
    def __init__(self, history: History, *, alone: bool, ledger_rows: int | None) -> None:
        self.history = history
        self.board = Board(history.base())
        self.state = self.board.state
        # The board's own tally forgets old threads, so this one counts as `callboard usage` does.
        self.tally = history.base().router.tally
        self.tally.most = ledger_rows
        self._alone = alone

    @property
    def node(self) -> str | None:
        identity = self.state.router.links.identity
        return identity.node if identity else None

    @property
    def scope(self) -> str:
        """Logs of one scope share message ids: a board's nodes do, and separate boards do not."""
        if self._alone:
            return ""
        identity = self.state.router.links.identity
        return identity.board if identity else str(self.history.path)

    def apply(self, record: Record) -> None:
        try:
            self.board.restore(record)
        except MALFORMED as error:
            problem = f"command {record.n} does not fit: {error!r}"
            raise LogError(f"{self.history.path} is damaged: {problem}") from error
        for event in record.events:
            self.tally.apply(event)


def summed(rows: Iterable[Row | None]) -> Json:
    """The fields of `Counts`, over several logs' rows."""
    found = [row for row in rows if row]
    refusals: Counter[str] = Counter()
    for row in found:
        refusals.update(row.refusals)
    return {
        "sends": sum(row.sends for row in found),
        "turns": sum(row.turns for row in found),
        "bytes": sum(row.bytes for row in found),
        "tokens": sum(row.tokens for row in found),
        "cost": cost_of(sum(row.nanos for row in found)),
        "refusals": dict(refusals.most_common()),
    }


def dearest_first(rows: Iterable[Row | None]) -> tuple[int, int, int]:
    """A sort key, in the order of `callboard usage`."""
    nanos = tokens = turns = 0
    for row in rows:
        if row:
            nanos, tokens, turns = nanos + row.nanos, tokens + row.tokens, turns + row.turns
    return -nanos, -tokens, -turns
