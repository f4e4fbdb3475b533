"""What handlers say to their jobs' streams, kept in memory for whoever reads those.

A job's feed only grows, so a reader needs no more than its place in it, and slows nobody. The log
gets a step's pieces joined, with its result. A feed begun after a restart names those records.

Text may turn out not to hold: its step fails, or its handler is run again and says it anew. So a
feed also has entries that take text back, and `standing_after` gives what is left.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import count, groupby

from attrs import Factory, define, evolve, frozen

from callboard.actors.jobs import Piece
from callboard.core.engine.engine import Engine

from .live_session import HandlerCall, Wait, inside_once

TEXT, TOOL = "text", "tool"
STEP = "step"  # what the step in `text` said earlier belongs here
DROP = "drop"  # what the entry's own step has said does not hold
AGAIN = "again"  # its message is handed over again: only the finished steps in `data` hold

MOST_FEED_BYTES = 32_000_000  # of one job's, and of all ended jobs' together
_ENTRY_BYTES = 128
_CUT = Piece(TEXT, "\n[The stream is too long, and stops here.]", {"cut": True})
_serials = count()


@frozen
class Entry:
    alias: str
    message: str  # the id of the one being handled
    step: str  # the use of `once` that it was said in, if any
    piece: Piece

    @property
    def size(self) -> int:
        data = self.piece.data
        return _ENTRY_BYTES + len(self.piece.text) + (0 if data is None else len(str(data)))


@define(eq=False)
class Feed:
    records: tuple[int, ...]  # what was said before its entries
    entries: list[Entry] = Factory(list)
    size: int = 0
    is_cut: bool = False
    serial: int = Factory(_serials.__next__)

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.size += entry.size


def standing_after(standing: list[Entry], entry: Entry) -> list[Entry]:
    """The text and tools that hold after one more entry. If it only adds, the list is the same."""
    piece = entry.piece
    if piece.kind in (TEXT, TOOL):
        standing.append(entry)
        return standing

    def is_meant(each: Entry) -> bool:
        if (each.alias, each.message) != (entry.alias, entry.message):
            return False
        if piece.kind == STEP:
            return f"{each.step}/".startswith(f"{piece.text}/")
        return each.step == entry.step if piece.kind == DROP else each.step not in piece.data

    if not (meant := list(filter(is_meant, standing))):
        return standing
    return [each for each in standing if not is_meant(each)] + meant * (piece.kind == STEP)


class Feeds:
    """Its methods are called under the engine's lock."""

    def __init__(self, engine: Engine) -> None:
        self.readers: dict[str, dict[Wait, None]] = {}  # by job
        self.on_wake: Callable[[str], None] | None = None  # for the readers in standbys
        self._view = engine.view
        self._feeds: dict[str, Feed] = {}
        self._ended: OrderedDict[str, int] = OrderedDict()  # the size of each, oldest first
        self._ended_bytes = 0

    def of(self, job: str) -> Feed:
        if (feed := self._feeds.get(job)) is None:
            feed = self._feeds[job] = Feed(self._view.said_in(job))
            if self._view.job_terms(job) is None:
                self.note_end(job)
        return feed

    def say(self, call: HandlerCall, piece: Piece) -> None:
        """In the step that the caller is in."""
        if call.job and not (self._view.is_forgotten(call.job) or self.of(call.job).is_cut):
            step = inside_once.get().removesuffix("/")
            call.said.setdefault(step, []).append(piece)
            self._add(call, step, piece)

    def take_said(self, call: HandlerCall, step: str) -> tuple[Piece, ...]:
        """For the log, as the step ends. With an empty `step`, as the call does."""
        pieces = _joined(call.said.pop(step, ()))
        if self._view.catalog.log_values:
            return tuple(pieces)
        return tuple(evolve(p, data={"tool": p.text}) if p.kind == TOOL else p for p in pieces)

    def note_step(self, call: HandlerCall, step: str, *, was_recorded: bool) -> None:
        """A step has given its result to the caller, who may have spoken before it."""
        marker = Piece(STEP, step)
        if own := call.said.get(inside_once.get().removesuffix("/")):
            own.append(marker)
        if was_recorded:
            self._add(call, "", marker)

    def note_failed_step(self, call: HandlerCall, step: str) -> None:
        """It does nothing for a step whose text the log has taken."""
        if call.said.pop(step, None) and call.current and not call.ended_job:
            self._add(call, step, Piece(DROP, ""))

    def note_rerun(self, alias: str, call: HandlerCall) -> None:
        if call.job and (call.job in self._feeds or self._view.said_in(call.job)):
            finished = self._view.finished_steps(alias, call.id).marks
            self._add(call, "", Piece(AGAIN, "", list(finished)))

    def note_end(self, job: str) -> None:
        self.wake(job)
        if feed := self._feeds.get(job):
            self.forget_end(job)
            self._ended[job] = size = feed.size + 8 * _ENTRY_BYTES
            self._ended_bytes += size
            while self._ended_bytes > MOST_FEED_BYTES and len(self._ended) > 1:
                self.discard(next(iter(self._ended)))

    def forget_end(self, job: str) -> None:
        self._ended_bytes -= self._ended.pop(job, 0)

    def discard(self, job: str) -> None:
        """Its readers go on from the log."""
        self.forget_end(job)
        self._feeds.pop(job, None)
        self.wake(job)

    def drop_forgotten(self) -> None:
        """With those around them, which have their text too."""
        view = self._view
        around = (id for each in view.forgotten_jobs() for id in view.job_with_ancestors(each))
        # An ended one may be theirs and in the archive. If it is another's, the log has its text.
        for job in {*around, *(self._ended if view.archive else ())}:
            self.discard(job)

    def discard_all(self) -> None:
        for job in [*self._feeds, *self.readers]:
            self.discard(job)

    def wake(self, job: str) -> None:
        for wait in self.readers.get(job, ()):
            wait.signal.fire()
        if self.on_wake:
            self.on_wake(job)

    def _add(self, call: HandlerCall, step: str, piece: Piece) -> None:
        entry = Entry(call.handle.alias if call.handle else "", call.id, step, piece)
        for job in self._view.job_with_ancestors(call.job):
            if not (feed := self.of(job)).is_cut:
                feed.add(entry)
                if feed.size > MOST_FEED_BYTES:
                    self._feeds[job] = _compacted(feed)
                self.wake(job)


def _joined(pieces: Iterable[Piece]) -> Iterable[Piece]:
    for is_text, group in groupby(pieces, lambda piece: piece.kind == TEXT):
        run = list(group)
        yield from [Piece(TEXT, "".join(piece.text for piece in run))] if is_text else run


def _compacted(feed: Feed) -> Feed:
    standing: list[Entry] = []
    for entry in feed.entries:
        standing = standing_after(standing, entry)
    compact = Feed(feed.records)
    for source, run in groupby(standing, lambda each: (each.alias, each.message, each.step)):
        for piece in _joined(each.piece for each in run):
            compact.add(Entry(*source, piece))
    if compact.size > MOST_FEED_BYTES // 2:
        compact.add(evolve(compact.entries[-1], piece=_CUT))
        compact.is_cut = True
    return compact
