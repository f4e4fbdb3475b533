"""A standby's copies of the feeds that its readers follow. `standby/relay.py` carries the parts.

Only its readers hold a copy, so it goes with the last of them, however that one ends.
"""

import time
import weakref
from collections.abc import Callable

from attrs import define

from callboard.actors.errors import LogError
from callboard.actors.jobs import Piece
from callboard.core.engine.effects import Operation, Signal
from callboard.core.engine.engine import Engine
from callboard.core.engine.sharing import PATIENCE_SECONDS, Part, Place
from callboard.core.engine.timers import Deadline

from .feeds import Entry, Feed, Feeds

_NOWHERE = Place("", 0)


@define(eq=False)
class FeedCopy:
    job: str
    whole: Feed | None = None  # what readers see: half of a new feed would look like a reset
    growing: Feed | None = None
    place: Place = _NOWHERE
    # Of the process's requests for all there is: its readers' latest, and the latest that was met.
    asked: int = 0
    answered: int = 0


class FeedCopies:
    """It is the engine's `FeedSharing`. Its plain methods are called under the engine's lock."""

    def __init__(self, engine: Engine, feeds: Feeds) -> None:
        self.on_change: Callable[[str], None] = lambda job: None
        self._engine, self._feeds = engine, feeds
        self._copies = weakref.WeakValueDictionary[str, FeedCopy]()
        self._requests = 0
        self._answered = Signal()

    # For readers

    def hold(self, job: str) -> FeedCopy:
        if (copy := self._copies.get(job)) is None:
            copy = self._copies[job] = FeedCopy(job)
            weakref.finalize(copy, self.on_change, job).atexit = False
        return copy

    def catch_up(self, copy: FeedCopy) -> Operation[None]:
        """Wait until it has all that was said before now, or until this process is active."""
        engine = self._engine
        with engine.lock:
            copy.asked = self._requests = asked = self._requests + 1
            self.on_change(copy.job)

        def is_current() -> bool:
            return engine.active or (copy.whole is not None and copy.answered >= asked)

        deadline = Deadline(time.monotonic() + PATIENCE_SECONDS)
        if not (yield from engine.until(is_current, self._answered, deadline)):
            raise LogError(
                f"gave up after {PATIENCE_SECONDS:g} s: the active process has not sent the stream "
                f"of {copy.job}. Check the database, and read the stream again."
            )

    def note_role(self) -> None:
        """Readers go on from the feeds of whichever process is active now."""
        for copy in list(self._copies.values()):
            copy.whole, copy.growing, copy.place = None, None, _NOWHERE
        self._feeds.on_wake = self.on_change if self._engine.active else None
        self._feeds.discard_all()
        self._answered.fire()

    # As the active process

    def part_after(self, job: str, place: Place, size: int) -> Part | None:
        feed, journal = self._feeds.of(job), self._engine.journal
        name = f"{self._engine.process}.{feed.serial}"
        start = end = place.entries if place.feed == name else 0
        records = [] if start else list(feed.records)
        if journal and max(records, default=0) > journal.committed:
            return None
        while end < len(feed.entries) and size > 0:
            size -= feed.entries[end].size
            end += 1
        entries = [
            (each.alias, each.message, each.step, each.piece.kind, each.piece.text, each.piece.data)
            for each in feed.entries[start:end]
        ]
        return Part(name, records, start, entries, end == len(feed.entries))

    # As a standby

    def wanted(self) -> list[str]:
        return list(self._copies)

    def need(self, job: str) -> tuple[Place, int] | None:
        copy = self._copies.get(job)
        return (copy.place, copy.asked) if copy else None

    def take(self, job: str, part: Part, asked: int) -> bool:
        if (copy := self._copies.get(job)) is None:
            return True
        place = copy.place if part.feed == copy.place.feed else Place(part.feed, 0)
        if part.start > place.entries:
            return False
        if copy.growing is None or part.feed != copy.place.feed:
            copy.growing = Feed(tuple(part.records))
        for alias, message, step, *piece in part.entries[place.entries - part.start :]:
            copy.growing.add(Entry(alias, message, step, Piece(*piece)))
        copy.place = Place(part.feed, len(copy.growing.entries))
        if part.is_last:
            copy.whole = copy.growing
            if asked > copy.answered:
                copy.answered = asked
                self._answered.fire()
        self._feeds.wake(job)
        return True
