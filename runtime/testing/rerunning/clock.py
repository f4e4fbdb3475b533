"""Moves the virtual clock along with the log's times, and runs whatever is ready."""

from collections.abc import Callable

from callboard.core.engine.drivers.virtual_code import VirtualDriver
from callboard.core.engine.engine import Engine

_MOST_TIMERS = 100_000  # between two records


class RerunClock:
    def __init__(self, driver: VirtualDriver, engine: Engine, settle: Callable[[], None]) -> None:
        self._driver, self._engine, self._settle = driver, engine, settle
        self._ahead = driver.clock() - engine.now  # of the log's time

    def next_timer(self) -> float:
        return self._driver.timers.next_on_clock() - self._ahead

    def move_to(self, at: float) -> None:
        """Timers that are due before then go off on the way."""
        for _ in range(_MOST_TIMERS):
            if (timer := self.next_timer()) >= at:
                break
            self._engine.now = max(self._engine.now, timer)
            self._fire_next()
        self._engine.now = max(self._engine.now, at)
        self._driver.move_to(at + self._ahead)

    def linger(self, waits: Callable[[], object], seconds: float) -> None:
        """Let timers go off while the log's time stands still.

        A recorded sleep or timeout may have run on real time while the board's clock did not.
        """
        driver, until = self._driver, self._driver.clock() + seconds
        for _ in range(_MOST_TIMERS):
            if not waits() or driver.timers.next_on_clock() > until:
                break
            self._fire_next()
        self._ahead = max(self._ahead, driver.clock() - self._engine.now)

    def _fire_next(self) -> None:
        self._driver.move_to(self._driver.timers.next_on_clock())
        self._settle()
