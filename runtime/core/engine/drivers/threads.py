"""Runs operations on a thread: the caller's own, or one from the pool."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from callboard.actors.errors import BadArgument
from callboard.core.base.validation import is_async_function

from ..effects import (
    WAS_CANCELLED,
    CallFailed,
    CallUserCode,
    Commit,
    Operation,
    Request,
    RunInThread,
    Spawn,
)
from ..thread_pool import Pool, place_given_up
from ..timers import Timers
from .stepping import run_steps

_T = TypeVar("_T")
_NEEDS_ASYNC = "Runtime cannot await anything: use AsyncRuntime, or a plain def"


class _LoopEnded(RuntimeError):
    """A coroutine could not finish, because its event loop shut down."""


class LoopBridge:
    """Lets a pool thread of an `AsyncRuntime` wait for a coroutine, which runs on the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._future: Future[Any] | None = None

    def wait_for(self, awaitable: Awaitable[_T]) -> _T:
        async def awaited() -> _T:
            # In a task of its own, so that this one is cancelled only by callboard or a shutdown.
            try:
                return await asyncio.ensure_future(awaitable)
            except asyncio.CancelledError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise RuntimeError(WAS_CANCELLED) from error

        if self._loop.is_closed():
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise _LoopEnded("its event loop is closed")
        self._future = future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        try:
            return self._result_of(future)
        except CancelledError:
            if future.cancelled():
                raise _LoopEnded("its event loop is shutting down") from None
            raise

    def _result_of(self, future: Future[_T]) -> _T:
        with place_given_up():
            return future.result()

    def cancel(self) -> None:
        if self._future:
            self._future.cancel()


bridge: contextvars.ContextVar[LoopBridge | None] = contextvars.ContextVar("bridge", default=None)


def call(request: CallUserCode) -> Any:
    try:
        value = request.function(*request.args)
    except asyncio.CancelledError as error:  # a thread cannot be cancelled, so this is a failure
        raise RuntimeError("something that it waited for raised CancelledError") from error
    if not inspect.isawaitable(value):
        return value
    if to_loop := bridge.get():
        return to_loop.wait_for(value)
    if inspect.iscoroutine(value):
        value.close()
    raise BadArgument(f"the function returned a coroutine, and {_NEEDS_ASYNC}")


def drive_in_background(operation: Operation[None], lost: Callable[[], None]) -> None:
    try:
        drive(operation, _perform_in_background)
    except _LoopEnded:
        lost()


def _perform_in_background(request: Request) -> Any:
    if not isinstance(request, CallUserCode):
        return _perform(request)
    try:
        return contextvars.copy_context().run(call, request)
    except _LoopEnded:
        raise
    except BaseException as error:  # Ctrl-C never comes to a pool's thread
        raise CallFailed(error) from None


def _perform(request: Request) -> Any:
    if isinstance(request, CallUserCode):
        return call(request)
    if isinstance(request, Commit):
        return request.journal.commit(request.n)
    if isinstance(request, RunInThread):
        return request.work()
    woken = threading.Event()
    request.on_wake = woken.set
    if not request.woken:
        with place_given_up():
            woken.wait()
    return None


def drive(operation: Operation[_T], perform: Callable[[Request], Any] = _perform) -> _T:
    try:
        next(run_steps(operation, perform, suspends=False))
    except StopIteration as end:
        result: _T = end.value
    return result


class ThreadDriver:
    def __init__(self, workers: int, timers: Timers) -> None:
        self._pool = Pool(workers, timers)
        self.crowded = self._pool.crowded
        self.stop = self._pool.stop

    def spawner(self, is_async: bool) -> Spawn:
        context = contextvars.copy_context()
        return lambda operation, lost, depth: self._pool.submit(
            lambda: context.copy().run(drive_in_background, operation, lost), depth
        )

    def is_async(self, function: Callable[..., Any]) -> bool:
        if is_async_function(function):
            raise BadArgument(f"{function!r} is an async def, and {_NEEDS_ASYNC}")
        return False
