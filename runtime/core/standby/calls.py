"""The commands of this process's callers, from their making to their commit.

A call is queued, and then either decided here or sent to the active process. It is settled only
when its record is committed. So when the roles change, each one's fate is known:

- One that was decided here, and whose record was lost, is queued again.
- One that was sent and has no answer in the database was not committed. If this process takes
  over, it decides that one itself.

They keep their order throughout. All of this is used under the engine's lock.
"""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

from attrs import Factory, define

from callboard.actors.commands import Command
from callboard.actors.errors import CallboardError, LogError
from callboard.core.engine.committer import GroupCommitter
from callboard.core.engine.effects import Operation, Signal, Waiter
from callboard.core.engine.engine import Engine
from callboard.core.engine.sharing import PATIENCE_SECONDS
from callboard.core.engine.timers import NEVER, Deadline
from callboard.core.log.calls import command_to_text
from callboard.core.log.postgres.term import RETRY_SECONDS
from callboard.core.log.tables import DatabaseAway

_T = TypeVar("_T")
_POST_SECONDS = 43_200.0  # well within the time for which the database keeps an answer


@define(eq=False)
class _Call:
    command: Command | None  # with none, it only waits for the commit of what a read has seen
    expires: float
    then: Callable[[Any], Any] = lambda result: result
    undo: Callable[[Any], object] | None = None
    waiter: Waiter = Factory(Waiter)
    n: int = 0  # once it is decided: the board's last record then
    value: Any = None
    error: Exception | None = None
    may_be_done: bool = False  # it has been decided, or sent
    is_settled: bool = False
    is_abandoned: bool = False


