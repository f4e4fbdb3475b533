"""An engine that is told each command's number and time, so that messages keep their ids."""

from collections.abc import Callable
from itertools import count
from typing import Any

from attrs import evolve

from callboard.actors.board import Board, Record
from callboard.actors.commands import Command, Remember
from callboard.actors.errors import CallboardError
from callboard.core.engine.engine import Engine
from callboard.core.engine.timers import Timers


class NumberedEngine(Engine):
    """Its owner sets `now`, and runs the alarms. What a handler executes goes to `from_code`."""

    def __init__(
        self, board: Board, timers: Timers, last: int, from_code: Callable[[Command], Any]
    ) -> None:
        super().__init__(board, timers)
        self._unused = count(last + 1)
        self._from_code = from_code

    def catch_up(self) -> None:
        self.check()

    def execute(self, command: Command) -> Any:
        self.check()
        result = self._from_code(command)
        if isinstance(result, CallboardError):
            raise result
        return result

    def execute_as(self, n: int | None, command: Command) -> tuple[Any, Record | None]:
        """With no `n`, it gets a number that the log does not have."""
        if isinstance(command, Remember) and self.board.can_decide(command):
            command = evolve(command, size=0)  # or the board would leave a large result to the log
        with self.lock:
            result, record = self.board.execute(command, self.now, n or next(self._unused))
            for react in self.on_record if record else ():
                assert record
                react(record)
        return result, record
