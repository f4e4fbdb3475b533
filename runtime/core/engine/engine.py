"""Runs commands one at a time: it supplies the lock, the time and the log, and stops on a fault.

Handlers run only where commands are decided, so their operations may use `execute` and `committed`.
Any other caller may be in a standby, whose board only follows the log. Its operations use `submit`,
`post` and `read`, which give the same results in every process, and through a change of roles.
"""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import Any, TypeVar

from callboard.actors.board import Board, Record
from callboard.actors.commands import CheckRate, Command, OffsetClock
from callboard.actors.errors import CallboardError, ClusterError, Halted, LogError, RuntimeStopped
from callboard.actors.messages import CALLBOARD, Reason
from callboard.core.base.logger import logger, where
from callboard.core.log.location import Location
from callboard.core.log.tables import DatabaseAway

from .archiver import Archiver
from .effects import Cancel, Commit, CommitLog, Operation, Signal, Waiter
from .forks import disown_in_children, never_finalize
from .sharing import Sharing
from .timers import Deadline, Timers

_T = TypeVar("_T")
_RETRY_SECONDS = 0.5
TAKEN_OVER = "another process has taken over the board, and goes on with this message."


def _unchanged(result: Any) -> Any:
    return result


class _LogFailed(LogError, RuntimeStopped):
    """The runtime stopped because a commit failed."""


