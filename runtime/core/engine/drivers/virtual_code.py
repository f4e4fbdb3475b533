"""Runs real user code in virtual time: one piece at a time, and always in the same order.

A plain function gets a lockstep thread, and `async` ones share a loop on another. A generator
function is a script, which runs on the caller's thread.
"""

import asyncio
import contextvars
import inspect
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar, cast

from callboard.core.base.validation import is_async_function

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
from . import asyncio_loop, lockstep, threads
from .lockstep import LockstepThread
from .stepping import run_steps
from .task_chain import TaskChain
from .virtual_loop import VirtualLoop
from .virtual_time import InlineDriver, Task

_T = TypeVar("_T")


class Blocked(Exception):
    """User code neither returned nor waited for the board, so nothing else can run."""

    def __init__(self, stack: traceback.StackSummary) -> None:
        self.stack = stack


class _Bridge(threads.LoopBridge):
    def __init__(self, loop: Callable[[], VirtualLoop]) -> None:
        self._get_loop = loop
        self._future = None

    def wait_for(self, awaitable: Awaitable[_T]) -> _T:
        self._loop = self._get_loop()
        return super().wait_for(awaitable)

    def _result_of(self, future: Future[_T]) -> _T:
        done = Waiter()
        future.add_done_callback(lambda _: done.wake())
        lockstep.wait(done)
        return future.result()


class VirtualDriver(InlineDriver):
    def __init__(self, real_timeout: float | None, start_time: float | None = None) -> None:
        """User code may run for `real_timeout` real seconds between its waits."""
        super().__init__(start_time)
        self._real_timeout = real_timeout
        self._threads: dict[LockstepThread, Task[Any] | None] = {}  # with the task that runs each
        self._loop: VirtualLoop | None = None
        self._loop_thread: LockstepThread | None = None
        self._loop_tasks: set[asyncio.Task[None]] = set()
        self._running: Task[Any] | None = None
        self._blocked: Blocked | None = None

    def is_async(self, function: Callable[..., Any]) -> bool:
        return not inspect.isgeneratorfunction(function) and is_async_function(function)

    def spawner(self, is_async: bool) -> Spawn:
        return self._spawn_on_loop if is_async else self._spawn

    def run_next(self) -> bool:
        """Raises `Blocked`, after which the run can only be closed."""
        ran = super().run_next()
        blocked, self._blocked = self._blocked, None
        if blocked:
            raise blocked
        return ran

    def close(self) -> None:
        """Let the user code that is waiting unwind. Call it once the engine has stopped."""
        if self._loop:
            self._loop.end()
        while self._threads:
            thread = next(iter(self._threads))
            del self._threads[thread]
            thread.stopped = thread is not self._loop_thread
            thread.resume(self._real_timeout)

    def drive_here(self, operation: Operation[_T]) -> Any:
        """For a plain function's session. On the loop, what it gives is to be awaited."""
        if self._loop and asyncio_loop.running_loop() is self._loop:
            return self.drive(operation)
        return threads.drive(operation, self._perform_on_thread)

    async def drive(self, operation: Operation[_T]) -> _T:
        return await run_steps(operation, self._perform_on_loop, to_throw=asyncio_loop.as_failure)

    def _perform_on_thread(self, request: Request) -> Any:
        if isinstance(request, CallUserCode):
            value = threads.call(request)
            return (
                self.drive_here(cast(Operation[Any], value))
                if inspect.isgenerator(value)
                else value
            )
        if isinstance(request, Commit):
            return request.journal.commit(request.n)
        if isinstance(request, RunInThread):
            return request.work()
        return lockstep.wait(request)

    async def _perform_on_loop(self, request: Request) -> Any:
        if isinstance(request, Waiter):
            return await asyncio_loop.wait_for(request)
        if not isinstance(request, CallUserCode):
            return self._perform_on_thread(request)
        if request.is_async:
            return await request.function(*request.args)
        return await asyncio.to_thread(self._perform_on_thread, request)

    def _advance(self, task: Task[Any]) -> None:
        self._running = task
        super()._advance(task)

    def _cancel(self, task: Task[Any]) -> None:
        if task not in self._threads.values():  # a thread runs on, as it would on a real board
            super()._cancel(task)

    def _call(self, call: CallUserCode) -> Operation[Any]:
        if inspect.isgeneratorfunction(call.function):
            return call.function(*call.args)
        thread = self._new_thread(partial(threads.call, call))
        yield from self._run_thread(thread)
        if (error := thread.outcome.exception()) and not isinstance(error, Exception):
            raise CallFailed(error)  # such as `SystemExit`, which must not end the caller
        return thread.outcome.result()

    def _new_thread(self, work: Callable[[], Any]) -> LockstepThread:
        context = contextvars.copy_context()
        context.run(threads.bridge.set, _Bridge(self._started_loop))
        thread = context.run(LockstepThread, work)
        self._threads[thread] = None
        return thread

    def _run_thread(self, thread: LockstepThread) -> Operation[None]:
        self._threads[thread] = self._running
        while thread.resume(self._real_timeout):
            if thread.outcome.done():
                del self._threads[thread]
                return
            yield thread.waiter
        self._blocked, thread.stopped = Blocked(thread.stack()), True
        del self._threads[thread]
        yield Waiter()

    def _start_thread(self, work: Callable[[], Any]) -> Future[Any]:
        thread = self._new_thread(work)
        thread.outcome.set_running_or_notify_cancel()
        self.start(self._run_thread(thread))
        return thread.outcome

    def _started_loop(self) -> VirtualLoop:
        if self._loop is None:
            self._loop = VirtualLoop(self.timers, self._start_thread)
            self._loop_thread = contextvars.Context().run(self._new_thread, self._loop.serve)
            self.start(self._run_thread(self._loop_thread))
        return self._loop

    def _spawn_on_loop(
        self, operation: Operation[None], lost: Callable[[], None], depth: Depth
    ) -> Cancel:
        loop, context = self._started_loop(), contextvars.Context()
        chain = TaskChain(operation, lost, context, self._perform_on_loop, self._loop_tasks)
        asyncio_loop.call_on(loop, chain.start)
        return lambda: asyncio_loop.call_on(loop, chain.cancel)
