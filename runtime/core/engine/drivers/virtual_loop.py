"""An asyncio loop on the virtual clock. It runs on a lockstep thread, and waits by giving way."""

import asyncio
import selectors
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import Context
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

from callboard.actors.errors import RuntimeStopped

from ..effects import Waiter
from ..timers import Timers
from . import lockstep

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")
_Events = list[tuple[selectors.SelectorKey, int]]
_QUIET_SOCKET_SECONDS = 2.0  # after this long, the clock moves on without it
_POLL_SECONDS = 0.05
_MOST_ROUNDS_TO_END = 10_000  # for tasks to clean up, once they are cancelled


class _Selector(selectors.DefaultSelector):
    wait: Callable[[float | None], _Events]

    def select(self, timeout: float | None = None) -> _Events:
        return self.wait(timeout)

    def select_in_real_time(self, seconds: float) -> _Events:
        return super().select(seconds)


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, timers: Timers, start_thread: Callable[[Callable[[], Any]], Future[Any]]):
        self._timers = timers
        self._start_thread = start_thread
        self._origin = timers.clock()
        self._least_time = 0.0  # the clock's large readings can round to just before a timer
        self._idle = Waiter()
        self._rounds_left: int | None = None  # set once it is ending
        self._anyio_threads: Any = None
        self._sockets = _Selector()
        self._sockets.wait = self._select
        super().__init__(self._sockets)
        self._quiet = set(self._sockets.get_map().values())
        self._ended = self.create_future()

    def serve(self) -> None:
        """Run until `end`, then cancel what is left and close."""
        with asyncio.Runner(loop_factory=lambda: self) as runner:
            runner.run(asyncio.wait([self._ended]))

    def end(self) -> None:
        self._rounds_left = _MOST_ROUNDS_TO_END
        if not self.is_closed():
            self.call_soon_threadsafe(self._ended.set_result, None)

    def time(self) -> float:
        return max(self._timers.clock() - self._origin, self._least_time)

    def call_soon_threadsafe(
        self, callback: Callable[[*_Args], object], *args: *_Args, context: Context | None = None
    ) -> asyncio.Handle:
        handle = super().call_soon_threadsafe(callback, *args, context=context)
        self._idle.wake()
        return handle

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*_Args], _T], *args: *_Args
    ) -> asyncio.Future[_T]:
        """Whatever the executor, since a real one's work would race with the clock."""
        return asyncio.wrap_future(self._start_thread(partial(func, *args)), loop=self)

    def _select(self, timeout: float | None) -> _Events:
        self._idle = Waiter()
        events = self._sockets.select_in_real_time(0)
        if self._rounds_left is not None:
            self._rounds_left -= 1
            if self._rounds_left < 0:
                raise RuntimeStopped("the run has ended")
            if not events:
                self._least_time = self.time() + (timeout or 0)
        elif not (events or timeout == 0 or self._wait_for_real_work()):
            self._wait_on_clock(timeout)
        return events

    def _wait_on_clock(self, timeout: float | None) -> None:
        until, deadline = self.time() + (timeout or 0), self._timers.after(timeout)
        cancel = self._timers.call(deadline, self._idle.wake)
        lockstep.wait(self._idle)
        cancel()
        if self._timers.passed(deadline):
            self._least_time = until

    def _wait_for_real_work(self) -> bool:
        """Hold the clock for sockets, and for the anyio threads that run frameworks' tools."""
        if self._anyio_threads is None and "anyio" in sys.modules:
            self.create_task(self._find_anyio_threads())
            return True
        if self._anyio_threads and self._anyio_threads.borrowed_tokens:
            self._sockets.select_in_real_time(_POLL_SECONDS)
            return True
        sockets = set(self._sockets.get_map().values())
        if sockets <= self._quiet:
            return False
        if not self._sockets.select_in_real_time(_QUIET_SOCKET_SECONDS):
            self._quiet = sockets
        return True

    async def _find_anyio_threads(self) -> None:
        from anyio.to_thread import current_default_thread_limiter

        self._anyio_threads = current_default_thread_limiter()
