"""The history in a runtime's own log, which may have a live writer."""

from collections.abc import Iterator

from callboard.actors.board import Board, Record
from callboard.actors.errors import LogError
from callboard.core.log.store import Reader

from .source import History


class StoredHistory(History):
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.path = reader.location
        self.pruned, self.last = reader.span()
        self.total = self.last - self.pruned
        self._followed = self.last

    def base(self) -> Board:
        board = self._reader.snapshot("base")
        if board.view.n != self.pruned:
            raise self._pruned_meanwhile()
        return board

    def records(self, until: int | None = None) -> Iterator[Record]:
        return self._between(self.pruned, self.last if until is None else min(until, self.last))

    def newer(self) -> Iterator[Record]:
        """What was committed since the opening, or since the last call."""
        after, self._followed = self._followed, self._reader.span()[1]
        return self._between(after, self._followed)

    def _between(self, after: int, until: int) -> Iterator[Record]:
        try:
            for record in self._reader.records(after, until):
                after = record.n
                yield record
        except LogError:
            if self._reader.span()[0] > after:
                raise self._pruned_meanwhile() from None
            raise

    def _pruned_meanwhile(self) -> LogError:
        return LogError(f"{self.path} was pruned while it was being read: try again")
