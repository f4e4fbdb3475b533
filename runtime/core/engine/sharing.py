"""What the engine needs of a log that several processes share. `standby/` provides it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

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
