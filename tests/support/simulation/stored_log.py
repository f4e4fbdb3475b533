"""A simulated log with real tables, so that it can be archived, pruned and erased."""

import sqlite3
import zlib
from contextlib import contextmanager
from math import inf
from pathlib import Path
from unittest import mock

from callboard.actors import commands as cmd
from callboard.core.engine.archiver import Archiver
from callboard.core.engine.committer import GroupCommitter
from callboard.core.log import sqlite_file, store
from callboard.core.log.location import Database
from callboard.core.log.pruning import prune, prune_in_passing
from callboard.core.log.sqlite_tables import SqliteTables

from .process import Crash, MemoryLog

_PRUNES_PER_STEP = 0.02


@contextmanager
def connected(logs):
    """The runtime opens its own connections by location. These lead to the logs' tables."""
    by_location = {log.location: log for log in logs}
    with mock.patch.object(store, "_in_postgres", lambda at, **_: _Tables(by_location[at])):
        try:
            yield
        finally:
            for log in logs:
                log.db.close()


class StoredLog(MemoryLog):
    """Its `records` stay as they were written, whatever becomes of the tables."""

    def __init__(self, rng, name, counts):
        super().__init__(rng)
        self.location, self.counts = Database("", "", name), counts
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        self.db.executescript(sqlite_file._SCHEMA)
        self.executed = []  # each command, even if it changed nothing
        self._archives_per_command = rng.choice([1, 1, 0.2, 0.03])
        self._keep = rng.choice([0, 0, 0, 1, 4])
        self._process, self._writer = None, _Tables(self)

    def reader(self):
        return store.Reader(self.location)

    def recover(self):
        self.board = self.reader().latest_board()
        while self.executed and self.executed[-1][0] > self.board.view.n:
            self.executed.pop()

    def take_snapshot(self):
        """Its commits do that."""

    def append(self, rows, snapshot, sync, archived):
        before = len(self.records)
        try:
            super().append(rows, snapshot, sync, archived)
        finally:
            if len(self.records) > before:
                self._writer.append(rows, snapshot, sync, archived)

    def open_in(self, process):
        engine, self._process = process.engine, process
        engine.journal = _Committer(self, engine, self._rng)
        process.live.use_log(self.location)
        process.before_step.append(self._perhaps_prune)
        self._note_commands(engine.board)
        self._archive_at_random(engine.archiver)

    def _note_commands(self, board):
        execute = board.execute

        def noted(command, at):
            n = board.view.n + 1
            result, record = execute(command, at)
            self.executed.append((n, command, at, result, record.events if record else ()))
            return result, record

        board.execute = noted

    def _archive_at_random(self, archiver):
        def prepare(command):
            may_archive = not isinstance(command, cmd.Restart | cmd.Configure)
            if may_archive and self._rng.random() < self._archives_per_command:
                archiver.archive(self._keep)
            Archiver.prepare(archiver, command)

        archiver.prepare = prepare

    def _perhaps_prune(self):
        rng = self._rng
        if rng.random() < _PRUNES_PER_STEP:
            cutoff = self._process.clock() - rng.choice([-1, 0, 2, 10, 30])
            if rng.random() < 0.5:
                prune(self.reader(), cutoff)
            else:
                prune_in_passing(self.reader(), cutoff, 5, lambda: None, sweeps=cutoff % 2 < 1)
            self.counts["prunes"] += 1

    def let_the_board_work(self):
        """As it does while a prune or an erasure runs on another thread."""
        for _ in range(self._rng.choice([0, 0, 0, 1, 4])):
            self._process.run_ready_task()

    def perhaps_crash(self):
        if self.commits_left < inf and self._rng.random() < 0.08:
            self.counts["crashes in a prune or an erasure"] += 1
            raise Crash

    def texts(self):
        """Each row of each table, with where it is."""
        for role, state in self.db.execute("SELECT role, state FROM snapshots").fetchall():
            yield f"the {role} snapshot", zlib.decompress(state).decode()
        for table in ("records", "results", "replies", "archive"):
            for row in self.db.execute(f"SELECT * FROM {table}").fetchall():
                yield f"the table {table}", " ".join(map(str, row))


class _Committer(GroupCommitter):
    def __init__(self, log, engine, rng):
        super().__init__(log, engine, snapshot_at=engine.view.n, fsync=False, threaded=False)
        self._rng = rng

    def _snapshot_due(self, closing):
        return super()._snapshot_due(closing) or self._rng.random() < 0.1


class _Tables(SqliteTables):
    """One connection. That of a prune or an erasure may be overtaken, or crash, at any point."""

    def __init__(self, log):
        self._log, self._path, self._db = log, Path(log.location.name), log.db
        self._wal_bytes, self._is_upkeep = -inf, False

    def read(self, query, *values):
        if self._is_upkeep:
            self._log.let_the_board_work()
        return self._db.execute(query, values).fetchall()

    def write(self, statements, sync=True):
        statements = list(statements)
        if self._is_upkeep:
            self._log.let_the_board_work()
            self._log.perhaps_crash()
        for statement in statements:
            self._db.execute(*statement)
        if self._is_upkeep:
            self._log.perhaps_crash()

    @contextmanager
    def upkeep(self, *_):
        self._is_upkeep = True
        yield

    def scrub(self):
        """There is no file."""

    def close(self):
        """All share the one database."""
