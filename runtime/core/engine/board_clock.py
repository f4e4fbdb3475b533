"""The board's time, which never goes back: the clock's reading plus an offset.

When the clock steps back, as after a reading far in the future, the offset grows by the step. So
whatever the board has timed goes on at the clock's pace, and does not wait for it to catch up.
"""

import threading
import time
from collections.abc import Callable
from math import inf

from callboard.actors.errors import BadArgument

_NUMBER = (float, int)
_SMALL_STEP_SECONDS = 5.0  # as time servers make: the board stands still for that long
# Where real time is no guide, a leap forward that is shorter than this is time passing.
_LEAST_UNMEASURED_LEAP_SECONDS = 86_400.0


class BoardClock:
    def __init__(self, clock: Callable[[], float] | None) -> None:
        self.lock = threading.RLock()
        self.offset = 0.0
        self._read = clock or time.time
        self._follows_real_time = clock is None
        self._now = -inf
        self._read_at: float | None = None  # by the monotonic clock, if it follows real time
        self._last_step = 0.0

    def resume(self, now: float, offset: float) -> None:
        """Go on from a log's last time and offset."""
        self._now, self.offset, self._last_step = now, offset, offset
        self._read_at = None

    def __call__(self) -> float:
        with self.lock:
            reading = self._read()
            if self._follows_real_time:
                read_at = time.monotonic()
            elif isinstance(reading, _NUMBER) and -inf < reading < inf:
                read_at = None
            else:
                raise BadArgument(f"the clock must give epoch seconds, not {reading!r}")
            now = reading + self.offset
            if self._last_step or now < self._now - _SMALL_STEP_SECONDS:
                self._adjust(now, read_at)
                now = reading + self.offset
            self._read_at = read_at
            if now > self._now:
                self._now = now
            return self._now

    def _adjust(self, now: float, read_at: float | None) -> None:
        if read_at is None or self._read_at is None:
            expected, least_leap = self._now, _LEAST_UNMEASURED_LEAP_SECONDS
        else:
            expected, least_leap = self._now + read_at - self._read_at, _SMALL_STEP_SECONDS
        if now < self._now - _SMALL_STEP_SECONDS:
            self._last_step = expected - now
            self.offset += self._last_step
        elif least_leap <= self._last_step <= now - expected + _SMALL_STEP_SECONDS:
            # The step back was the error, and the clock has undone it. That is not time passing.
            self.offset -= self._last_step
            self._last_step = 0.0
