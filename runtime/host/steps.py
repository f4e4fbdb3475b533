"""Each operation is written once, as a generator that yields whatever it must wait for.

A driver turns that into a blocking call, a coroutine, or a step of a scenario.
"""

import asyncio
from collections.abc import Callable, Generator
from typing import Any, Protocol, TypeVar

from attrs import define

from callboard.actors.board import Record

_T = TypeVar("_T")
# These end the steps themselves. Anything else that user code raises is that code's failure.
UNWINDING = (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit)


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
    """Those who wait for one kind of change. Used under the engine's lock."""

    __slots__ = ()

    def fire(self) -> None:
        for waiter in self:
            waiter.wake()


class Journal(Protocol):
    """Where records go. Numbers are those of records."""

    needed: int  # the last record that nobody may act on before it is committed
    committed: int

    def append(self, record: Record) -> None: ...
    def commit(self, n: int) -> None: ...
    def commit_soon(self, n: int, waiter: Waiter) -> None: ...
    def close(self) -> None: ...
    def abandon(self) -> None: ...


@define
class Commit:
    journal: Journal
    n: int


@define
class Call:
    """Run user code. The generator is resumed with its value, or has its exception thrown in."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    is_async: bool


@define
class Aside:
    """Run callboard's own file work, which must not hold up an event loop or wait for the pool."""

    work: Callable[[], Any]


Request = Waiter | Commit | Call | Aside
Steps = Generator[Request, Any, _T]
Cancel = Callable[[], object]
# Starts steps in the background. The function is called if their event loop ends before they do.
Spawn = Callable[[Steps[None], Callable[[], None]], Cancel]


class Driver(Protocol):
    """How one kind of runtime runs user code in the background."""

    def spawner(self, is_async: bool) -> Spawn:
        """Starts background steps where the current caller would want them to run."""

    def crowded(self) -> bool:
        """Other sessions are waiting for a place to run."""

    def is_async(self, function: Callable[..., Any]) -> bool:
        """Raises `BadArgument` for a function that it cannot run."""

    def stop(self) -> None: ...
