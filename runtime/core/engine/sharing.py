"""What the engine needs of a log that several processes share. `standby/` provides it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from callboard.actors.commands import Command

from .effects import Operation
from .timers import Deadline

_T = TypeVar("_T")
PATIENCE_SECONDS = 60.0  # how long a caller waits for the database, or for an active process


class Calls(Protocol):
    """The commands and reads of callers other than handlers. `Engine` describes each."""

    def submit(
        self, command: Command, then: Callable[[Any], _T], undo: Callable[[_T], object] | None
    ) -> Operation[_T]: ...

    def post(self, command: Command) -> None: ...

    def read(self, look: Callable[[], _T], *, refresh: bool) -> Operation[_T]: ...

    def flush(self) -> Operation[None]: ...

    def until_sure(self) -> Operation[None]: ...

    def drain(self, deadline: Deadline) -> Operation[None]:
        """Give those that the active process has yet to decide until the deadline."""


class Place(NamedTuple):
    """How much of a job's feed a standby has."""

    feed: str  # its name, which no other feed of any process has
    entries: int


class Part(NamedTuple):
    """Some of a feed's entries. Its fields are JSON."""

    feed: str
    records: list[int]  # given with the first entries only
    start: int
    entries: list[Any]
    is_last: bool  # the feed had no more


class FeedSharing(Protocol):
    """What the standbys' relay needs of `operations/`. Each method is called under the lock."""

    on_change: Callable[[str], None]  # a job's feed, or its readers; called from any thread

    def part_after(self, job: str, place: Place, size: int) -> Part | None:
        """As the active process: about `size` bytes. `None` until its records are committed."""

    def wanted(self) -> list[str]:
        """As a standby: the jobs that have a reader."""

    def need(self, job: str) -> tuple[Place, int] | None:
        """Its place, and how often readers have asked for all there is. `None` with no reader."""

    def take(self, job: str, part: Part, asked: int) -> bool:
        """The part was cut after the readers had `asked` that often. False if it leaves a gap."""


class Sharing(Protocol):
    process: str  # this one's name in commands

    @property
    def calls(self) -> Calls: ...

    def offer_handlers(self) -> None:
        """From now on this process is active rather than any that has no handler."""

    def is_handing_over(self) -> bool:
        """This process is closing, and another with handlers is ready to take over."""

    def others(self) -> tuple[str, ...]:
        """The other processes that are on the board."""

    def seconds_away(self) -> float:
        """For about how long this process has had no connection to the database."""

    def begin_close(self, seconds: float | None) -> None:
        """Take over no more, and wait for a database that is away only this long."""

    def disown(self) -> None:
        """In a forked child, whose copy of the connection would make a dead parent look alive."""

    def wait_closed(self) -> None:
        """Once the engine has stopped: block until its last commit, and its leaving the board."""
