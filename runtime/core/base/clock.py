"""A clock that moves only when it is told to."""

from typing import Protocol
from weakref import WeakSet

from .validation import amount


class _Watcher(Protocol):
    def run_due(self) -> None: ...


class ManualClock:
    """Pass it as a runtime's `clock`. It starts at 2026-01-01 00:00 UTC unless given a `start`."""

    def __init__(self, start: float = 1_767_225_600.0) -> None:
        self._now = amount("start", start)
        self._watchers: WeakSet[_Watcher] = WeakSet()

    def __call__(self) -> float:
        return self._now

    def advance(self, seconds: float) -> None:
        """Move on. Whatever falls due (expiry, timeouts, retries) is set off before it returns."""
        self._now += amount("seconds", seconds)
        for watcher in list(self._watchers):
            watcher.run_due()


# These are functions so that users do not see them among the clock's methods.
def watch(clock: ManualClock, watcher: _Watcher) -> None:
    clock._watchers.add(watcher)  # noqa: SLF001


def move_quietly(clock: ManualClock, at: float) -> None:
    """Move on to exactly `at`, if that is later, and set nothing off."""
    clock._now = max(clock(), at)  # noqa: SLF001
