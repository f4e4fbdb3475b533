"""Group commit: records queue in order, and a caller that needs one on disk writes them all."""

import threading
from collections.abc import Callable
from contextlib import suppress

from callboard.actors import commands as cmd
from callboard.actors.board import Record
from callboard.actors.errors import LogError
from callboard.core.log.archive import ArchiveRow
from callboard.core.log.rows import Row, to_entry
from callboard.core.log.store import packed
from callboard.core.log.tables import Appender, Replaced

from .effects import Waiter
from .engine import Engine
from .own_threads import start_own_thread

_BATCH_SECONDS = 0.025
# Losing one of these to a power cut can only redeliver mail, so none waits for an fsync.
_MAIL_PROGRESS = (cmd.Read, cmd.Ack, cmd.Start, cmd.Finish)
_FEWEST_EVENTS_PER_SNAPSHOT = 50_000
_HEAVIEST_SNAPSHOT = 3_000_000


class GroupCommitter:
    """`append` and `abandon` are called under the engine's lock, and the rest outside it."""

    def __init__(
        self, writer: Appender, engine: Engine, *, snapshot_at: int, fsync: bool, threaded: bool
    ) -> None:
        """`snapshot_at` is the number of the log's latest snapshot."""
        self.needed = self.committed = engine.view.n
        self.on_change: Callable[[], None] = lambda: None  # under the lock: a commit, or the end
        self.archived: dict[tuple[str, str], ArchiveRow] = {}
        self._writer = writer
        self._engine = engine
        self._threaded = threaded
        self._fsync = fsync
        self._pending: list[Row] = []
        self._must_sync = self._is_asked = False
        self._waiters: list[tuple[int, Waiter]] = []
        self._writing = threading.Lock()  # taken before the engine's lock, never after
        self.has_ended = False
        self._events_since_snapshot = self.committed - snapshot_at
        self._snapshot_after = _FEWEST_EVENTS_PER_SNAPSHOT
        self._has_work = threading.Event()
        self._has_waiters = threading.Event()
        if threaded:
            start_own_thread(self._serve, "callboard-log")

    def append(self, record: Record) -> None:
        # Encoded now: records that outlive their commands keep the garbage collector busy.
        self._pending.append((record.n, record.at, to_entry(record)))
        self._events_since_snapshot += len(record.events)
        kind = type(record.command)
        if kind not in _MAIL_PROGRESS or len(record.events) > 1:
            self.needed, self._must_sync = record.n, self._fsync
            if kind is cmd.Forget:  # the erasure deletes the snapshots from before it
                self._events_since_snapshot += max(self._snapshot_after, _HEAVIEST_SNAPSHOT)
        elif kind is cmd.Start:  # commit first, so that a crash counts against the message
            self.needed = record.n
        if not self._has_work.is_set():
            self._has_work.set()

    def commit(self, n: int) -> None:
        """Write on the caller's thread, unless another's commit has covered `n` meanwhile."""
        try:
            with self._writing:
                if (n > self.committed or self._is_asked) and not self.has_ended:
                    self._write(closing=False)
        finally:
            if self.has_ended:
                self._close_after_write()

    def commit_soon(self, n: int, waiter: Waiter) -> None:
        if not self._threaded:
            with suppress(Exception):  # the engine has stopped, and tells the waiter why
                self.commit(n)
        with self._engine.lock:
            if n <= self.committed or self.has_ended:
                waiter.wake()
                return
            self._waiters.append((n, waiter))
            if not self._has_waiters.is_set():
                self._has_waiters.set()

    def commit_all_soon(self) -> None:
        """Under the lock. The writer is called even with no record, as it may have answers."""
        if not self._is_asked:
            self._is_asked = True
            self._has_work.set()
            self._has_waiters.set()

    def close(self, *, in_a_hurry: bool = False) -> None:
        """In a hurry it leaves out the last snapshot, whose time grows with the board."""
        try:
            with self._writing:
                if not self.has_ended:
                    self._write(closing=not in_a_hurry)
        finally:
            self._end()
            self._close_after_write()

    def abandon(self) -> None:
        """Write no more. If a commit is under way, its thread closes the file afterwards."""
        self._end()
        if self._writing.acquire(blocking=False):
            try:
                self._close_file()
            finally:
                self._writing.release()

    def _write(self, *, closing: bool) -> None:
        try:
            with self._engine.lock:
                if self.has_ended:
                    return
                rows, self._pending = self._pending, []
                sync, self._must_sync, self._is_asked = self._must_sync, False, False
                board, archived = self._engine.board, list(self.archived.values())
                taken = (board.view.n, board.snapshot()) if self._snapshot_due(closing) else None
            snapshot = (taken[0], packed(taken[1])) if taken else None
            self._writer.append(rows, snapshot, sync or (closing and self._fsync), archived)
        except Replaced:
            self._end()
            return
        except BaseException as error:
            self._engine.stop(error)
            self._end()
            raise
        with self._engine.lock:
            self.committed = rows[-1][0] if rows else self.committed
            for row in archived:
                if self.archived[row[:2]] is row:
                    del self.archived[row[:2]]
            self._wake(self.committed)
            self.on_change()

    def _snapshot_due(self, closing: bool) -> bool:
        """A snapshot's cost follows the size of the state, so the gap between them does too."""
        if self._events_since_snapshot < self._snapshot_after and not closing:
            return False
        weight = self._engine.board.snapshot_weight()
        self._snapshot_after = max(_FEWEST_EVENTS_PER_SNAPSHOT, weight)
        if weight > _HEAVIEST_SNAPSHOT:  # it would not fit in a row, so recovery uses the records
            self._snapshot_after += self._events_since_snapshot
            return False
        if self._events_since_snapshot < (weight // 100 if closing else self._snapshot_after):
            return False
        self._events_since_snapshot = 0
        return True

    def _wake(self, through: float) -> None:
        waiters, self._waiters = self._waiters, []
        for n, waiter in waiters:
            if n <= through:
                waiter.wake()
            else:
                self._waiters.append((n, waiter))

    def _end(self) -> None:
        with self._engine.lock:
            self.has_ended = True
            self.on_change()
        self._has_work.set()
        self._has_waiters.set()

    def _close_after_write(self) -> None:
        with self._writing:
            self._close_file()

    def _close_file(self) -> None:
        with suppress(LogError):  # what was committed is safe, whatever becomes of the checkpoint
            self._writer.close()

    def _serve(self) -> None:
        while not self.has_ended:
            self._has_work.wait()
            self._has_waiters.wait(_BATCH_SECONDS)
            with self._engine.lock:
                if self.has_ended:
                    break
                if not self._pending:  # while more may come, each commit costs only one wake-up
                    self._has_work.clear()
                self._has_waiters.clear()
            with suppress(Exception):  # the engine has stopped, and tells every caller why
                self.commit(self._engine.view.n)
        self._close_after_write()
        with self._engine.lock:
            self._wake(float("inf"))
