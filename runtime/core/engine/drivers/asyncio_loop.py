"""Runs operations on an asyncio loop, which it never blocks."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from callboard.actors.errors import RuntimeStopped
from callboard.core.base.validation import is_async_function

from ..effects import (
    CallUserCode,
    Cancel,
    Commit,
    Depth,
    Operation,
    Owned,
    Request,
    RunInThread,
    Spawn,
    Waiter,
    unawaited,
)
from ..thread_pool import Pool
from ..timers import Timers
from . import threads
from .stepping import run_steps
from .task_chain import TaskChain

_T = TypeVar("_T")
# Most operations have nothing to wait for, so without this a busy task would starve the loop.
_OPERATIONS_PER_YIELD = 32


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    if running_loop() is loop:
        callback()
    else:
        with suppress(RuntimeError):  # a closed loop has nobody left to tell
            loop.call_soon_threadsafe(callback)


class _Wakeups:
    """Futures that are resolved in one callback, since each call into a loop is a system call."""

    def __init__(self, future: asyncio.Future[None]) -> None:
        self.futures = [future]
        self.is_closed = False

    def resolve(self) -> None:
        self.is_closed = True
        for future in self.futures:
            if not future.done():
                future.set_result(None)


# Each is kept alive by the loop that has yet to call it.
_wakeups: WeakValueDictionary[asyncio.AbstractEventLoop, _Wakeups] = WeakValueDictionary()


def _resolve_soon(future: asyncio.Future[None]) -> None:
    loop = future.get_loop()
    if running_loop() is loop:
        return None if future.done() else future.set_result(None)
    if wakeups := _wakeups.get(loop):
        wakeups.futures.append(future)  # before the test, so that no lock is needed
        if not wakeups.is_closed:
            return None
    _wakeups[loop] = wakeups = _Wakeups(future)
    return call_on(loop, wakeups.resolve)


async def _woken(waiter: Waiter) -> None:
    future = asyncio.get_running_loop().create_future()
    waiter.on_wake = partial(_resolve_soon, future)
    if not waiter.woken:
        await future


def _capture(work: Callable[[], _T], outcome: Future[_T]) -> None:
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


async def _run_in_thread(work: Callable[[], _T]) -> _T:
    outcome: Future[_T] = Future()
    outcome.set_running_or_notify_cancel()
    run = partial(_capture, work, outcome)
    try:
        threading.Thread(target=run, name="callboard-files", daemon=False).start()
    except RuntimeError:  # out of threads: holding up the loop is better than never closing
        return work()
    return await asyncio.wrap_future(outcome)


async def wait_for(request: Request) -> Any:
    if isinstance(request, Commit):
        # Not at once, so that the other tasks that are ready share the commit.
        waiter = Waiter()
        asyncio.get_running_loop().call_soon(request.journal.commit_soon, request.n, waiter)
        return await _woken(waiter)
    if isinstance(request, RunInThread):
        return await _run_in_thread(request.work)
    assert isinstance(request, Waiter)
    return await _woken(request)


class LoopDriver:
    def __init__(self, workers: int, timers: Timers) -> None:
        self._pool = Pool(workers, timers)
        self._tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly
        self._in_pool: set[Waiter] = set()
        self._operations = 0
        self.crowded = self._pool.crowded
        self.is_async = is_async_function

    def stop(self) -> None:
        self._pool.stop()
        for waiter in list(self._in_pool):
            waiter.wake()

    def spawner(self, is_async: bool) -> Spawn:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        if is_async:
            return partial(self._spawn_task, loop, context)
        return lambda operation, lost, depth: self._submit(
            loop, context, partial(threads.drive_in_background, operation, lost), depth
        )

    def _submit(
        self,
        loop: asyncio.AbstractEventLoop,
        context: contextvars.Context,
        run: Callable[[], None],
        depth: Depth = unawaited,
    ) -> Cancel:
        context, bridge = context.copy(), threads.LoopBridge(loop)
        context.run(threads.bridge.set, bridge)
        free_slot = self._pool.submit(partial(context.run, run), depth)

        def cancel() -> None:
            free_slot()
            bridge.cancel()

        return cancel

    def _spawn_task(
        self,
        loop: asyncio.AbstractEventLoop,
        context: contextvars.Context,
        operation: Operation[None],
        lost: Callable[[], None],
        depth: Depth,
    ) -> Cancel:
        if loop.is_closed():
            return self._pool.submit(lost)  # later: this is the middle of a command
        chain = TaskChain(operation, lost, context.copy(), wait_for, self._tasks)
        # An eager task factory would run the handler inside the command that woke it.
        is_eager = loop.get_task_factory() is not None
        call_on(loop, partial(loop.call_soon, chain.start) if is_eager else chain.start)
        return lambda: call_on(loop, chain.cancel)

    async def drive(self, operation: Operation[_T]) -> _T:
        self._operations += 1
        its_turn_to_yield = not self._operations % _OPERATIONS_PER_YIELD
        result = await run_steps(operation, self._perform, to_throw=as_failure)
        # Only afterwards, so that sends started in order stay in order.
        if its_turn_to_yield and not isinstance(result, Owned):
            await asyncio.sleep(0)
        return result

    async def _perform(self, request: Request) -> Any:
        if not isinstance(request, CallUserCode):
            return await wait_for(request)
        if request.is_async:
            return await request.function(*request.args)
        return await self._call_in_pool(request)

    async def _call_in_pool(self, call: CallUserCode) -> Any:
        done = Waiter()
        outcome: Future[Any] = Future()

        def run() -> None:
            _capture(partial(threads.call, call), outcome)
            done.wake()

        self._in_pool.add(done)
        cancel = self._submit(asyncio.get_running_loop(), contextvars.copy_context(), run)
        try:
            if not self._pool.stopped:
                await _woken(done)
        finally:
            self._in_pool.discard(done)
            cancel()
        if not outcome.done():
            raise RuntimeStopped("the runtime closed before the function had returned")
        return outcome.result()


def as_failure(error: BaseException) -> BaseException:
    """User code that awaited something cancelled has failed; it has not been cancelled itself."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        if task and not task.cancelling():
            return RuntimeError("something that it awaited was cancelled")
    return error
