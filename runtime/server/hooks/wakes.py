"""Which hook may wake an agent, and how often. Each wake-up costs a turn."""

import os
import time
from collections.abc import Callable

from attrs import Factory, define

from callboard.server.project.home import Home
from callboard.server.project.wait_for_mail import Unread

from .state_file import StateFile

# The seconds before each wake-up for the same mail, when the turn before it met an API error.
_PAUSES_AFTER_ERROR = (0, 5, 120)
MOST_WAKES = len(_PAUSES_AFTER_ERROR)


@define
class WakeRecord:
    hook: int = 0  # the pid of the latest hook, which alone may wake the agent
    client: str | None = None
    codex_thread: str | None = None
    unfinished: list[str] = Factory(list)  # ids that were read in a turn that never ended
    woken_for: list[str] = Factory(list)
    times: int = 0
    woken_at: float = 0
    woken_after: str | None = None  # the id of the turn, where the client has such ids


class Wakes:
    def __init__(self, home: Home, alias: str, clock: Callable[[], float] = time.time) -> None:
        self._file = StateFile(home, f"hook-{alias}", WakeRecord)
        self._clock = clock

    def read(self) -> WakeRecord:
        return self._file.read()

    def take_over(self, client: str, codex_thread: str | None) -> None:
        """Supersede the alias's earlier hooks. A new client starts with a clean count."""
        with self._file.editing() as record:
            if client != record.client:
                record.times, record.woken_after = 0, None
            record.hook, record.client = os.getpid(), client
            record.codex_thread = codex_thread

    def is_mine(self) -> bool:
        return self.read().hook == os.getpid()

    def mark_unfinished(self, unread: Unread) -> None:
        """What is read and unacknowledged now will wake the agent, as unread mail does."""
        with self._file.editing() as record:
            record.unfinished = list(unread.unacknowledged)

    def spend(self, unread: Unread, *, after_error: bool, turn: str | None = None) -> int:
        """Count a wake-up, and return how many messages it is for. With none due, return 0."""
        with self._file.editing() as record:
            unfinished = set(record.unfinished).intersection(unread.unacknowledged)
            ids = sorted(unfinished.union(unread.ids))
            if ids != record.woken_for:
                record.woken_for, record.times = ids, 0
            if not ids or record.times >= MOST_WAKES or record.hook != os.getpid():
                return 0
            if turn is not None and turn == record.woken_after:
                return 0  # the last wake-up has not started its turn yet
            now = self._clock()
            if after_error and 0 <= now - record.woken_at < _PAUSES_AFTER_ERROR[record.times]:
                return 0
            record.times, record.woken_at, record.woken_after = record.times + 1, now, turn
            return len(ids)
