"""Drives steps on a thread: the caller's own, or one from the pool."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from callboard.actors.errors import BadArgument

from .arguments import is_async_function
from .pool import Pool, place_given_up
from .steps import Aside, Call, Commit, Request, Spawn, Steps

_T = TypeVar("_T")
_NEEDS_ASYNC = "Runtime cannot await anything: use AsyncRuntime, or a plain def"


class LoopBridge:
    """Lets a pool thread of an `AsyncRuntime` wait for a coroutine, which runs on the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._future: Future[Any] | None = None

    def wait_for(self, awaitable: Awaitable[_T]) -> _T:
        async def awaited() -> _T:
            return await awaitable

        self._future = future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        with place_given_up():
            return future.result()

    def cancel(self) -> None:
        if self._future:
            self._future.cancel()


bridge: contextvars.ContextVar[LoopBridge | None] = contextvars.ContextVar("bridge", default=None)


def call(request: Call) -> Any:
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


def drive(steps: Steps[_T]) -> _T:
    resume: Callable[[Any], Request] = steps.send
    value: Any = None
    while True:
        try:
            request = resume(value)
        except StopIteration as end:
            result: _T = end.value
            return result
        try:
            resume, value = steps.send, _perform(request)
        except BaseException as error:
            resume, value = steps.throw, error


def _perform(request: Request) -> Any:
    if isinstance(request, Call):
        return call(request)
    if isinstance(request, Commit):
        return request.journal.commit(request.n)
    if isinstance(request, Aside):
        return request.work()
    woken = threading.Event()
    request.on_wake = woken.set
    if not request.woken:
        with place_given_up():
            woken.wait()
    return None


class ThreadDriver:
    def __init__(self, workers: int) -> None:
        self._pool = Pool(workers)
        self.crowded = self._pool.crowded
        self.stop = self._pool.stop

    def spawner(self, is_async: bool) -> Spawn:
        context = contextvars.copy_context()
        return lambda steps, lost: self._pool.submit(lambda: context.copy().run(drive, steps))

    def is_async(self, function: Callable[..., Any]) -> bool:
        if is_async_function(function):
            raise BadArgument(f"{function!r} is an async def, and {_NEEDS_ASYNC}")
        return False
