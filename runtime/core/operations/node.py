"""What a `Network` may do with the board of its own node, from any thread."""

from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from callboard.actors.board import Record
from callboard.actors.commands import Command
from callboard.core.engine.drivers import asyncio_loop
from callboard.core.engine.engine import Engine

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")


class NodeOperations:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.view = engine.view
        self.check, self.stop = engine.check, engine.stop
        self.until, self.committed, self.commit = engine.until, engine.committed, engine.commit

    @property
    def stopped(self) -> bool:
        return self._engine.stopped

    def listen(self, on_record: Callable[[Record], None], on_stop: Callable[[], None]) -> None:
        """Both are called atomically with the change, so neither may wait."""
        self._engine.on_record.append(on_record)
        self._engine.on_stop.append(on_stop)

    def execute(self, command: Command) -> Any:
        return self.atomically(self._engine.execute, command)

    def atomically(self, work: Callable[[*_Args], _T], *args: *_Args) -> _T:
        """Run `work`, which must not wait, while no other thread can run a command."""
        with self._engine.lock:
            return work(*args)

    async def committed_async(self) -> None:
        for request in self.committed():
            await asyncio_loop.wait_for(request)
