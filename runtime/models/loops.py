"""Runs a turn's coroutines for a blocking handler, and blocking calls for those coroutines."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from functools import cache, partial
from threading import Lock
from typing import Any, TypeVar

from callboard.core.engine.drivers.asyncio_loop import wait_for
from callboard.core.engine.drivers.stepping import run_steps
from callboard.core.engine.drivers.threads import LoopBridge, bridge
from callboard.core.engine.effects import CallUserCode, Operation, Request
from callboard.core.engine.own_threads import start_without_context

_T = TypeVar("_T")
_starting = Lock()
_running_on: set[asyncio.Task[Any]] = set()  # a loop keeps only weak references to its tasks


@cache
def _loop(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    start_without_context(loop.run_forever, name)
    return loop


def _bridge_to(name: str) -> LoopBridge:
    with _starting:
        return LoopBridge(_loop(name))


def on_frameworks_loop(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """That of the handler's `AsyncRuntime`, or else one for all turns.

    A model's HTTP client is tied to the loop that first used it.
    """
    return (bridge.get() or _bridge_to("callboard-adapters")).wait_for(coroutine)


def on_programs_loop(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """One that runs no user code, which could block it and so keep a program from being stopped."""
    return _bridge_to("callboard-agents").wait_for(coroutine)


async def on_thread(function: Callable[[], _T]) -> _T:
    """Each call has a thread of its own: a tool may wait for another agent's calls."""
    pool, context = ThreadPoolExecutor(1), copy_context()
    # A bridge of its own, since a timeout cancels whatever the handler's last waited for.
    context.run(bridge.set, copy(bridge.get()))
    future = asyncio.get_running_loop().run_in_executor(pool, context.run, function)
    pool.shutdown(wait=False)
    future.add_done_callback(asyncio.Future.exception)  # or asyncio logs one that nobody awaits
    return await asyncio.shield(future)


async def off_the_loop(function: Callable[..., _T], *args: Any) -> _T:
    """Call it on a thread. A cancel waits for it to return, so nothing goes on unseen."""
    running = asyncio.ensure_future(on_thread(partial(function, *args)))
    try:
        return await asyncio.shield(running)
    finally:
        while not running.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        running.exception()  # or asyncio logs one that nobody awaits


async def to_its_end(work: Coroutine[Any, Any, _T]) -> _T:
    """It goes on even if its caller is cancelled."""

    def forget(task: asyncio.Task[_T]) -> None:
        _running_on.discard(task)
        if not task.cancelled():
            task.exception()  # or asyncio logs one that nobody awaits

    _running_on.add(task := asyncio.create_task(work))
    task.add_done_callback(forget)
    return await asyncio.shield(task)


async def in_task(operation: Operation[_T]) -> _T:
    """Run it in the caller's task, under either runtime. The code it calls must not block."""
    return await run_steps(operation, _perform_in_task)


async def _perform_in_task(request: Request) -> Any:
    if not isinstance(request, CallUserCode):
        return await wait_for(request)
    value = request.function(*request.args)
    return await value if request.is_async else value


async def cancelled_by(interruption: Operation[None], work: Coroutine[Any, Any, _T]) -> _T | None:
    """The result of `work`, or `None` if `interruption` ends first."""
    working, watching = asyncio.create_task(work), asyncio.create_task(in_task(interruption))
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        return watching.result()
    finally:
        working.cancel()
        watching.cancel()
        await asyncio.gather(working, watching, return_exceptions=True)
