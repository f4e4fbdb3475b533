"""`ServedBoard`: the queries and operations that the server uses beside the public API."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from callboard.actors import commands as cmd
from callboard.actors.board import Record
from callboard.actors.config import Budget
from callboard.actors.events import Event
from callboard.actors.messages import Mode
from callboard.actors.outcomes import Outcome
from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation, Signal
from callboard.core.log.location import Location
from callboard.core.operations import agent, attending
from callboard.tools.results import MCP_SIZES, ToolResult
from callboard.tools.toolset import call_tool

from .methods import awaitable
from .runtime import AsyncRuntime, board_operations_of
from .session import AsyncSession, operations_of

_T = TypeVar("_T")
_call_tool = awaitable(call_tool)


class ServedBoard:
    def __init__(self, runtime: AsyncRuntime) -> None:
        self._operations = board_operations_of(runtime)
        self._engine = self._operations.engine
        self.now = self._engine.timers.clock
        # For one lookup, such as a card or the config. Anything longer goes through `query`.
        self.view = self._engine.view

    @property
    def stopped(self) -> bool:
        return self._engine.stopped

    @property
    def log(self) -> Location | None:
        return self._operations.live.log

    @property
    def process(self) -> str:
        """This one's name, if processes share the log."""
        return self._engine.process

    async def catch_up(self) -> None:
        """After it, `view` has all that other processes had confirmed before."""
        if not self._engine.active:
            await self.query(lambda _: None)

    def has_catalog(self) -> bool:
        """A standby's own counts, although it is not in force yet."""
        live = self._operations.live
        own = live.tools.mounted or (live.own_config and live.own_config.catalog)
        return (self.view.config.catalog or own) is not None

    async def close_everywhere(self, session: AsyncSession) -> None:
        """Take it offline, although other processes have it too."""
        await self._drive(agent.close_everywhere(operations_of(session)))

    def note_state_folder(self, folder: Path) -> None:
        self._operations.live.state_folders.add(folder)

    def note_config_file(self, file: Path | None) -> None:
        self._operations.live.config_files.update([file] if file else [])

    def watch(self, note: Callable[[BoardView, Event], None]) -> None:
        """It gets each event from now on, under the lock, so it must be quick."""

        def note_each(record: Record) -> None:
            for event in record.events:
                note(self.view, event)

        self.read(lambda _: self._engine.on_record.append(note_each))

    def last_committed(self) -> int:
        """The number of the last record that is in the log."""
        if journal := self._engine.journal:
            return journal.committed
        return self.view.n if self._engine.sharing else 0

    def skip_jobs(self, ids: frozenset[str]) -> None:
        """Halt their handlers, and hand over none of their mail, until a call leaves them out."""
        attending.skip_jobs(self._operations.live, ids)

    async def send_into_job(self, job: str, to: str, body: str, mode: Mode) -> Outcome | None:
        """Mail from the operator. `None` if the job is no longer running."""
        live = self._operations.live
        return await self._drive(attending.send_into_job(live, job, to, body, mode))

    def jobs_in_hand(self) -> set[str | None]:
        """Those that a handler is running for."""
        return self.read(lambda _: self._operations.live.handlers.jobs_in_hand())

    def attend(self, is_attended: Callable[[str], bool]) -> None:
        """In these outermost jobs, nothing times out while it waits for a permission."""
        self._operations.live.handlers.attended = is_attended

    def missing_tools(self) -> list[str]:
        """Those that an earlier run mounted or bound, and this one has not."""
        return self.read(lambda _: self._operations.live.tools.still_expected())

    def is_online(self, alias: str) -> bool:
        return self.read(lambda view: bool((session := view.session(alias)) and session.online))

    def has_ended(self, session: AsyncSession) -> bool:
        return operations_of(session).handle.ending is not None

    async def query(self, read: Callable[[BoardView], _T]) -> _T:
        return await self._drive(self._operations.query(read))

    def read(self, read: Callable[[BoardView], _T]) -> _T:
        """`query` from any thread. It does not wait, so what it sees may not be in the log yet."""
        return self._operations.query_uncommitted(read)

    async def join(self, command: cmd.Join) -> AsyncSession:
        """A session that follows, and has no handler."""
        session: AsyncSession = await self._drive(self._operations.join_with(command, None, True))
        return session

    async def call_tool(
        self, session: AsyncSession, name: str, arguments: Mapping[str, Any]
    ) -> ToolResult:
        """By name, because `toolset()` changes with the config and an agent's list does not."""
        return await _call_tool(session, name, arguments, MCP_SIZES)

    async def wait_for_unread(self, session: AsyncSession, seconds: float) -> None:
        await self._drive(agent.wait_for_unread(operations_of(session), seconds))

    async def charge(self, alias: str, charges: Iterable[cmd.Charge]) -> None:
        await self._drive(agent.charge(self._operations.live, alias, charges))

    async def raise_budget(self, alias: str | None, wanted: Budget) -> None:
        await self._drive(
            self._operations.raise_budget(
                alias, turns=wanted.turns, tokens=wanted.tokens, cost=wanted.cost
            )
        )

    async def raise_when_stopped(self) -> None:
        forever = self._engine.timers.after(None)
        await self._drive(self._engine.until(lambda: False, Signal(), forever))

    async def _drive(self, operation: Operation[_T]) -> _T:
        driver: Any = self._operations.live.driver
        result: _T = await driver.drive(operation)
        return result
