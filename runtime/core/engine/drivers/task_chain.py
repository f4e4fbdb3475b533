"""Runs a session's `async` handler, or an `async` subscriber, in tasks on an event loop.

Whoever cancels a handler's task means to fail that one call, but a loop that shuts down cancels
every task. To tell the two apart, a call that suspends gets a successor: a second task that user
code never sees, and that takes over once the call has ended. Only a shutdown cancels both.

Calls that never suspend share a task, since one each would cost more than the delivery does.
"""

import asyncio
import contextvars
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from ..effects import WAS_CANCELLED, CallFailed, CallUserCode, Operation, Request

# Longer than a sender's stretch between yields, so that handlers keep up with it.
_CALLS_PER_YIELD = 64


class TaskChain:
    """Its methods are called on the loop."""

    def __init__(
        self,
        operation: Operation[None],
        lost: Callable[[], None],
        context: contextvars.Context,
        wait: Callable[[Request], Awaitable[Any]],
        alive: set[asyncio.Task[None]],
    ) -> None:
        """`wait` performs every request but a `CallUserCode`. `alive` holds the running tasks."""
        self._operation = operation
        self._lost = lost
        self._context = context
        self._wait = wait
        self._alive = alive
        self._request: Request | None = None
        self._task: asyncio.Task[None] | None = None  # the one in charge of the operation
        self._successor: tuple[asyncio.Task[None], asyncio.Future[None]] | None = None
        self._started = False
        self._cancelled = False

    def start(self) -> None:
        task = self._new_task(None)
        if not self._started:  # an eager task factory runs it at once
            self._task = task

    def cancel(self) -> None:
        if self._task and self._task is not asyncio.current_task():
            self._cancelled = True
            self._task.cancel()

    def _new_task(self, turn: asyncio.Future[None] | None) -> asyncio.Task[None]:
        task = asyncio.create_task(self._run(turn), context=self._context.copy())
        self._alive.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._alive.discard(task)
        if task is self._task:
            self._finish()
            self._lost()

    def _finish(self) -> None:
        self._task = None
        if self._successor:
            self._successor[0].cancel()

    def _make_successor(self) -> tuple[asyncio.Task[None], asyncio.Future[None]]:
        if not self._successor:
            turn = asyncio.get_running_loop().create_future()
            self._successor = self._new_task(turn), turn
        return self._successor

    def _is_ending(self) -> bool:
        return self._cancelled or bool(self._successor and self._successor[0].cancelling())

    async def _run(self, turn: asyncio.Future[None] | None) -> None:
        if turn:
            await turn
        task, operation, run = asyncio.current_task(), self._operation, self._context.run
        assert task
        self._task, self._started = task, True
        calls = 0
        try:
            request = self._request or run(next, operation)
            while True:
                resume: Callable[[Any], Request] = operation.send
                try:
                    if isinstance(request, CallUserCode):
                        calls += 1
                        value = await self._call(request, task)
                    else:
                        value = await self._wait(request)
                except BaseException as error:
                    resume, value = operation.throw, error
                request = run(resume, value)
                if calls and self._is_ending():
                    run(operation.throw, asyncio.CancelledError())
                # User code may have kept this task, so callboard's own waits happen in another.
                if calls and (
                    self._successor
                    or task.cancelling()
                    or calls == _CALLS_PER_YIELD
                    or not isinstance(request, CallUserCode)
                ):
                    self._request, (self._task, turn) = request, self._make_successor()
                    self._successor = None
                    turn.set_result(None)
                    return
        except StopIteration:
            self._finish()
            # Both lead back here, and a cycle would leave it all to the garbage collector.
            self._lost, self._successor = _nothing, None

    @types.coroutine
    def _call(self, call: CallUserCode, task: asyncio.Task[None]) -> Generator[Any, None, Any]:
        """Await the call in a context of its own, as a task would."""
        run, coroutine = self._context.copy().run, _awaited(call)
        resume: Callable[[Any], Any] = coroutine.send
        thrown: BaseException | None = None
        while True:
            try:
                awaited = run(resume, thrown)
            except StopIteration as end:
                return end.value
            except KeyboardInterrupt:  # on a loop's thread it may be a real Ctrl-C
                raise
            except BaseException as error:
                if asyncio.current_task(task.get_loop()) is not task:  # being garbage-collected
                    raise
                if self._is_ending():
                    raise asyncio.CancelledError from error
                raise CallFailed(_explained(error)) from None
            if not task.get_loop().is_closed():  # it may suspend again as it is garbage-collected
                self._make_successor()
            try:
                resume, thrown = coroutine.send, (yield awaited)
            except BaseException as error:
                resume, thrown = coroutine.throw, error


def _nothing() -> None:
    pass


async def _awaited(call: CallUserCode) -> Any:
    return await call.function(*call.args)


def _explained(error: BaseException) -> BaseException:
    if isinstance(error, asyncio.CancelledError):
        failure = RuntimeError(WAS_CANCELLED)
        return failure.with_traceback(error.__traceback__)
    return error
