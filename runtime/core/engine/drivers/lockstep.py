"""Threads that take turns with a scheduler, so that blocking code runs in a fixed order."""

import contextvars
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from callboard.actors.errors import BadArgument, RuntimeStopped

from ..effects import Waiter

_here = threading.local()


class LockstepThread:
    """It runs only inside `resume`, until it ends or calls `wait`."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.outcome: Future[Any] = Future()
        self.waiter = Waiter()  # what it last waited for
        self.stopped = False  # it is never to wait again
        self._its_turn, self._turn_over = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._run, work),
            name="callboard-virtual",
            daemon=True,
        )
        self._thread.start()

    def resume(self, seconds: float | None) -> bool:
        """False if it is still running after that many real seconds."""
        self._its_turn.release()
        if not self._turn_over.acquire(timeout=seconds):
            return False
        if self.outcome.done():
            self._thread.join()
        return True

    def suspend(self, waiter: Waiter) -> None:
        """On the thread itself: returns at the next `resume`."""
        self.waiter = waiter
        self._turn_over.release()
        self._its_turn.acquire()

    def stack(self) -> traceback.StackSummary:
        frame = sys._current_frames().get(self._thread.ident or 0)
        return traceback.extract_stack(frame) if frame else traceback.StackSummary()

    def _run(self, work: Callable[[], Any]) -> None:
        _here.thread = self
        self._its_turn.acquire()
        try:
            self.outcome.set_result(work())
        except BaseException as error:
            self.outcome.set_exception(error)
        self._turn_over.release()


def is_in_lockstep() -> bool:
    return hasattr(_here, "thread")


def wait(waiter: Waiter) -> None:
    """Give the turn back to the scheduler until `waiter` is woken."""
    thread: LockstepThread | None = getattr(_here, "thread", None)
    if thread is None:
        raise BadArgument(
            "on a virtual clock, a thread that a handler started cannot wait for the board: "
            "use ask_all, or an async handler with asyncio.gather or asyncio.to_thread"
        )
    if not thread.stopped:
        thread.suspend(waiter)
    if thread.stopped:
        raise RuntimeStopped("the run has ended")
