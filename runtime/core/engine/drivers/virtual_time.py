"""Runs operations on the caller's thread, in a fixed order, on a virtual clock: for scenarios.

User code may be a generator function, which can `yield from` a session's operations.
"""

import contextvars
import inspect
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar, cast

from callboard.core.base.clock import ManualClock, move_quietly

from ..effects import (
    CallFailed,
    CallUserCode,
    Cancel,
    Commit,
    Depth,
    Operation,
    Request,
    RunInThread,
    Spawn,
    Waiter,
)
from ..timers import Timers
from .stepping import run_steps

_T = TypeVar("_T")


class Task(Generic[_T]):
    def __init__(self, operation: Operation[_T]) -> None:
        self.operation = operation
        self.context = contextvars.Context()
        self.done = False
        self.value: _T | None = None
        self.error: Exception | None = None


class InlineDriver:
    def __init__(self, start_time: float | None = None) -> None:
        self.clock = ManualClock() if start_time is None else ManualClock(start_time)
        self.timers = Timers(self.clock, virtual=True)
        self._ready: deque[Task[Any]] = deque()

    def spawner(self, is_async: bool) -> Spawn:
        return self._spawn

    def crowded(self) -> bool:
        return bool(self._ready)

    def is_async(self, function: Callable[..., Any]) -> bool:
        return False

    def stop(self) -> None:
        self._ready.clear()

    def start(self, operation: Operation[_T]) -> Task[_T]:
        """Queue an operation. The task holds its value or its exception, once it is done."""
        task = Task(self._flattened(operation))
        self._ready.append(task)
        return task

    def run_next(self) -> bool:
        """Run one task until it waits. False if none is ready at this time."""
        self.timers.run_due()
        if not self._ready:
            return False
        task = self._ready.popleft()
        if not task.done:
            task.context.run(self._advance, task)
        return True

    def move_to(self, at: float) -> None:
        move_quietly(self.clock, at)

    def _spawn(self, operation: Operation[None], lost: Callable[[], None], depth: Depth) -> Cancel:
        task = Task(self._flattened(operation, in_background=True))
        self._ready.append(task)
        return lambda: self._cancel(task)

    def _cancel(self, task: Task[Any]) -> None:
        task.done = True

    def _call(self, call: CallUserCode) -> Operation[Any]:
        yield from ()
        return call.function(*call.args)

    def _advance(self, task: Task[Any]) -> None:
        try:
            waiter = next(task.operation)
        except StopIteration as end:
            task.done, task.value = True, end.value
        except Exception as error:
            task.done, task.error = True, error
        else:
            assert isinstance(waiter, Waiter)
            waiter.on_wake = lambda: self._ready.append(task)
            if waiter.woken:
                self._ready.append(task)

    def _flattened(self, operation: Operation[_T], *, in_background: bool = False) -> Operation[_T]:
        """The same operation with calls and commits done on the spot, leaving only waits."""
        perform = partial(self._perform, in_background=in_background)
        return cast(Operation[_T], run_steps(operation, perform, to_throw=_only_an_exception))

    def _perform(self, request: Request, *, in_background: bool) -> Operation[Any]:
        if isinstance(request, Commit):
            return request.journal.commit(request.n)
        if isinstance(request, RunInThread):
            return request.work()
        if isinstance(request, Waiter):
            return (yield request)
        try:
            value = yield from self._call(request)
            if inspect.isgenerator(value):
                value = yield from self._flattened(cast(Operation[Any], value))
        except Exception as error:
            if in_background and not isinstance(error, CallFailed):
                raise CallFailed(error) from None
            raise
        return value


def _only_an_exception(error: BaseException) -> Exception:
    """Anything else, such as Ctrl-C, is for the caller, whose thread this is."""
    if not isinstance(error, Exception):
        raise error
    return error
