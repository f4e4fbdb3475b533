"""Moves what is idle to the log's archive, and recalls it for a command: see `actors/archive/`."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, Protocol

from callboard.actors import commands as cmd
from callboard.actors.archive.needs import MAY_NEED, Need
from callboard.actors.archive.rows import ArchivedThread, Kind, Rows
from callboard.actors.archive.stored import recall_of
from callboard.actors.board import Board
from callboard.actors.errors import LogError
from callboard.actors.messages import CALLBOARD
from callboard.actors.view import BoardView
from callboard.core.log.archive import ArchiveTable, Unwritten, rows_of
from callboard.core.log.location import Location
from callboard.core.log.store import Reader
from callboard.core.log.tables import DatabaseAway

from .effects import CommitLog
from .timers import Timers

KEPT_SENDS = 1_000
_FEWEST_RECORDS_BETWEEN = 1_000
_MOST_BYTES_BETWEEN = 4_000_000  # that have come into conversations' memory
_MAY_CHANGE_STATE = (cmd.Finish, cmd.ChangeState)


class _Engine(Protocol):
    board: Board
    view: BoardView
    journal: CommitLog | None
    timers: Timers
    stopped: bool
    is_log_away: bool
    in_handler: Callable[[], bool]
    on_stop: list[Callable[[], None]]


class Archiver:
    """It is used under the engine's lock, and has a connection of its own to read with."""

    def __init__(self, engine: _Engine, log: Location, run: Callable[[cmd.Command], Any]) -> None:
        self._engine, self._log, self._run = engine, log, run
        self._reader: Reader | None = None
        self._next_at = self._new_bytes = 0
        self._table = ArchiveTable(self._read, self._damaged, self._unwritten, engine.view.erasing)
        engine.board.has_archive, engine.view.archive = True, self._table
        engine.on_stop.append(self._disconnect)

    def prepare(self, command: cmd.Command) -> None:
        """If this raises, as it does while the database is away, the command has had no effect."""
        kind = type(command)
        is_due = self._engine.view.n >= self._next_at or self._new_bytes > _MOST_BYTES_BETWEEN
        # These two may bring the rules up to date. A scenario is short, and reads all from memory.
        if is_due and kind not in (cmd.Restart, cmd.Configure) and not self._engine.timers.virtual:
            self.archive(KEPT_SENDS)
        if isinstance(command, _MAY_CHANGE_STATE) and command.changes:
            self._new_bytes += sum(len(c.text or "") for c in command.changes if c.conversation)
        if kind in MAY_NEED and (needs := self._engine.board.needs(command)):
            try:
                self._recall(command, needs)
            except DatabaseAway:
                if not self._must_count(command):
                    raise

    def archive(self, keep: int) -> None:
        view, journal = self._engine.view, self._engine.journal
        assert journal
        taken: Rows | None = self._run(cmd.Archive(CALLBOARD, keep))
        if taken:
            journal.archived.update({row[:2]: row for row in rows_of(taken, view.n)})
        # Choosing goes through all that has to stay, so the gap follows the size of that.
        self._next_at = view.n + max(_FEWEST_RECORDS_BETWEEN, view.count_sends())
        self._new_bytes = 0

    def _recall(self, command: cmd.Command, needs: list[Need]) -> None:
        board, tried = self._engine.board, set[Need]()
        while new := [need for need in dict.fromkeys(needs) if need not in tried]:
            tried.update(new)
            if not (rows := self._find(new)):
                return
            self._run(recall_of(rows))
            for name, memory in rows.conversations.items():
                self._new_bytes += sum(store.size for store in memory.values())
                board.supply(name, memory)
            needs = board.needs(command)

    def _find(self, needs: list[Need]) -> Rows:
        table, rows = self._table, Rows()
        for kind, name in needs:
            if kind is Kind.JOB:
                if job := table.job(name):
                    rows.jobs[name] = job
            elif kind is Kind.CONVERSATION:
                if memory := table.conversation(name):
                    rows.conversations[name] = memory
            elif kind is Kind.CHARGE:
                rows.charges += [name] if table.has_charge(name) else []
            elif (id := table.thread_id(kind, name)) and (thread := self._unless_recalled(id)):
                rows.threads[id] = thread
        return rows

    def _unless_recalled(self, thread: str) -> ArchivedThread | None:
        return None if self._engine.board.is_recalled(thread) else self._table.thread(thread)

    def _must_count(self, command: cmd.Command) -> bool:
        """A charge for a call that was just made cannot wait, and is no repeat of an old one."""
        if not isinstance(command, cmd.Charge):
            return False
        requests = [each[:2] for each in self._engine.view.open_requests()]
        return self._engine.in_handler() or (command.alias, command.key) in requests

    def _unwritten(self) -> Unwritten:
        return self._engine.journal.archived if self._engine.journal else {}

    def _read(self, query: str, *values: object) -> list[Any]:
        if self._engine.is_log_away:
            raise DatabaseAway(f"cannot read {self._log}: the database is away")
        if self._engine.stopped:
            with closing(Reader(self._log)) as reader:
                return reader.tables.read(query, *values)
        was_connected = self._reader is not None
        try:
            self._reader = self._reader or Reader(self._log)
            return self._reader.tables.read(query, *values)
        except DatabaseAway:
            self._disconnect()
            if was_connected:
                return self._read(query, *values)
            raise

    def _damaged(self, how: str) -> LogError:
        with closing(Reader(self._log)) as reader:
            return reader.tables.damaged(how)

    def _disconnect(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()
