"""Each operation is written once, as a generator that yields whatever it must wait for.

A driver turns that into a blocking call, a coroutine, or a step of a scenario.
"""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from attrs import define

if TYPE_CHECKING:  # commands import this file, and the actors are slow to import
    from callboard.actors.board import Record
    from callboard.core.log.archive import ArchiveRow

_T = TypeVar("_T")
WAS_CANCELLED = "it was cancelled, or something that it awaited was"


class CallFailed(Exception):
    """Thrown into a background operation for whatever user code raised, even `GeneratorExit`.

    Anything else that is thrown in ends the operation itself.
    """

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Owned:
    """A result that only its receiver can release, so no driver may be cancelled holding it."""


class Waiter:
    """Woken once, from any thread. A driver sets `on_wake` and then looks at `woken`."""

    __slots__ = ("on_wake", "woken")

    def __init__(self) -> None:
        self.woken = False
        self.on_wake: Callable[[], object] | None = None

    def wake(self) -> None:
        if not self.woken:
            self.woken = True
            if self.on_wake:
                self.on_wake()


class Signal(dict[Waiter, None]):
    """The waiters for one kind of change. Used under the engine's lock."""

    __slots__ = ()

    def fire(self) -> None:
        for waiter in self:
            waiter.wake()


class CommitLog(Protocol):
    """Where records go. Numbers are those of records."""

    needed: int  # the last record that nobody may act on before it is committed
    committed: int
    archived: dict[tuple[str, str], "ArchiveRow"]  # by kind and name, until they are committed

    def append(self, record: "Record") -> None: ...
    def commit(self, n: int) -> None: ...
    def commit_soon(self, n: int, waiter: Waiter) -> None: ...
    def close(self) -> None: ...
    def abandon(self) -> None: ...


@define
class Commit:
    journal: CommitLog
    n: int


@define
class CallUserCode:
    """Run user code. The generator is resumed with its value, or has its exception thrown in."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    is_async: bool


@define
class RunInThread:
    """Run callboard's own file work, which must not hold up an event loop or wait for the pool."""

    work: Callable[[], Any]


Request = Waiter | Commit | CallUserCode | RunInThread
Operation = Generator[Request, Any, _T]
Cancel = Callable[[], object]
# The longest chain of asks, each holding a thread, that waits for some work. It takes no lock.
Depth = Callable[[], int]
# Starts an operation in the background. Each `CallUserCode` gets a copy of the context variables.
# The function is called if its event loop ends first.
Spawn = Callable[[Operation[None], Callable[[], None], Depth], Cancel]


def unawaited() -> int:
    return 0


class Driver(Protocol):
    """How one kind of runtime runs user code in the background."""

    def spawner(self, is_async: bool) -> Spawn:
        """Starts background operations on the pool, or on the caller's event loop."""

    def crowded(self) -> bool:
        """Other sessions are waiting for a place to run."""

    def is_async(self, function: Callable[..., Any]) -> bool:
        """Raises `BadArgument` for a function that it cannot run."""

    def stop(self) -> None: ...
