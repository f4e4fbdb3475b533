"""Drives steps on an asyncio loop, which it never blocks."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from callboard.actors.errors import RuntimeStopped

from . import blocking
from .arguments import is_async_function
from .engine import Engine
from .pool import Pool
from .steps import Aside, Call, Cancel, Commit, Request, Spawn, Steps, Waiter

_T = TypeVar("_T")
# Most operations have nothing to wait for, so without these a busy task would starve the loop.
# Handlers get the longer stretch, so that they keep up with a sender.
_OPERATIONS_PER_YIELD = 32
_CALLS_PER_YIELD = 64


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    if running_loop() is loop:
        callback()
    else:
        with suppress(RuntimeError):  # a closed loop has nobody left to tell
            loop.call_soon_threadsafe(callback)


async def _woken(waiter: Waiter) -> None:
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def resolve() -> None:
        if not future.done():
            future.set_result(None)

    waiter.on_wake = lambda: _on(loop, resolve)
    if not waiter.woken:
        await future


async def _commit(request: Commit) -> None:
    request.journal.commit_soon(request.n, waiter := Waiter())
    await _woken(waiter)


async def committed(engine: Engine) -> None:
    """`Engine.committed`, for a coroutine of callboard's own."""
    for request in engine.committed():
        assert isinstance(request, Commit)
        await _commit(request)


class LoopDriver:
    def __init__(self, workers: int) -> None:
        self._pool = Pool(workers)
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
        return lambda steps, lost: self._submit(loop, context, partial(blocking.drive, steps))

    def _submit(
        self, loop: asyncio.AbstractEventLoop, context: contextvars.Context, run: Callable[[], None]
    ) -> Cancel:
        context, to_loop = context.copy(), blocking.LoopBridge(loop)
        context.run(blocking.bridge.set, to_loop)
        free_place = self._pool.submit(partial(context.run, run))

        def cancel() -> None:
            free_place()
            to_loop.cancel()

        return cancel

    def _spawn_task(
        self,
        loop: asyncio.AbstractEventLoop,
        context: contextvars.Context,
        steps: Steps[None],
        lost: Callable[[], None],
    ) -> Cancel:
        task: asyncio.Task[None] | None = None

        def start() -> None:
            nonlocal task
            task = loop.create_task(self._run(steps), context=context.copy())
            self._tasks.add(task)
            task.add_done_callback(ended)

        def ended(done: asyncio.Task[None]) -> None:
            self._tasks.discard(done)
            if done.cancelled():
                lost()

        def cancel() -> None:
            if task and task is not asyncio.current_task():
                task.cancel()

        if loop.is_closed():
            return self._pool.submit(lost)  # later: this is the middle of a command
        # An eager task factory would run the handler inside the command that woke it.
        _on(loop, start if loop.get_task_factory() is None else lambda: loop.call_soon(start))
        return lambda: _on(loop, cancel)

    async def drive(self, steps: Steps[_T]) -> _T:
        self._operations += 1
        its_turn_to_yield = not self._operations % _OPERATIONS_PER_YIELD
        result = await self._run(steps)
        if its_turn_to_yield:  # only afterwards, so that sends started in order stay in order
            await asyncio.sleep(0)
        return result

    async def _run(self, steps: Steps[_T]) -> _T:
        resume: Callable[[Any], Request] = steps.send
        value: Any = None
        calls = 0
        while True:
            try:
                request = resume(value)
            except StopIteration as end:
                result: _T = end.value
                return result
            resume, value = steps.send, None
            try:
                if isinstance(request, Call):
                    calls += 1
                    if not calls % _CALLS_PER_YIELD:
                        await asyncio.sleep(0)
                    if request.is_async:
                        value = await request.function(*request.args)
                    else:
                        value = await self._call_in_pool(request)
                elif isinstance(request, Commit):
                    await _commit(request)
                elif isinstance(request, Aside):
                    value = await asyncio.to_thread(request.work)
                else:
                    await _woken(request)
            except BaseException as error:
                resume, value = steps.throw, _as_failure(error)

    async def _call_in_pool(self, call: Call) -> Any:
        done = Waiter()
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(blocking.call(call))
            except BaseException as error:
                outcome.set_exception(error)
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


def _as_failure(error: BaseException) -> BaseException:
    """User code that awaited something cancelled has failed; it has not been cancelled itself."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        if task and not task.cancelling():
            return RuntimeError("something that it awaited was cancelled")
    return error