class Engine:
    def __init__(self, board: Board, timers: Timers) -> None:
        self.board = board
        self.view = view = board.view
        self.timers = timers
        self.journal: CommitLog | None = None
        self.archiver: Archiver | None = None
        self.sharing: Sharing | None = None
        self.active = True  # it decides commands; if not, it is a standby
        self.is_log_away = False  # its database is, so handlers wait and their time stands still
        self.in_handler: Callable[[], bool] = lambda: False  # of the caller
        self.is_replaced: Callable[[], bool] = lambda: False  # a handler, by another process's
        self.lock = threading.RLock()
        self.now = view.at
        self.stopped = False
        self.inherited = False  # this process is a forked child of the one that opened it
        self.log_failure_reported = False  # by the runtime's owner; if not, `close` raises it
        # Both are called under the lock, so they may only note things and wake others.
        self.on_record: list[Callable[[Record], None]] = []
        self.on_stop: list[Callable[[], None]] = []
        # It is called once, under the lock, when the board's time has come to `planned_at`.
        self.on_planned: Callable[[], None] = lambda: None
        self.planned_at = inf
        self._fault: BaseException | None = None
        self._waiting = Signal()
        self._alarms = board.alarms
        self._alarm_at = inf
        self._cancel_alarm: Cancel = lambda: None
        self._clock = timers.clock
        self.resume_clock()
        weakref.finalize(self, timers.stop).atexit = False
        disown_in_children(self)

    def archive_in(self, log: Location) -> None:
        self.archiver = Archiver(self, log, lambda command: self._run(command, self.now))

    def resume_clock(self) -> None:
        """Go on from the log's last time."""
        self._logged_offset = offset = self.view.clock_offset
        if self.view.n:
            with self._clock.lock:
                self._clock.resume(self.view.at, offset)
            if offset:
                logger.warning("clock_behind_board", seconds=round(offset))

    def adopt(self, board: Board) -> None:
        """Put this board's state in place of the present one, with no alarms set."""
        self.board.become(board)
        self._cancel_alarm()
        self._alarms, self._alarm_at = self.board.alarms, inf

    @property
    def process(self) -> str:
        """This one's name in commands, if processes share the log."""
        return self.sharing.process if self.sharing else ""

    def disown(self) -> None:
        self.lock = threading.RLock()
        self.stopped = self.inherited = True
        self.timers.disown()
        if self.journal:
            # Closing the child's copy of a connection could roll back or checkpoint the log.
            never_finalize(self.journal)
            self.journal = None
        if self.archiver:
            never_finalize(self.archiver)
        if self.sharing:
            never_finalize(self.sharing)
            self.sharing.disown()
            self.sharing = None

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
        if not self.active:
            return
        while self._alarms and (tick := self.board.due(self.now)):
            self._run(*tick)
        if self._clock.offset != self._logged_offset:
            self._record_clock_step()
        if self.now >= self.planned_at:
            self.planned_at = inf
            self.on_planned()

    def execute(self, command: Command) -> Any:
        """The caller holds the lock, and shows the result to nobody before `committed`."""
        self.catch_up()
        if not (self.active or isinstance(command, CheckRate)):  # which changes nothing
            raise Halted(Reason.INTERRUPTED, TAKEN_OVER)
        if self.archiver and self.active:
            self.archiver.prepare(command)
        result = self._run(command, self.now)
        if isinstance(result, CallboardError):
            raise result
        return result

    def is_handing_over(self) -> bool:
        return self.sharing is not None and self.sharing.is_handing_over()

    def is_forwarding(self) -> bool:
        """The caller's commands may be decided by another process."""
        return self.sharing is not None and not self.in_handler()

    def submit(
        self,
        command: Command,
        then: Callable[[Any], Any] = _unchanged,
        undo: Callable[[Any], object] | None = None,
    ) -> Operation[Any]:
        """Call it under the lock, and run what it gives outside. That ends after the commit.

        `then` gets the result under the lock, with the board just as the command left it, and its
        value is returned. It is called again if another process has to decide the command anew.
        `undo` gets that value instead, if the caller has stopped waiting.
        """
        if self.sharing and not self.in_handler():
            return self.sharing.calls.submit(command, then, undo)
        try:
            result = self.execute(command)
        except DatabaseAway:
            return self.when_log_is_back(lambda: self.submit(command, then, undo))
        return self._once_committed(then(result), undo)

    def when_log_is_back(self, again: Callable[[], Operation[_T]]) -> Operation[_T]:
        """For a handler whose command needs the archive. `again` is called under the lock."""
        yield from self.sleep(_RETRY_SECONDS)
        yield from self.until_sure()  # which lasts as long as the outage, once that is noticed
        with self.lock:
            rest = again()
        return (yield from rest)

    def with_archive(self, work: Callable[[], _T]) -> Operation[_T]:
        """Call `work` under the lock, and again for as long as it finds the archive away."""
        while True:
            with suppress(DatabaseAway), self.lock:
                return work()
            yield from self.sleep(_RETRY_SECONDS)

    def _once_committed(self, value: _T, undo: Callable[[_T], object] | None) -> Operation[_T]:
        try:
            if self.journal or self.sharing:
                yield from self.confirmed()
        except BaseException:
            if undo:
                with self.lock:
                    undo(value)
            raise
        return value

    def post(self, command: Command) -> None:
        """Under the lock, for a command whose result nobody needs. `flush` waits for it."""
        if self.sharing and not (self.active and self.in_handler()):
            self.sharing.calls.post(command)
        else:
            self.execute(command)

    def flush(self) -> Operation[None]:
        """Wait until all that was posted is in the log."""
        if self.sharing and not self.in_handler():
            yield from self.sharing.calls.flush()
        else:
            yield from self.confirmed()

    def read(self, look: Callable[[], _T]) -> Operation[_T]:
        """What `look` finds under the lock, on a board with all that was confirmed before.

        It is called again if what it saw is not committed after all.
        """
        if self.sharing and not self.in_handler():
            return (yield from self.sharing.calls.read(look, refresh=True))
        while True:
            with suppress(DatabaseAway), self.lock:
                self.catch_up()
                found = look()
                break
            yield from self.sleep(_RETRY_SECONDS)
            yield from self.confirmed()
        yield from self.confirmed()
        return found

    def still_holds(self, condition: Callable[[], object]) -> Operation[bool]:
        """False if a change of roles has lost the records that made it true. `flush` after it."""
        if self.sharing and not self.in_handler():
            return bool((yield from self.sharing.calls.read(condition, refresh=False)))
        return True

    def until_sure(self) -> Operation[None]:
        """Before a handler's work: wait while another process may have taken over unnoticed."""
        if self.sharing:
            yield from self.sharing.calls.until_sure()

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

    def committed(self, n: int | None = None, journal: CommitLog | None = None) -> Operation[bool]:
        """Wait until all that a caller could have seen is in the log, or all up to record `n`.

        False if another process has taken over instead. By then, every handler has been halted.
        """
        if journal := journal or self.journal:
            n = journal.needed if n is None else n
            if n > journal.committed:
                yield Commit(journal, n)
                if n > journal.committed:
                    self.check()
                    yield from self.until_sure()
                    return False
        return True

    def confirmed(self) -> Operation[None]:
        """Like `committed`, before a result is given. A handler is halted if that may be lost."""
        yield from self.committed()
        if self.sharing and self.is_replaced():
            raise Halted(Reason.INTERRUPTED, TAKEN_OVER)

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

    def until_current(
        self, ready: Callable[[], object], signal: Signal, deadline: Deadline
    ) -> Operation[bool]:
        """`until`, for a condition that another process may have undone unheard."""
        while (yield from self.until(ready, signal, deadline)):
            if not self.is_forwarding() or (yield from self.read(ready)):
                return True
        return False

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
