"""Exact replay: the recorded commands, decided again and compared."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

from callboard.actors.board import Board, Record
from callboard.actors.commands import Archive, Forget
from callboard.actors.events import Event
from callboard.actors.plain_json import Json
from callboard.actors.usage import UsageTable, trim

from .compare import FEWEST_THREADS, decisions, difference
from .result import MOST_LISTED, Difference

_MOST_AFFECTED = 100_000


class ExactReplay:
    """After a difference the board goes on from its own decision, not from the recorded one."""

    def __init__(self, base: Board) -> None:
        self.board, base.has_archive = base, True
        # Only commands that differ are counted apart: the board's own usage has all the rest.
        self._only_recorded = UsageTable(FEWEST_THREADS)
        self._only_replayed = UsageTable(FEWEST_THREADS)
        self._differences: list[Difference] = []
        self._count = self._knock_on = self._applied = 0
        self._affected: OrderedDict[str, None] = OrderedDict()

    def feed(self, record: Record) -> None:
        # A `Forget` acts on all that is marked as forgotten, and a later one has marked more.
        # An `Archive` went by sizes, which an erasure changes.
        rests_on_erased = record.erased or isinstance(record.command, Archive | Forget)
        if rests_on_erased or not self.board.can_decide(record.command):
            self.board.restore(record)
            self._applied += 1
            return
        replayed = self.board.execute(record.command, record.at, record.n)[1]
        events = replayed.events if replayed else ()
        if events != record.events:
            self._compare(record, events)

    def finish(self) -> Json:
        return {
            "kind": "exact",
            "differences": self._differences,
            "difference_count": self._count,
            "knock_on": self._knock_on,
            "applied": self._applied,
        }

    def recorded_usage(self, replayed: UsageTable) -> UsageTable:
        recorded = replayed.copy(FEWEST_THREADS)
        recorded.add(self._only_recorded)
        recorded.add(self._only_replayed, -1)
        return recorded

    def _compare(self, record: Record, events: Sequence[Event]) -> None:
        recorded = decisions(record.command, record.events)
        replayed = decisions(record.command, events)
        if recorded == replayed:
            return
        self._count += 1
        self._only_recorded.count(record.events)
        self._only_replayed.count(events)
        mail = dict.fromkeys(_mail_in([*recorded, *replayed]))
        if any(id in self._affected for id in mail):
            self._knock_on += 1
        elif len(self._differences) < MOST_LISTED:
            self._differences.append(difference(record, recorded, replayed))
        self._affected.update(mail)
        trim(self._affected, _MOST_AFFECTED)


def _mail_in(made: list[Json]) -> Iterator[str]:
    """The ids of the messages that these decisions are about, and of their causes."""
    for decision in made:
        yield from decision.get("ids", ())
        yield from filter(None, (decision.get("id"), decision.get("cause")))
