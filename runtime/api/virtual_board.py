"""`VirtualBoard`: a board in virtual time, on which real handlers and scripts run in a fixed order.

    with closing(VirtualBoard(config)) as board:
        board.run(board.operations.join("coder", on_message=handler))
        task = board.run(board.operator.ask("coder", "hello"))

A script is a generator function, which can `yield from` the methods of `operations_of(session)`.
"""

import os
import traceback
from collections import Counter
from collections.abc import Iterable
from itertools import dropwhile
from math import inf
from pathlib import Path
from typing import Any, TypeVar, cast

from attrs import frozen

from callboard.actors.board import Record
from callboard.actors.events import ScheduleRan
from callboard.actors.names import listed
from callboard.core.config.board import ConfigSource
from callboard.core.engine.drivers.virtual_code import Blocked, VirtualDriver
from callboard.core.engine.drivers.virtual_time import Task
from callboard.core.engine.effects import Operation
from callboard.core.operations.board import RuntimeOperations

from .assemble import open_runtime
from .session import AsyncSession, Session, operations_of

_T = TypeVar("_T")
MOST_EVENTS = 100_000  # in one `run`
_MOST_IDLE_RUNS = 3  # of each schedule, in a `run` that has no other time to wait for
REAL_TIMEOUT = 30.0
# The frames that lead to a handler are in these folders.
_PLUMBING = (
    *(
        f"{Path(__file__).parent.parent / 'core' / name}{os.sep}"
        for name in ("engine", "operations")
    ),
    *(
        f"{Path(traceback.__file__).parent / name}"
        for name in ("threading.py", "asyncio", "concurrent")
    ),
)


class Stuck(Exception):
    """The operation can never end. `stack` shows the user code that blocks, if any does."""

    def __init__(self, problem: str, *, endless: bool = False, stack: str | None = None) -> None:
        super().__init__(problem)
        self.endless = endless
        self.stack = stack


@frozen
class HandlerError:
    """What a handler raised for the message `id`, whether or not it was then tried again."""

    alias: str
    id: str
    error: BaseException

    def __str__(self) -> str:
        shown = traceback.TracebackException.from_exception(self.error)
        shown.stack = _from_user_code(shown.stack)
        return f"{self.alias}'s handler raised, on {self.id}:\n{''.join(shown.format()).rstrip()}"


class VirtualSession(Session):
    """What a plain def or a script is given."""

    def _drive(self, operation: Operation[Any]) -> Any:
        return cast(VirtualDriver, self._operations.live.driver).drive_here(operation)


class VirtualBoard:
    def __init__(
        self,
        config: ConfigSource = None,
        *,
        log: str | os.PathLike[str] | None = None,
        real_timeout: float | None = REAL_TIMEOUT,
        start_time: float | None = None,
    ) -> None:
        """User code may run for `real_timeout` real seconds between its waits."""
        self.driver = driver = VirtualDriver(real_timeout, start_time)
        classes = VirtualSession, AsyncSession
        self.operations: RuntimeOperations[AsyncSession] = open_runtime(
            config, driver, driver.timers, classes, log=log, durability="process"
        )
        self.operator = operations_of(self.operations.operator)
        self.errors: list[HandlerError] = []
        self._real_timeout = real_timeout
        self._events = 0
        self._schedule_runs: Counter[str] = Counter()  # in this `run`
        self.operations.engine.on_record.append(self._count)
        self.operations.live.handlers.on_failure.append(self._note_failure)

    def busy(self) -> list[str]:
        """The sessions whose handlers are running or due."""
        return sorted(self.operations.live.handlers.loops)

    def run(self, operation: Operation[_T]) -> Task[_T]:
        """Do it, moving the clock only while it waits, then all else that is due.

        The task has its `value` or its `error`. Raises `Stuck`.
        """
        driver, self._events = self.driver, 0
        self._schedule_runs.clear()
        task = driver.start(operation)
        while self._events <= MOST_EVENTS:
            if self._run_next():
                continue
            if task.done:
                return task
            if (at := driver.timers.next_on_clock()) == inf or self._has_only_schedules(at):
                raise Stuck(
                    "it waits for something that can never happen: give it a `timeout`"
                    + self._what_is_left()
                )
            driver.move_to(at)
            self._events += 1
        advice = (
            "set limits.hops, limits.thread_turns or a budget, or give the looping rule `times`"
        )
        for name, runs in self._schedule_runs.most_common(1):
            advice = (
                f"the schedule {name} came due {runs:,} times, so wait less at once; or {advice}"
            )
        raise Stuck(
            f"stopped after {MOST_EVENTS:,} events in this one step, with no end in sight: "
            + advice,
            endless=True,
        )

    def close(self) -> None:
        self.driver.stop()
        try:
            self.driver.drive_here(self.operations.close(0))
        finally:
            self.driver.close()

    def _run_next(self) -> bool:
        try:
            return self.driver.run_next()
        except Blocked as blocked:
            raise Stuck(
                f"a handler ran for {self._real_timeout:g} s of real time without returning or "
                f"waiting for the board (at work: {listed(self.busy())}): nothing else runs "
                "meanwhile, so replace what it waits for, or raise real_timeout",
                stack=f"It was at:\n{''.join(_from_user_code(blocked.stack).format()).rstrip()}",
            ) from None

    def _has_only_schedules(self, next_timer: float) -> bool:
        """Each has had its chance to end the wait, and no other timer is set."""
        engine, scheduler = self.operations.engine, self.operations.live.scheduler
        runs = (self._schedule_runs[name] for name in engine.view.config.schedules)
        if next_timer < engine.planned_at or min(runs, default=0) < _MOST_IDLE_RUNS:
            return False

        def has_other_timer(view: object) -> bool:
            scheduler.stop()  # which takes its timer out of the way
            at = self.driver.timers.next_on_clock()
            scheduler.plan()
            return at < inf

        return not self.operations.query_uncommitted(has_other_timer)

    def _what_is_left(self) -> str:
        suspended = self.operations.engine.view.suspended()
        parts = {
            "still at work": self.busy(),
            "mail waits for": list(dict.fromkeys(each.waits_for.value for each in suspended)),
            "schedules that did not end it": list(self._schedule_runs),
        }
        return "".join(f" ({words}: {listed(names)})" for words, names in parts.items() if names)

    def _count(self, record: Record) -> None:
        self._events += len(record.events)
        self._schedule_runs.update(e.name for e in record.events if type(e) is ScheduleRan)

    def _note_failure(self, alias: str, id: str, error: BaseException) -> None:
        self.errors.append(HandlerError(alias, id, error))


def _from_user_code(frames: Iterable[traceback.FrameSummary]) -> traceback.StackSummary:
    theirs = dropwhile(lambda frame: frame.filename.startswith(_PLUMBING), frames)
    return traceback.StackSummary.from_list(list(theirs))
