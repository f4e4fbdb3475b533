"""Reading a job's stream: its feed, what the log has from before that, and its open questions."""

from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from functools import partial

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.errors import ClusterError
from callboard.actors.jobs import Piece
from callboard.actors.messages import OPERATOR, Message
from callboard.actors.outcomes import Update
from callboard.core.engine.effects import Operation
from callboard.core.log.store import Reader

from .feed_copies import FeedCopy
from .feeds import DROP, TEXT, Entry, Feed, standing_after
from .job import JobOperations
from .live_session import Wait, handling_in
from .log_reads import read_log


class StreamReader:
    """It compares what holds with what it has shown, so it can go on from any feed of its job."""

    def __init__(self, job: JobOperations) -> None:
        self._job, self._live, self._engine = job, job.live, job.engine
        self._copy: FeedCopy | None = None  # where processes share the log
        self._feed: Feed | None = None
        self._read = 0  # of its entries
        self._has_ended = False
        self._logged: dict[int, list[Entry]] = {}  # by record
        self._standing: list[Entry] = []
        self._texts: dict[str, list[str]] = {}  # shown since each alias's last reset
        self._tools: Counter[tuple[str, str, str]] = Counter()  # shown, by alias, message and step
        self._questions: set[str] = set()

    def next(self, timeout: float | None = None) -> Operation[list[Update] | None]:
        """The next updates, or none if `timeout` passes first. `None` once the job has ended."""
        engine, readers, id = self._engine, self._live.feeds.readers, self._job.id
        if self._feed is None:
            yield from self._job.status()
        call = each if (each := handling_in(engine)) and each.handle else None
        handle = (call and call.handle) or self._live.handles[OPERATOR]
        with Wait(engine, handle, call, timeout) as wait:
            with engine.lock:
                readers.setdefault(id, {})[wait] = None
                if engine.sharing:
                    self._copy = self._live.feed_copies.hold(id)
            try:
                while not self._has_ended:
                    if not (yield from wait.until(self._has_news)):
                        return []
                    if updates := (yield from self._take_news()):
                        return updates
                return None
            finally:
                with engine.lock:
                    del readers[id][wait]
                    if not readers[id]:
                        del readers[id]

    def close(self) -> None:
        """A standby is sent the job's text for as long as a reader of it is open."""
        self._copy = None

    def _present_feed(self) -> Feed | None:
        """In a standby there is none until the active process has sent it."""
        if self._copy and not self._engine.active:
            return self._copy.whole
        return self._live.feeds.of(self._job.id)

    def _has_news(self) -> bool:
        if self._engine.view.job_terms(self._job.id) is None:  # so it may be in the archive
            return True
        feed = self._present_feed()
        has_entries = not feed or feed is not self._feed or self._read < len(feed.entries)
        return has_entries or self._is_over() or bool(self._new_questions())

    def _is_over(self) -> bool:
        view, id = self._engine.view, self._job.id
        if view.job_spans_nodes(id):
            raise ClusterError(
                f"the job {id} has work on another node, and a stream does not cross nodes: "
                "wait for its result instead"
            )
        return view.job_terms(id) is None

    def _new_questions(self) -> list[Message]:
        asked = self._engine.view.open_questions(self._job.id)
        return [each for each in asked if each.uid not in self._questions]

    def _look(self) -> tuple[Feed | None, int, list[Message], bool, bool]:
        feed, questions = self._present_feed(), self._new_questions()
        count = len(feed.entries) if feed else 0
        return feed, count, questions, self._is_over(), self._engine.active

    def _take_news(self) -> Operation[list[Update]]:
        engine = self._engine
        feed, count, questions, is_over, was_active = yield from engine.with_archive(self._look)
        if questions or is_over or (feed and feed is not self._feed and feed.records):
            # Only text may be shown before it is in the log.
            feed, count, questions, is_over, was_active = yield from engine.read(self._look)
        needs_all = questions or is_over or not (feed and self._feed)
        if self._copy and needs_all and not was_active:
            # Records may overtake the text that was said before them.
            yield from self._live.feed_copies.catch_up(self._copy)
            with engine.lock:
                feed = None if engine.active else self._present_feed()
                count = len(feed.entries) if feed else 0
        if feed is None:  # the roles have changed
            return []
        before, shown = self._standing, len(self._standing)
        if feed is not self._feed:
            logged = yield from self._from_log(feed.records)
            self._feed, self._read, self._standing = feed, 0, []
            self._apply(logged)
        self._apply(feed.entries[self._read : count])
        self._read, self._has_ended = count, is_over
        updates = (
            map(self._show, before[shown:]) if self._standing is before else self._differences()
        )
        return [*updates, *map(self._ask, questions)]

    def _apply(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._standing = standing_after(self._standing, entry)

    def _from_log(self, records: tuple[int, ...]) -> Operation[list[Entry]]:
        if (missing := [n for n in records if n not in self._logged]) and (log := self._live.log):
            self._logged |= yield from read_log(self._engine, log, partial(_said_in, missing))
        return [entry for n in records for entry in self._logged.get(n, ())]

    def _show(self, entry: Entry) -> Update:
        piece = entry.piece
        if piece.kind == TEXT:
            self._texts.setdefault(entry.alias, []).append(piece.text)
        else:
            self._tools[entry.alias, entry.message, entry.step] += 1
        return Update(piece.kind, entry.alias, piece.text, deepcopy(piece.data))

    def _differences(self) -> Iterator[Update]:
        """What turns all that has been shown into all that holds."""
        to_skip: Counter[str] = Counter()
        for alias, shown in self._texts.items():
            own = (e.piece for e in self._standing if e.alias == alias and e.piece.kind == TEXT)
            if "".join(piece.text for piece in own).startswith(text := "".join(shown)):
                to_skip[alias] = len(text)
            else:
                shown.clear()
                yield Update("reset", alias)
        tools = self._tools.copy()
        for entry in self._standing:
            alias, piece, source = (
                entry.alias,
                entry.piece,
                (entry.alias, entry.message, entry.step),
            )
            if piece.kind == TEXT:
                rest = piece.text[to_skip[alias] :]
                to_skip[alias] -= len(piece.text) - len(rest)
                if rest:
                    yield self._show(Entry(*source, Piece(TEXT, rest, piece.data)))
            elif tools[source]:
                tools[source] -= 1
            else:
                yield self._show(entry)

    def _ask(self, question: Message) -> Update:
        self._questions.add(question.uid)
        given = question.data if isinstance(question.data, dict) else {"data": question.data}
        data = ({} if question.data is None else given) | {"id": question.id}
        return Update("question", question.sender, question.body, data)


def _said_in(numbers: list[int], log: Reader) -> dict[int, list[Entry]]:
    """By record. One that was pruned after its job had ended has nothing."""
    found = {}
    for n in numbers:
        found[n] = entries = list[Entry]()
        for record in filter(None, [log.record(n)]):
            said = next(each for each in record.events if isinstance(each, ev.Said))
            assert isinstance(record.command, cmd.Remember | cmd.Finish)
            # A step that the operator had made again replaces its earlier text.
            for piece in (Piece(DROP, ""), *record.command.said):
                entries.append(Entry(said.alias, said.id, said.step, piece))
    return found
