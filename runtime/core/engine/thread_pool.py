"""A bounded pool of daemon threads, in which a job that only waits gives up its place.

`ThreadPoolExecutor` can do neither: a hung job keeps the process alive, and a full pool of handlers
that wait for each other's answers never moves again.

A job that waits still keeps its thread, and the system allows only so many. So the pool starts some
threads ahead of need. Once it can start no more, it keeps those for the jobs that others wait for.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from attrs import define

from callboard.core.base.logger import logger

from .effects import Cancel, Depth, unawaited
from .forks import disown_in_children
from .own_threads import start_without_context
from .timers import Deadline, Timers

_IDLE_SECONDS = 10.0
_RETRY_SECONDS = 0.1
_MOST_RESERVED = 16
_here = threading.local()


@define(eq=False)
class _Work:
    pool: "Pool"
    run: Callable[[], object]
    depth: Depth
    cancelled: bool = False

    def cancel(self) -> None:
        self.cancelled = True
        self.pool.vacate(self)


class Pool:
    def __init__(self, size: int, timers: Timers) -> None:
        self._size = size
        self._timers = timers
        self._changed = threading.Condition(threading.Lock())
        self._queue: deque[_Work] = deque()
        self._running: set[_Work] = set()  # those that hold a place
        self._busy = 0  # threads with a job, running or waiting
        self._spare = 0  # threads without one
        self._refused = False  # the system has refused a thread, and is asked again shortly
        self._warned = False
        self.stopped = False
        disown_in_children(self)

    def submit(self, run: Callable[[], object], depth: Depth = unawaited) -> Cancel:
        """Cancelling cannot stop a thread. It frees the job's place, so a hung one costs none."""
        job = _Work(self, run, depth)
        with self._changed:
            self._queue.append(job)
            self._staff()
        return job.cancel

    def crowded(self) -> bool:
        return bool(self._queue) and (self._refused or len(self._running) >= self._size)

    def stop(self) -> None:
        with self._changed:
            self.stopped = True
            self._queue.clear()
            self._changed.notify_all()

    def disown(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self.stop()

    def vacate(self, job: _Work) -> None:
        with self._changed:
            self._running.discard(job)
            self._staff()

    def reoccupy(self, job: _Work) -> None:
        with self._changed:
            if not job.cancelled:
                self._running.add(job)

    def _staff(self) -> None:
        startable = min(len(self._queue), self._size - len(self._running))
        if startable <= 0 or self.stopped:
            return
        wanted = startable + _reserve(self._busy + startable - 1)
        while self._spare < wanted and not self._refused:
            try:
                start_without_context(self._work, "callboard-worker")
                self._spare += 1
            except RuntimeError:
                self._refused = True
                self._timers.call(Deadline(real=time.monotonic() + _RETRY_SECONDS), self._retry)
        self._changed.notify()

    def _retry(self) -> None:
        with self._changed:
            self._refused = False
            self._staff()
            warn, self._warned = self._refused and not self._warned, self._refused
            threads, waiting = self._busy + self._spare, len(self._queue)
        if warn:
            logger.warning(
                "out_of_threads",
                threads=threads,
                waiting=waiting,
                advice="raise the system's limit on threads, or use async handlers",
            )

    def _next(self) -> _Work | None:
        """The job that a spare thread may take now."""
        if not self._queue or len(self._running) >= self._size:
            return None
        reserve = _reserve(self._busy)
        if self._spare <= reserve and not self._refused:
            self._staff()
        if self._spare > reserve:
            return self._queue[0]
        # Each link in a chain of asks leaves half of the reserve for the links after it.
        job = max(self._queue, key=lambda job: job.depth())
        depth = job.depth()
        return job if self._spare > reserve >> depth or (depth and not self._running) else None

    def _take(self) -> _Work | None:
        """Wait for a job. `None` ends the thread."""
        idle = False
        while not self.stopped:
            if job := self._next():
                self._queue.remove(job)
                return job
            if idle and not self._queue:
                break
            idle = not self._changed.wait(_IDLE_SECONDS)
        return None

    def _work(self) -> None:
        while True:
            with self._changed:
                job = _here.job = self._take()
                self._spare -= 1
                if job is None:
                    return
                self._busy += 1
                if not job.cancelled:
                    self._running.add(job)
                self._staff()
            try:
                if not job.cancelled:
                    job.run()
            except BaseException:
                with self._changed:
                    self._busy -= 1
                self.vacate(job)
                raise
            with self._changed:
                self._running.discard(job)
                self._busy -= 1
                self._spare += 1
            del job, _here.job


def _reserve(busy: int) -> int:
    return min(_MOST_RESERVED, (busy + 1) // 2)


def own_place() -> Cancel | None:
    """On a pool's thread, a function that frees its job's place for good, from any thread."""
    job: _Work | None = getattr(_here, "job", None)
    return job.cancel if job else None


@contextmanager
def place_given_up() -> Iterator[None]:
    """Around a wait. The job goes on at once afterwards, and new jobs wait until there is room."""
    job: _Work | None = getattr(_here, "job", None)
    if job is None:
        yield
        return
    job.pool.vacate(job)
    try:
        yield
    finally:
        job.pool.reoccupy(job)
