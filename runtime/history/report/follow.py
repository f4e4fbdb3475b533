"""Page data that follows a log while it is written. Each record is read once."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from math import inf
from typing import TypeVar

from callboard.actors.board import Record
from callboard.actors.commands import EndErasure
from callboard.actors.events import BranchClosed, Event, MailEvent
from callboard.actors.messages import Letter
from callboard.actors.plain_json import Json
from callboard.core.log.location import Location
from callboard.core.log.store import Reader
from callboard.history.stored_log import StoredHistory

from .accounts import EVERY_JOB, FRESH_SECONDS, JobFilter, has_rolling_use
from .bodies import Formatter
from .branches import diff_json
from .page import to_text
from .page_data import PageData
from .size_limits import LIVE, REPORT, UNLIMITED, message_json

_T = TypeVar("_T")
_LONGEST_READ_SECONDS = 0.5
_RECORDS_BETWEEN_PAUSES = 16
_PAUSE_SECONDS = 0.0001
_LEAST_FRESH_SECONDS = 1  # time alone brings no more than one update in this long


class _Erased(Exception):
    """Records that the page data was made from have since been erased."""


class Feed:
    """It blocks, so call it on a thread. It costs nothing until it is first asked."""

    def __init__(self, log: Location, clock: Callable[[], float]) -> None:
        self.run = _new_run()  # changes when the log is read from the start again
        self._log = log
        self._clock = clock
        self._lock = threading.Lock()
        self._reader: Reader | None = None
        self._reading: tuple[StoredHistory, PageData, Iterator[Record]] | None = None

    def update(
        self, run: int, after: int, extra: Json | None = None, only: JobFilter = EVERY_JOB
    ) -> str:
        """JSON for a page that has seen up to record `after` of `run`, with `extra` added.

        Its `stale_at` is the time from which it is out of date, or 0 if time will not change it.
        While the reading is far behind the log, it has only `n`, `last` and `run`.
        """
        with self._lock:
            try:
                return self._update(run, after, extra or {}, only)
            except BaseException:
                self._forget()  # the page data may hold half a record
                raise

    def whole_message(self, id: str, step: int) -> str | None:
        """JSON for one message, uncut. Mail that waits for the operator needs no `step`."""
        with self._lock:
            letter = self._find(lambda: [e for e in self._letters(step) if e.message.id == id])
        if letter is None:
            return None
        return to_text(Formatter(LIVE).formatted(message_json(letter, UNLIMITED)))

    def longer_diff(self, job: str, step: int) -> str | None:
        """JSON for as much of a job's diff as a report would have."""
        with self._lock:
            closed = self._find(
                lambda: [
                    e for e in self._events(step) if isinstance(e, BranchClosed) and e.job == job
                ],
            )
        return to_text(diff_json(closed, REPORT.diff)) if closed else None

    def closed_question(self, id: str) -> str | None:
        """JSON for the answer that counted, if the log has the end of that question."""

        def look() -> list[Json]:
            closed = self._reading and self._reading[1].inbox.endings.of(id)
            return [closed] if closed else []

        with self._lock:
            found = self._find(look)
        return to_text(found) if found else None

    def _find(self, look: Callable[[], list[_T]]) -> _T | None:
        """It reads on first: the page may be from a process that is ahead, or show erased text."""
        try:
            self._read_on(inf)
            found = look()
        except BaseException:
            self._forget()
            raise
        return found[0] if found else None

    def _letters(self, step: int) -> Iterator[Letter]:
        yield from (e.letter for e in self._events(step) if isinstance(e, MailEvent))
        if self._reading:
            yield from self._reading[1].waiting_letters()

    def _events(self, step: int) -> Iterator[Event]:
        if self._reader is None or self._reading is None:
            return
        history, data, _ = self._reading
        n = history.pruned + step
        if 0 < step <= data.step and n > self._reader.span()[0]:
            for record in self._reader.records(n - 1, n):
                yield from record.events

    def close(self) -> None:
        with self._lock:
            self._forget()

    def _read_on(self, deadline: float) -> bool:
        """Whether it has reached the log's end."""
        if self._reading and self._reader:
            history, data, _ = self._reading
            # Once half of what it has read is pruned, so that the page ages as the log does.
            if self._reader.span()[0] > history.pruned + data.step // 2:
                self._forget()
        self._reader = self._reader or Reader(self._log)
        if self._reading is None:
            history = StoredHistory(self._reader)
            self._reading = history, PageData([history], LIVE), history.records()
        history, data, unread = self._reading
        try:
            finished = _read(unread, data, deadline, history)
            if finished:
                self._reading = history, data, (unread := history.newer())
                finished = _read(unread, data, deadline, history)
        except _Erased:
            self._forget()
            return self._read_on(deadline)
        return finished

    def _update(self, run: int, after: int, extra: Json, only: JobFilter) -> str:
        finished = self._read_on(time.monotonic() + _LONGEST_READ_SECONDS)
        assert self._reader
        assert self._reading
        history, data, _ = self._reading
        place = {"run": self.run, "n": history.pruned + data.step, "last": self._reader.span()[1]}
        if not finished and run != self.run:
            return to_text(place)
        now = self._clock()
        page = data.to_json(after - history.pruned if run == self.run else 0, now, only)
        stale_at = max(data.changes_at(now), now + _LEAST_FRESH_SECONDS)
        if has_rolling_use(page["accounts"]):
            stale_at = min(stale_at, now + FRESH_SECONDS)
        return to_text(page | place | extra | {"stale_at": stale_at if 0 < stale_at < inf else 0})

    def _forget(self) -> None:
        reader, self._reader, self._reading, self.run = self._reader, None, None, _new_run()
        if reader:
            reader.close()


def _new_run() -> int:
    return 1 + secrets.randbelow(10**14)


def _read(records: Iterator[Record], data: PageData, deadline: float, of: StoredHistory) -> bool:
    """Whether the records ran out before the time did."""
    for record in records:
        if type(record.command) is EndErasure and record.n > of.last:
            raise _Erased
        data.add(record)
        if not data.step % _RECORDS_BETWEEN_PAUSES:
            # Else the server's loop would wait 5 ms for the GIL after each of its system calls.
            time.sleep(_PAUSE_SECONDS)
            if time.monotonic() > deadline:
                return False
    return True
