"""Runs commands one at a time: it supplies the lock, the time and the log, and stops on a fault."""

import threading
import weakref
from collections.abc import Callable
from math import inf
from typing import Any

from callboard.actors.board import Board, Record
from callboard.actors.commands import Command, OffsetClock
from callboard.actors.errors import CallboardError, ClusterError, LogError, RuntimeStopped
from callboard.actors.messages import CALLBOARD
from callboard.core.base.logger import logger, where

from .effects import Cancel, Commit, CommitLog, Operation, Signal, Waiter
from .forks import disown_in_children, never_finalize
from .timers import Deadline, Timers


class _LogFailed(LogError, RuntimeStopped):
    """The runtime stopped because a commit failed."""


class Engine:
    def __init__(self, board: Board, timers: Timers) -> None:
        self.board = board
        self.view = view = board.view
        self.timers = timers
        self.journal: CommitLog | None = None
        self.lock = threading.RLock()
        self.now = view.at
        self.stopped = False
        self.inherited = False  # this process is a forked child of the one that opened it
        self.log_failure_reported = False  # by the runtime's owner; if not, `close` raises it
        # Both are called under the lock, so they may only note things and wake others.
        self.on_record: list[Callable[[Record], None]] = []
        self.on_stop: list[Callable[[], None]] = []
        self._fault: BaseException | None = None
        self._waiting = Signal()
        self._alarms = board.alarms
        self._alarm_at = inf
        self._cancel_alarm: Cancel = lambda: None
        self._clock = timers.clock
        self._logged_offset = view.clock_offset
        if view.n:
            self._clock.resume(self.now, self.view.clock_offset)
            if self.view.clock_offset:
                logger.warning("clock_behind_board", seconds=round(self.view.clock_offset))
        weakref.finalize(self, timers.stop).atexit = False
        disown_in_children(self)

    def disown(self) -> None:
        self.lock = threading.RLock()
        self.stopped = self.inherited = True
        self.timers.disown()
        if self.journal:
            # Closing the child's copy of a connection could roll back or checkpoint the log.
            never_finalize(self.journal)
            self.journal = None

    def check(self) -> None:
        if not self.stopped:
            return
        if self.inherited:
            raise RuntimeStopped(
                "this runtime belongs to the process that opened it, and this is a forked child: "
                "send from the parent, or open another runtime here, on a log of its own"
            )
        if isinstance(self._fault, LogError):
            raise _LogFailed(str(self._fault)) from self._fault
        if isinstance(self._fault, ClusterError):
            raise RuntimeStopped(f"the runtime stopped: {self._fault}") from self._fault
        if self._fault:
            raise RuntimeStopped(
                f"the runtime stopped on {type(self._fault).__name__} in the middle of a command: "
                "open a new one, which recovers from the log if there is one"
            ) from self._fault
        raise RuntimeStopped("the runtime is closed: open a new one")

    def raise_unreported_log_failure(self) -> None:
        if isinstance(self._fault, LogError) and not self.log_failure_reported:
            self.check()

    def catch_up(self) -> None:
        """Read the clock, and run the alarms that have gone off. The caller holds the lock."""
        if self.stopped:
            self.check()
        self.now = self._clock()
        while self._alarms and (tick := self.board.due(self.now)):
            self._run(*tick)
        if self._clock.offset != self._logged_offset:
            self._record_clock_step()

    def execute(self, command: Command) -> Any:
        """The caller holds the lock, and shows the result to nobody before `committed`."""
        self.catch_up()
        result = self._run(command, self.now)
        if isinstance(result, CallboardError):
            raise result
        return result

    def _run(self, command: Command, at: float) -> Any:
        try:
            result, record = self.board.execute(command, at)
            if record:
                if self.journal:
                    self.journal.append(record)
                for react in self.on_record:
                    react(record)
            if self._alarms and self._alarms[0][0] != self._alarm_at:
                self._set_alarm()
        except BaseException as error:
            self.stop(error)
            raise
        return result

    def committed(self, n: int | None = None) -> Operation[None]:
        """Wait until all that a caller could have seen is in the log, or all up to record `n`."""
        if journal := self.journal:
            n = journal.needed if n is None else n
            if n > journal.committed:
                yield Commit(journal, n)
                if n > journal.committed:
                    self.check()

    def commit(self) -> None:
        """Like `committed`, but it blocks this thread."""
        if self.journal:
            self.journal.commit(self.journal.needed)

    def until(
        self, ready: Callable[[], object], signal: Signal, deadline: Deadline
    ) -> Operation[bool]:
        """Wait for a condition, tested under the lock. False if the deadline came first."""
        while True:
            with self.lock:
                self.catch_up()
                if ready():
                    return True
                if self.timers.passed(deadline):
                    return False
                waiter = Waiter()
                signal[waiter] = self._waiting[waiter] = None
                cancel = self.timers.call(deadline, waiter.wake)
            try:
                yield waiter
            finally:
                cancel()
                with self.lock:
                    del signal[waiter], self._waiting[waiter]

    def sleep(self, seconds: float) -> Operation[None]:
        yield from self.until(lambda: False, Signal(), self.timers.after(seconds))

    def stop(self, fault: BaseException | None = None) -> None:
        """After a fault, nothing more is written: the state may be half applied."""
        with self.lock:
            if self.stopped:
                self._fault = self._fault or fault
                return
            self.stopped, self._fault = True, fault
            self.timers.stop()
            for react in self.on_stop:
                react()
            self._waiting.fire()
            if fault:
                logger.error("runtime_stopped", **where(fault))
                if self.journal:
                    self.journal.abandon()

    def _record_clock_step(self) -> None:
        offset = self._clock.offset
        step, self._logged_offset = self._logged_offset - offset, offset
        logger.warning("clock_stepped", seconds=round(step), board_ahead_by=round(offset))
        self._run(OffsetClock(CALLBOARD, offset), self.now)

    def _set_alarm(self) -> None:
        self._cancel_alarm()
        self._alarm_at = self._alarms[0][0]
        self._cancel_alarm = self.timers.call(
            self.timers.at_clock_time(self._alarm_at), self._on_alarm
        )

    def _on_alarm(self) -> None:
        with self.lock:
            self._alarm_at = inf
            self.catch_up()
            if self._alarms:
                self._set_alarm()
