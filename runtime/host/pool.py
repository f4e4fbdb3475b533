"""A bounded pool of daemon threads, in which a job that only waits gives up its place.

`ThreadPoolExecutor` can do neither: a hung job keeps the process alive, and a full pool of handlers
that wait for each other's answers never moves again.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from attrs import define

from .steps import Cancel

_IDLE_SECONDS = 10.0
_here = threading.local()


@define(eq=False)
class _Job:
    pool: "Pool"
    run: Callable[[], object]
    cancelled: bool = False


class Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._changed = threading.Condition(threading.Lock())
        self._queue: deque[_Job] = deque()
        self._running: set[_Job] = set()  # those that hold a place
        self._spare = 0  # threads without a job
        self.stopped = False

    def submit(self, run: Callable[[], object]) -> Cancel:
        """Cancelling cannot stop a thread. It frees the job's place, so a hung one costs none."""
        job = _Job(self, run)
        with self._changed:
            self._queue.append(job)
            self._staff()

        def cancel() -> None:
            job.cancelled = True
            self._vacate(job)

        return cancel

    def crowded(self) -> bool:
        return bool(self._queue) and len(self._running) >= self._size

    def stop(self) -> None:
        with self._changed:
            self.stopped = True
            self._queue.clear()
            self._changed.notify_all()

    def _vacate(self, job: _Job) -> None:
        with self._changed:
            self._running.discard(job)
            self._staff()

    def _staff(self) -> None:
        startable = min(len(self._queue), self._size - len(self._running))
        if startable > self._spare:
            threading.Thread(target=self._work, name="callboard-worker", daemon=True).start()
            self._spare += 1
        if startable > 0:
            self._changed.notify()

    def _has_work(self) -> bool:
        return self.stopped or (bool(self._queue) and len(self._running) < self._size)

    def _work(self) -> None:
        while True:
            with self._changed:
                found = self._changed.wait_for(self._has_work, _IDLE_SECONDS)
                self._spare -= 1
                if self.stopped or not found:
                    return
                job = _here.job = self._queue.popleft()
                if not job.cancelled:
                    self._running.add(job)
            try:
                if not job.cancelled:
                    job.run()
            except BaseException:
                self._vacate(job)
                raise
            with self._changed:
                self._running.discard(job)
                self._spare += 1
            del job, _here.job


@contextmanager
def place_given_up() -> Iterator[None]:
    """Around a wait. The job goes on at once afterwards, and new jobs wait until there is room."""
    job: _Job | None = getattr(_here, "job", None)
    if job is None:
        yield
        return
    job.pool._vacate(job)
    try:
        yield
    finally:
        with job.pool._changed:
            if not job.cancelled:
                job.pool._running.add(job)
