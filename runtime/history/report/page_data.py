"""Records go in, one at a time and once each. All that the page shows comes out, as JSON."""

from collections.abc import Iterable, Iterator, Sequence

from callboard.actors.board import Record
from callboard.actors.messages import Letter
from callboard.actors.names import listed
from callboard.actors.plain_json import Json
from callboard.core.base.times import shown
from callboard.history import History

from .accounts import EVERY_JOB, JobFilter, accounts
from .bodies import Formatter, cut_notes
from .findings import Findings
from .imported import Imported
from .inbox import Inbox
from .jobs import Jobs
from .models import cost_by_model
from .queues import queues, waiting_letters
from .size_limits import REPORT, SizeLimits
from .sources import Source, sources_of, summed
from .team import Team, budget_use
from .threads import Threads
from .timeline import Timeline
from .unthreaded import Unthreaded


class PageData:
    def __init__(self, histories: Sequence[History], limits: SizeLimits) -> None:
        self.step = 0  # how many records have gone in
        self._limits = limits
        self._sources = sources = sources_of(histories, limits.usage_rows)
        self._pruned = [
            f"{source.history.short_name} was pruned through {shown(source.view.at)}. The totals "
            "include that part; the graph, the timeline and the messages start after it."
            for source in sources
            if source.history.pruned
        ]
        self._began: float | None = None
        self._formatter = Formatter(limits)
        self._imported = Imported(sources)
        self.inbox = Inbox(sources)
        self._team = Team(sources, limits)
        self._jobs = Jobs(sources, limits)
        self._threads = Threads(sources, limits, self._jobs.threads)
        self._unthreaded = Unthreaded(limits)
        self._timeline = Timeline(sources, limits)

    @property
    def sources(self) -> Sequence[Source]:
        return self._sources

    def add(self, record: Record, place: int = 0) -> None:
        """`place` is the index of the record's history."""
        source = self._sources[place]
        self.step += 1
        if self._began is None:
            self._began = record.at
        self._timeline.advance(self.step, record.at)
        source.apply(record)
        self._timeline.note(source, record, self.step)
        self._jobs.note(source, record, self.step)
        self._threads.note(source, record, self.step)
        self._unthreaded.note(record.events)
        self._imported.note(record.events)
        self._team.note(source, record)
        self.inbox.note(source, record.events)

    def to_json(
        self, after: int = 0, now: float | None = None, only: JobFilter = EVERY_JOB
    ) -> Json:
        """It shares parts with this object, so encode it before the next `add`.

        A thread that has not changed since step `after` is given as its key alone.
        `now` is the time on a live board. `only` chooses the jobs that are listed.
        """
        sources = self._sources
        team = self._team.to_json(now)
        page = team | {
            "logs": [source.history.short_name for source in sources],
            "step": self.step,
            "pruned": sum(source.history.pruned for source in sources),
            "timed": all(source.history.has_times for source in sources),
            "lacks_threads": self._threads.dropped_some,
            "began": self._began,
            "ended": max(source.view.at for source in sources),
            "usage": summed(source.usage.total for source in sources),
            "budget": self._budget(now),
            "jobs": self._jobs.to_json(only),
            "accounts": accounts(sources, self._limits, now, only),
            "models": cost_by_model(sources, self._limits),
            "queues": queues(sources, self.inbox, self._limits),
            "threads": self._threads.to_json(after),
            "unthreaded": self._unthreaded.to_json(),
            "timeline": self._timeline.to_json([each["alias"] for each in team["sessions"]]),
        }
        self._imported.amend(page)
        self._formatter.format_page(page)
        return page | {"notes": self._notes(page)}

    def waiting_letters(self) -> Iterator[Letter]:
        return (letter for source in self._sources for letter in waiting_letters(source))

    def changes_at(self, now: float) -> float:
        """When a live page will be out of date, even with no new record."""
        return self._team.changes_at(now)

    def _budget(self, now: float | None) -> list[Json]:
        """Each log has a budget of its own, so several have none to show against their sum."""
        if len(self._sources) > 1:
            return []
        return budget_use(self._sources[0].view, None, now)

    def _notes(self, page: Json) -> list[str]:
        """What the page leaves out."""
        notes, timeline = list(self._pruned), page["timeline"]
        nodes = {None, *(source.node for source in self._sources)}
        if elsewhere := [each["alias"] for each in page["sessions"] if each["node"] not in nodes]:
            notes.append(
                "These sessions live on other nodes, so their mailboxes, held mail, spending and "
                f"budgets are not here: {listed(sorted(elsewhere))}. `callboard report` with "
                "every node's log has them."
            )
        if self._threads.dropped_some:
            notes.append(
                f"Only {len(page['threads']):,} threads are here: the costliest, the latest, and "
                "those that hit a limit or had mail refused, held or lost. The totals count every "
                "thread, and `callboard report --full` keeps every message."
            )
        if self._threads.cut_steps:
            notes.append(
                "The page is full, so tools' arguments are cut, and a long thread may lack some "
                "model calls and tool calls. `callboard report --full` keeps them all."
            )
        if page["session_count"] > len(page["sessions"]):
            notes.append(
                f"Only the {len(page['sessions']):,} costliest of {page['session_count']:,} "
                "sessions are here. The totals count them all."
            )
        if timeline["edge_count"] > len(timeline["edges"]):
            notes.append(
                f"The graph knows only the {len(timeline['edges']):,} busiest of "
                f"{timeline['edge_count']:,} sender and recipient pairs."
            )
        return notes


def report_of(
    histories: Sequence[History], records: Iterable[tuple[Record, int]], limits: SizeLimits = REPORT
) -> Json:
    """`records` come from `in_order`. The caller passes them so that it can show progress."""
    data = PageData(histories, limits)
    findings = Findings(data.sources, limits)
    for record, place in findings.audited(records):
        data.add(record, place)
    page = data.to_json()
    page["notes"] += cut_notes(page)
    return page | {"audit": findings.to_json(page["threads"])}
