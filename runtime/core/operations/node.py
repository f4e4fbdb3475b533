"""What a `Network` may do with the board of its own node, from any thread."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar, TypeVarTuple

from callboard.actors.board import Record
from callboard.actors.commands import Command
from callboard.core.engine.drivers import asyncio_loop, threads
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")


class SteppedDown(ConnectionError):
    """Another process is now this node, so the connection must start again as a standby's."""


class NodeOperations:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.view = engine.view
        self.check, self.stop = engine.check, engine.stop
        self.until, self.committed = engine.until, engine.committed
        self.is_shared = engine.sharing is not None
        self.follow_role()

    def follow_role(self) -> bool:
        """From now on, act for this process's present term if it is active. True if it is."""
        with self._engine.lock:
            self._acts, self._term = self._engine.active, self._engine.journal
            return self._acts

    @property
    def decides(self) -> bool:
        """The term that it acts for still runs."""
        return self._acts and self._engine.active and self._engine.journal is self._term

    @property
    def is_active(self) -> bool:
        return self._engine.active

    @property
    def stopped(self) -> bool:
        return self._engine.stopped

    def listen(self, on_record: Callable[[Record], None], on_stop: Callable[[], None]) -> None:
        """Both are called atomically with the change, so neither may wait."""
        self._engine.on_record.append(on_record)
        self._engine.on_stop.append(on_stop)

    def execute(self, command: Command) -> Any:
        with self._engine.lock:
            self._check_term()
            return self._engine.execute(command)

    def submit(self, command: Command) -> None:
        """In any role. It blocks until the commit."""
        threads.drive(self.atomically(self._engine.submit, command))

    def atomically(self, work: Callable[[*_Args], _T], *args: *_Args) -> _T:
        """Run `work`, which must not wait, while no other thread can run a command."""
        with self._engine.lock:
            return work(*args)

    async def committed_async(self) -> None:
        """Raises `SteppedDown` if what it has seen in its term may be lost."""
        if self._acts:
            await _run(self.committed())
            self._check_term()

    async def sure_async(self) -> None:
        """Raises `SteppedDown` unless no other process can be active."""
        await _run(self._engine.until_sure())
        self._check_term()

    def _check_term(self) -> None:
        if not self.decides:
            raise SteppedDown("another process has taken over this node")


async def _run(operation: Operation[Any]) -> None:
    with closing(operation):
        for request in operation:
            await asyncio_loop.wait_for(request)
