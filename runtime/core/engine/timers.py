"""Deadlines and timers.

With a custom clock, a wait ends by that clock or by real time, whichever is first: a test can move
the clock past a long timeout, and a clock left still cannot hang a short one.
"""

import heapq
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import inf

from attrs import frozen

from callboard.actors.errors import CallboardError
from callboard.core.base.clock import ManualClock, watch
from callboard.core.base.logger import logger, where

from .board_clock import BoardClock
from .effects import Cancel
from .own_threads import start_own_thread

_POLL_SECONDS = 0.05  # for a custom clock, which cannot say when it moves
_LONGEST_SLEEP_SECONDS = 3600.0


@frozen
class Deadline:
    real: float = inf
    on_clock: float = inf

    def or_sooner(self, other: "Deadline") -> "Deadline":
        if other is NEVER:
            return self
        return Deadline(min(self.real, other.real), min(self.on_clock, other.on_clock))


NEVER = Deadline()


class Timers:
    """One thread serves every timer. `virtual` uses no thread."""

    def __init__(self, clock: Callable[[], float] | None, *, virtual: bool = False) -> None:
        self.clock = BoardClock(clock)
        self._custom = clock is not None
        self._polls = self._custom and not isinstance(clock, ManualClock)
        self.virtual = virtual
        self._changed = threading.Condition()  # reentrant, since a finalizer may call `stop`
        self._firing = threading.RLock()  # so that `advance` outlasts a callback under way
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._real: list[tuple[float, int]] = []
        self._on_clock: list[tuple[float, int]] = []
        self._serial = count()
        self._sleeps_until = -inf
        self._stopped = False
        if isinstance(clock, ManualClock):
            watch(clock, self)

    def start(self) -> None:
        """The thread is taken now, because a timeout must work when there is none left to take."""
        if not self.virtual:
            start_own_thread(self._serve, "callboard-timers")

    def after(self, seconds: float | None, start: float | None = None) -> Deadline:
        if seconds is None:
            return NEVER
        real = inf if self.virtual else time.monotonic() + seconds
        if not self._custom:
            return Deadline(real)
        return Deadline(real, (self.clock() if start is None else start) + seconds)

    def at_clock_time(self, at: float) -> Deadline:
        return Deadline(on_clock=at) if self._custom else self.after(at - self.clock())

    def seconds_until(self, deadline: Deadline) -> float:
        on_clock = deadline.on_clock - self.clock() if self._custom else inf
        return max(0.0, min(deadline.real - time.monotonic(), on_clock))

    def passed(self, deadline: Deadline) -> bool:
        return time.monotonic() >= deadline.real or (
            self._custom and self.clock() >= deadline.on_clock
        )

    def call(self, deadline: Deadline, callback: Callable[[], object]) -> Cancel:
        serial = next(self._serial)
        if deadline.real < inf or deadline.on_clock < inf:
            with self._changed:
                self._callbacks[serial] = callback
                self._push(self._real, deadline.real, serial)
                self._push(self._on_clock, deadline.on_clock, serial)
                if not self.virtual:
                    self._rouse(deadline.real)
        return lambda: self._callbacks.pop(serial, None)

    def next_on_clock(self) -> float:
        with self._changed:
            return self._first(self._on_clock)

    def run_due(self) -> None:
        with self._firing:
            while callback := self._pop_due():
                try:
                    callback()
                except CallboardError:
                    pass  # the runtime has stopped, and its callers are told so
                except Exception as error:
                    logger.error("timer_failed", **where(error))

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._callbacks.clear()
            self._changed.notify()

    def disown(self) -> None:
        self._changed, self._firing = threading.Condition(), threading.RLock()
        self.clock.lock = threading.RLock()
        self.stop()

    def _push(self, heap: list[tuple[float, int]], at: float, serial: int) -> None:
        if len(heap) > 2 * len(self._callbacks) + 64:  # most timers are cancelled long before
            heap[:] = sorted(item for item in heap if item[1] in self._callbacks)
        if at < inf:
            heapq.heappush(heap, (at, serial))

    def _first(self, heap: list[tuple[float, int]]) -> float:
        while heap and heap[0][1] not in self._callbacks:
            heapq.heappop(heap)
        return heap[0][0] if heap else inf

    def _pop_due(self) -> Callable[[], object] | None:
        times = [(self._real, time.monotonic())]
        with suppress(Exception):  # callers hear of a broken clock; real time must still run
            times.insert(0, (self._on_clock, float(self.clock())))
        with self._changed:
            for heap, now in times:
                while self._first(heap) <= now:
                    if callback := self._callbacks.pop(heapq.heappop(heap)[1], None):
                        return callback
        return None

    def _rouse(self, real: float) -> None:
        if self._custom or real < self._sleeps_until:
            self._sleeps_until = -inf
            self._changed.notify()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._sleeps_until = inf
            if self._callbacks:
                self.run_due()
            with self._changed:
                if self._sleeps_until == -inf:  # a timer was added meanwhile
                    continue
                if self._stopped:
                    return
                polls = self._polls and self._callbacks
                longest = _POLL_SECONDS if polls else _LONGEST_SLEEP_SECONDS
                now = time.monotonic()
                self._sleeps_until = min(self._first(self._real), now + longest)
                self._changed.wait(self._sleeps_until - now)
                if self._stopped:
                    return


class Countdown:
    """A timeout that can stand still."""

    __slots__ = ("_left", "_timers", "deadline")

    def __init__(self, timers: Timers, seconds: float | None) -> None:
        self._timers = timers
        self._left: float | None = None  # while it stands still
        self.deadline = timers.after(seconds)

    def stand_still(self, paused: bool) -> bool:
        """True if that changed the deadline."""
        if paused and self.deadline is not NEVER:
            self._left, self.deadline = self._timers.seconds_until(self.deadline), NEVER
        elif not paused and self._left is not None:
            self._left, self.deadline = None, self._timers.after(self._left)
        else:
            return False
        return True

    def is_over(self) -> bool:
        return self._timers.passed(self.deadline)