class Calls:
    def __init__(self, engine: Engine, name: str, ring: Callable[[], None]) -> None:
        """`ring` wakes the thread that talks to the database, whose `name` errors give."""
        self.journal: GroupCommitter | None = None
        self.sure_until = 0.0  # no other process can take over before this, by the monotonic clock
        self.wanted = self.refreshed = 0  # how many reads have asked for a refresh, and had it
        self.trouble = ""  # why the database is away
        self._engine, self._name, self._ring = engine, name, ring
        self._queued: deque[_Call] = deque()
        self._sent: dict[int, _Call] = {}  # by serial number
        self._decided: deque[_Call] = deque()
        self._serials = count(1)
        self._last_post: _Call | None = None
        self._changed = Signal()

    # For callers

    def submit(
        self, command: Command, then: Callable[[Any], _T], undo: Callable[[_T], object] | None
    ) -> Operation[_T]:
        call = _Call(command, time.monotonic() + PATIENCE_SECONDS, then, undo)
        self._begin(call)
        return self._result_of(call)

    def post(self, command: Command) -> None:
        self._last_post = _Call(command, time.monotonic() + _POST_SECONDS)
        self._begin(self._last_post)

    def flush(self) -> Operation[None]:
        if (post := self._last_post) and not post.is_settled:
            yield from self._until(lambda: post.is_settled)

    def read(self, look: Callable[[], _T], *, refresh: bool) -> Operation[_T]:
        last_try = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return (yield from self._read(look, refresh))
            except DatabaseAway as error:  # it looked in the archive
                if time.monotonic() > last_try:
                    raise LogError(f"gave up after {PATIENCE_SECONDS:g} s: {error}") from error
            yield from self._engine.sleep(RETRY_SECONDS)

    def _read(self, look: Callable[[], _T], refresh: bool) -> Operation[_T]:
        engine = self._engine
        if refresh:
            yield from self.flush()
        while True:
            if not self.is_sure() and (refresh or self.journal):
                yield from self._refresh()
            with engine.lock:
                engine.catch_up()
                found, journal = look(), self.journal
                if journal is None or journal.needed <= journal.committed:
                    return found
                commit = _Call(None, time.monotonic() + PATIENCE_SECONDS, n=journal.needed)
                commit.value = True
                self._decided.append(commit)
                journal.commit_all_soon()
            if (yield from self._result_of(commit)):
                return found

    def until_sure(self) -> Operation[None]:
        if self._engine.active and not self.is_sure():
            yield from self._engine.until(
                lambda: self.is_sure() or not self._engine.active, self._changed, NEVER
            )

    def drain(self, deadline: Deadline) -> Operation[None]:
        patience = Deadline(time.monotonic() + PATIENCE_SECONDS)
        yield from self._engine.until(
            lambda: not (self._queued or self._sent), self._changed, deadline.or_sooner(patience)
        )

    def is_sure(self) -> bool:
        """This process is active, and knows that it is."""
        journal = self.journal
        in_time = self._engine.active and time.monotonic() < self.sure_until
        return in_time and journal is not None and not journal.has_ended

    def _begin(self, call: _Call) -> None:
        self._engine.check()
        if self._queued or not (self.is_sure() and self._decide(call)):
            self._queued.append(call)
            self._ring()

    def _refresh(self) -> Operation[None]:
        with self._engine.lock:
            self.wanted = wanted = self.wanted + 1
            self._ring()
        yield from self._until(lambda: self.refreshed >= wanted)

    def _until(self, ready: Callable[[], bool]) -> Operation[None]:
        deadline = Deadline(time.monotonic() + PATIENCE_SECONDS)
        if not (yield from self._engine.until(ready, self._changed, deadline)):
            raise self._timed_out("")

    def _result_of(self, call: _Call) -> Operation[Any]:
        """It does not end with the engine, whose last commit may yet settle the call."""
        try:
            if not call.is_settled:
                cancel = self._engine.timers.call(Deadline(call.expires), call.waiter.wake)
                try:
                    yield call.waiter
                finally:
                    cancel()
        except BaseException:
            with self._engine.lock:
                self._abandon(call)
            raise
        with self._engine.lock:
            if not call.is_settled:
                self._abandon(call)
                if call.may_be_done:
                    raise self._timed_out(" The call may yet take effect: repeat it with a key.")
                with suppress(ValueError):
                    self._queued.remove(call)
                raise self._timed_out(" The call has had no effect.")
        if call.error:
            raise call.error
        return call.value

    def _abandon(self, call: _Call) -> None:
        call.is_abandoned = True
        if call.is_settled and call.undo and not (call.error or self._engine.stopped):
            call.undo(call.value)

    def _timed_out(self, fate: str) -> LogError:
        why = self.trouble or f"no process on {self._name} has answered."
        return LogError(f"gave up after {PATIENCE_SECONDS:g} s: {why}{fate}")

    # As the active process

    def _decide(self, call: _Call) -> bool:
        """False if it needs the archive, and the database is away."""
        assert self.journal
        assert call.command
        try:
            result = self._engine.execute(call.command)
        except DatabaseAway:
            return False
        except CallboardError as error:
            result = error
        self._take(call, result)
        call.n, call.may_be_done = self._engine.view.n, True
        if call.n <= self.journal.committed:
            self._settle(call)
        else:
            self._decided.append(call)
            self.journal.commit_all_soon()
        return True

    def decide_queued(self) -> None:
        while self._queued and self.is_sure():
            call = self._queued.popleft()
            if call.expires > time.monotonic() and not self._decide(call):
                self._queued.appendleft(call)
                return

    def note_commit(self) -> None:
        assert self.journal
        while self._decided and self._decided[0].n <= self.journal.committed:
            self._settle(self._decided.popleft())

    def roll_back(self) -> None:
        """The term has ended, and what it has not committed is lost."""
        self.journal, lost, self._decided = None, self._decided, deque()
        self._queued.extendleft(call for call in reversed(lost) if call.command)
        for call in lost:
            if call.command is None:
                call.value = False
                self._settle(call)

    # As a standby

    def to_send(self, *, again: bool) -> dict[int, str]:
        """With `again`, also those that a connection which has failed was to send."""
        now, batch = time.monotonic(), dict(self._sent) if again else {}
        while self._queued:
            call, serial = self._queued.popleft(), next(self._serials)
            self._sent[serial] = batch[serial] = call
            call.may_be_done = True
        live = ((serial, call.command) for serial, call in batch.items() if call.expires > now)
        return {serial: command_to_text(command) for serial, command in live if command}

    def answer(self, serial: int, result: object) -> None:
        """Answers come in order, so an earlier call that has none has expired unsent."""
        while self._sent and (first := next(iter(self._sent))) <= serial:
            call = self._sent.pop(first)
            self._take(call, result if first == serial else self._timed_out(""))
            self._settle(call)

    def take_back(self) -> None:
        """This process has taken over, and has every answer that was committed."""
        self._queued.extendleft(reversed(self._sent.values()))
        self._sent.clear()

    # In either role

    def note_change(self) -> None:
        self._changed.fire()

    def end(self) -> None:
        """The engine has stopped, and nothing more will be committed."""
        for call in (*self._decided, *self._sent.values(), *self._queued):
            try:
                self._engine.check()
            except CallboardError as error:
                call.error = error
            self._settle(call)

    def _take(self, call: _Call, result: object) -> None:
        call.value = call.error = None
        if isinstance(result, CallboardError):
            call.error = result
            return
        try:
            call.value = call.then(result)
        except CallboardError as error:
            call.error = error

    def _settle(self, call: _Call) -> None:
        call.is_settled = True
        call.waiter.wake()
        if call.is_abandoned:
            self._abandon(call)
        if self._changed:
            self._changed.fire()
