"""Runs the frameworks' coroutines for a blocking handler, and blocking calls for them."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from threading import Lock, Thread
from typing import Any, TypeVar

from callboard.engine.drivers.asyncio_loop import wait_for
from callboard.engine.drivers.threads import LoopBridge, bridge
from callboard.engine.effects import CallUserCode, Operation

_T = TypeVar("_T")
_starting = Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for all turns, since a model's HTTP client is tied to the loop that first used it."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="callboard-adapters", daemon=True).start()
    return loop


def on_loop(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """On the loop of the handler's `AsyncRuntime`, or else on one in the background."""
    with _starting:
        to_loop = bridge.get() or LoopBridge(_loop())
    return to_loop.wait_for(coroutine)


async def on_thread(function: Callable[[], _T]) -> _T:
    """Each call has a thread of its own: a tool may wait for another agent's calls."""
    pool = ThreadPoolExecutor(1)
    future = asyncio.get_running_loop().run_in_executor(pool, copy_context().run, function)
    pool.shutdown(wait=False)
    future.add_done_callback(asyncio.Future.exception)  # or asyncio logs one that nobody awaits
    return await asyncio.shield(future)


async def in_task(operation: Operation[_T]) -> _T:
    """Run it in the caller's task, under either runtime. The code it calls must not block."""
    resume: Callable[[Any], Any] = operation.send
    value: Any = None
    while True:
        try:
            request = resume(value)
        except StopIteration as end:
            result: _T = end.value
            return result
        try:
            if isinstance(request, CallUserCode):
                value = request.function(*request.args)
                value = await value if request.is_async else value
            else:
                value = await wait_for(request)
            resume = operation.send
        except BaseException as error:
            resume, value = operation.throw, error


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
