"""What every source of records offers."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from pathlib import PurePath
from types import MappingProxyType

from callboard.actors.board import Board, Record
from callboard.actors.errors import BadArgument, LogError
from callboard.actors.usage import UsageRow, UsageTable
from callboard.core.base.times import shown
from callboard.core.log.location import Location

NOT_RECORDED = "not recorded"


class LogWarning(UserWarning):
    """A file was read, but it ends too soon, or a transcript was ambiguous."""


class History(ABC):
    """The records that a file held when it was opened, numbered from `pruned + 1`."""

    path: Location
    pruned: int = 0  # how many records the base state stands for
    total: int | None = None  # how many `records` gives
    is_transcript: bool = False  # another system's messages, which no board's rules decided
    has_times: bool = True  # false for a transcript with no `at`, whose times are made up
    shares_times: bool = False  # some of a transcript's lines have one time, given or borrowed
    has_tokens: bool = True  # false for a transcript with none: they are "not recorded", never 0
    has_all_tokens: bool = True  # false if a speaker or a conversation of a transcript has none
    has_cost: bool = True  # false for a transcript with neither tokens nor a cost
    without_tokens: frozenset[str] = frozenset()  # the models that spoke, and have none recorded
    notes: Sequence[str] = ()  # what was inferred or skipped in reading a transcript
    names: Mapping[str, str] = MappingProxyType({})  # by alias, as written, where that differs
    not_models: frozenset[str] = frozenset()  # the aliases of people and of code runners
    people: frozenset[str] = frozenset()  # of those, the ones whose mail a person typed
    infers_causes: bool = False  # a send that is not `is_reply` has a cause that was guessed
    infers_recipients: bool = False  # some messages named nobody, and went to the whole team

    @property
    def short_name(self) -> str:
        """For what gets shared: with no folder, or with no user and host."""
        return PurePath(str(self.path)).name

    def base(self) -> Board:
        """A fresh copy of the board before the first record."""
        return Board()

    def name_of(self, address: str) -> str:
        """An alias or a #group as the file writes it, for display."""
        return self.names.get(address, address)

    def placed_notes(self, *, alone: bool) -> list[str]:
        """Among several files' notes, each starts with its own file."""
        return [note if alone else f"{self.path}: {note}" for note in self.notes]

    def quick_usage(self, since: float, until: float, *, threads: bool) -> UsageTable | None:
        """A period's usage, if it can be counted without the records."""
        return None

    def quick_days(self, since: float, until: float) -> dict[str, UsageRow] | None:
        """The same, in total for each day."""
        return None

    def refuse_transcript(self, command: str) -> None:
        if self.is_transcript:
            raise BadArgument(
                f"{self.path} is a transcript, and has no handlers' work to {command}: give a "
                "runtime's log, or read this one with `callboard log`, `replay` or `audit`"
            )

    def damaged(self, problem: str) -> LogError:
        return LogError(f"{self.path} is damaged: {problem}")

    @abstractmethod
    def records(self, until: int | None = None) -> Iterator[Record]:
        """A new stream from the start, up to and with the record numbered `until`."""


def notes_of_all(histories: Sequence[History]) -> list[str]:
    return [note for each in histories for note in each.placed_notes(alone=len(histories) == 1)]


def in_order(streams: Iterable[Iterable[Record]]) -> Iterator[tuple[Record, int]]:
    """The records of several histories by time, each with the index of its stream."""
    indexed = (zip(stream, repeat(index)) for index, stream in enumerate(streams))
    return iter(heapq.merge(*indexed, key=lambda pair: pair[0].at))


def day_of(at: float) -> str:
    """In UTC, as every time that a command prints."""
    return _day_numbered(at // 86_400)


@lru_cache(maxsize=16)
def _day_numbered(day: float) -> str:
    return shown(day * 86_400).partition("T")[0]
