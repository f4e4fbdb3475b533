"""Usage: sends, turns, bytes, refusals, tokens and cost, in total and broken down."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from itertools import islice
from operator import attrgetter
from typing import Any

from attrs import Factory, define, field, frozen

from . import events as ev
from .budgets import cost_of, nanos
from .dispatcher import TypeRegistry
from .jobs import JobReport, JobState, TestResult
from .messages import CALLBOARD, Letter, Reason, WaitsFor
from .model_call import TOKEN_KINDS, ModelCall
from .outcomes import IN_MAILBOX

TOKEN_DETAILS = (*TOKEN_KINDS, "unpriced", "uncounted")
_details_of = attrgetter(*TOKEN_DETAILS)
_counts = TypeRegistry()


def trim(table: OrderedDict[str, Any], most: int | None) -> None:
    """Forget the oldest entries."""
    while most is not None and len(table) > most:
        table.popitem(last=False)


@frozen(kw_only=True)
class Counts:
    """Turns and bytes count for the recipient; sends and refusals for the sender.

    `input` (fresh input only) to `output` are parts of `tokens`. They leave out what was charged
    only as a total. `unpriced` is the tokens that had no price, and so are not in `cost`.
    `uncounted` is the model calls whose cost is unknown, in whole or in part.
    """

    sends: int = 0
    turns: int = 0
    bytes: int = 0
    tokens: int = 0
    cost: float = 0.0
    refusals: Mapping[str, int] = field(factory=dict)
    # Left out of comparisons, which programs made before there were these fields.
    input: int = field(default=0, eq=False)
    cache_read: int = field(default=0, eq=False)
    cache_write: int = field(default=0, eq=False)
    cache_write_1h: int = field(default=0, eq=False)
    output: int = field(default=0, eq=False)
    unpriced: int = field(default=0, eq=False)
    uncounted: int = field(default=0, eq=False)


class _Breakdown(dict[str, Counts]):
    """A name with no traffic has counts of zero, and a group may be spelled with its `#`."""

    def __missing__(self, name: str) -> Counts:
        return self.get(name.strip().lower().removeprefix("#"), Counts())


class _ByExactName(dict[str, Counts]):
    def __missing__(self, name: str) -> Counts:
        return Counts()


@frozen(kw_only=True)
class Usage(Counts):
    sessions: Mapping[str, Counts]
    groups: Mapping[str, Counts]
    threads: Mapping[str, Counts] = field(repr=False)
    models: Mapping[str, Counts]
    jobs: Mapping[str, Counts] = field(factory=_Breakdown, repr=False)  # each with its children
    accounts: Mapping[str, Counts] = field(factory=_ByExactName)


@frozen(kw_only=True)
class JobStatus:
    """`usage` includes its child jobs'. `reason` says why it failed or was cancelled."""

    id: str
    starter: str
    state: JobState
    reason: Reason | None
    detail: str
    usage: Counts
    waiting_on: tuple[str, ...]
    started: float
    ended: float | None
    parent: str | None
    branch: str | None = None  # the git branch that it delivers
    tests: TestResult | None = None  # of that branch, as it stands
    account: str | None = None
    conversation: str | None = None
    waits_for: WaitsFor | None = None
    schedule: str | None = None  # the name of the one that started it


@define
class UsageRow:
    sends: int = 0
    turns: int = 0
    bytes: int = 0
    tokens: int = 0
    nanos: int = 0
    refusals: dict[str, int] | None = None
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0
    unpriced: int = 0
    uncounted: int = 0

    def charge(
        self, tokens: int, cost: float, call: ModelCall | None = None, unpriced: bool = False
    ) -> None:
        self.tokens += tokens
        self.nanos += nanos(cost)
        if unpriced:
            self.unpriced += tokens
        if call:
            self.input += call.input
            self.cache_read += call.cache_read
            self.cache_write += call.cache_write
            self.cache_write_1h += call.cache_write_1h
            self.output += call.output
            self.uncounted += call.uncounted

    def add(self, other: "UsageRow", sign: int = 1) -> None:
        """With a `sign` of -1 it subtracts."""
        self.sends += sign * other.sends
        self.turns += sign * other.turns
        self.bytes += sign * other.bytes
        self.tokens += sign * other.tokens
        self.nanos += sign * other.nanos
        self.input += sign * other.input
        self.cache_read += sign * other.cache_read
        self.cache_write += sign * other.cache_write
        self.cache_write_1h += sign * other.cache_write_1h
        self.output += sign * other.output
        self.unpriced += sign * other.unpriced
        self.uncounted += sign * other.uncounted
        if other.refusals:
            refusals = Counter(self.refusals)
            refusals.update({reason: sign * count for reason, count in other.refusals.items()})
            self.refusals = dict(+refusals) or None

    def copy(self) -> "UsageRow":
        refusals = dict(self.refusals) if self.refusals else None
        counts = self.sends, self.turns, self.bytes, self.tokens, self.nanos
        return UsageRow(*counts, refusals, *_details_of(self))

    def fields(self) -> dict[str, Any]:
        return {
            "sends": self.sends,
            "turns": self.turns,
            "bytes": self.bytes,
            "tokens": self.tokens,
            "cost": cost_of(self.nanos),
            "refusals": dict(self.refusals or {}),
            "input": self.input,
            "cache_read": self.cache_read,
            "cache_write": self.cache_write,
            "cache_write_1h": self.cache_write_1h,
            "output": self.output,
            "unpriced": self.unpriced,
            "uncounted": self.uncounted,
        }


Table = OrderedDict[str, UsageRow]


def used_in(report: JobReport) -> UsageRow:
    counts = report.sends, report.turns, report.bytes, report.tokens, report.nanos
    return UsageRow(*counts, None, *_details_of(report))


def report_of(job: str, used: UsageRow) -> JobReport:
    """Each node counts its own refusals, so a report has none."""
    names = ("sends", "turns", "bytes", "tokens", "nanos", *TOKEN_DETAILS)
    return JobReport(id=job, **{name: getattr(used, name) for name in names})


def total_of(rows: Iterable[UsageRow | None]) -> UsageRow:
    total = UsageRow()
    for row in filter(None, rows):
        total.add(row)
    return total


def by_cost_descending(rows: Iterable[UsageRow | None]) -> tuple[int, int, int]:
    """A sort key for what these rows cost together."""
    total = total_of(rows)
    return -total.nanos, -total.tokens, -total.turns


def _count_refusal(rows: list[UsageRow], reason: Reason) -> None:
    for row in rows:
        row.refusals = row.refusals or {}
        row.refusals[reason.value] = row.refusals.get(reason.value, 0) + 1


@define
class UsageTable:
    """It needs only events, so it can count any stretch of a log. Each table keeps `most` rows."""

    most: int | None = None
    total: UsageRow = Factory(UsageRow)
    sessions: Table = Factory(OrderedDict)
    groups: Table = Factory(OrderedDict)
    threads: Table = Factory(OrderedDict)
    models: Table = Factory(OrderedDict)
    jobs: Table = Factory(OrderedDict)
    running_jobs: dict[str, UsageRow] = Factory(dict)  # never trimmed: budgets depend on them
    parents: OrderedDict[str, str] = Factory(OrderedDict)  # of child jobs
    accounts: Table = Factory(OrderedDict)
    # The last letter sent, with the rows that its recipients share, until one may be trimmed.
    _sent: Letter | None = field(default=None, init=False, eq=False, repr=False)
    _sent_rows: list[UsageRow] = field(factory=list, init=False, eq=False, repr=False)

    def apply(self, event: ev.Event) -> None:
        if count := _counts.get(type(event)):
            count(self, event)

    def count(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self.apply(event)

    def add(self, other: "UsageTable", sign: int = 1) -> None:
        """Add or subtract the total, the sessions and the groups."""
        self.total.add(other.total, sign)
        for ours, theirs in ((self.sessions, other.sessions), (self.groups, other.groups)):
            for name, row in theirs.items():
                ours.setdefault(name, UsageRow()).add(row, sign)

    def copy(self, most: int | None) -> "UsageTable":
        """One that shares nothing with this, and has only the latest `most` threads."""

        def copied(table: Table, skip: int = 0) -> Table:
            return OrderedDict((n, row.copy()) for n, row in islice(table.items(), skip, None))

        return UsageTable(
            most=most,
            total=self.total.copy(),
            sessions=copied(self.sessions),
            groups=copied(self.groups),
            threads=copied(self.threads, 0 if most is None else max(0, len(self.threads) - most)),
            models=copied(self.models),
            jobs=copied(self.jobs, 0 if most is None else max(0, len(self.jobs) - most)),
            running_jobs={id: row.copy() for id, row in self.running_jobs.items()},
            parents=self.parents.copy(),
            accounts=copied(self.accounts),
        )

    def usage(self) -> Usage:
        def breakdown(table: Table) -> _Breakdown:
            return _Breakdown({name: Counts(**row.fields()) for name, row in table.items()})

        return Usage(
            **self.total.fields(),
            sessions=breakdown(self.sessions),
            groups=breakdown(self.groups),
            threads=breakdown(self.threads),
            models=breakdown(self.models),
            jobs=breakdown(self.jobs | self.running_jobs),
            accounts=_ByExactName(breakdown(self.accounts)),
        )

    def job_row(self, job: str) -> UsageRow | None:
        return self.running_jobs.get(job) or self.jobs.get(job)

    def thread_turns(self, thread: str) -> int:
        row = self.threads.get(thread)
        return row.turns if row else 0

    def _new_row(self, table: Table, name: str) -> UsageRow:
        row = table[name] = UsageRow()
        if table is self.jobs:
            self._trim_jobs()
        elif self.most is not None:
            # A small `remember` is about threads: it must not make a team lose its totals.
            trim(table, self.most if table is self.threads else max(self.most, 100_000))
        return row

    def _rows(
        self,
        alias: str,
        thread: str | None,
        group: str | None,
        job: str | None,
        account: str | None,
    ) -> list[UsageRow]:
        """The session's is the first."""
        self._sent = None
        rows = [self.sessions.get(alias) or self._new_row(self.sessions, alias), self.total]
        if thread is not None:
            rows.append(self.threads.get(thread) or self._new_row(self.threads, thread))
        if group is not None:
            rows.append(self.groups.get(group) or self._new_row(self.groups, group))
        if account is not None:
            rows.append(self.accounts.get(account) or self._new_row(self.accounts, account))
            self.accounts.move_to_end(account)  # so that the longest unused is trimmed
        return rows if job is None else rows + self._job_rows(job)

    def _job_rows(self, job: str | None) -> list[UsageRow]:
        """What a job uses counts against its parent too."""
        rows = []
        while job is not None:
            rows.append(self.job_row(job) or self._new_row(self.jobs, job))
            job = self.parents.get(job)
        return rows

    @_counts(ev.JobStarted, ev.JobJoined)
    def _job_started(self, event: ev.JobStarted | ev.JobJoined) -> None:
        self.running_jobs.setdefault(event.terms.id, UsageRow())
        if event.terms.parent:
            self.parents[event.terms.id] = event.terms.parent

    @_counts(ev.JobRetried)
    def _job_retried(self, event: ev.JobRetried) -> None:
        self.running_jobs[event.terms.id] = self.jobs.pop(event.terms.id, UsageRow())
        if event.terms.parent:
            self.parents[event.terms.id] = event.terms.parent

    @_counts(ev.JobEnded)
    def _job_ended(self, event: ev.JobEnded) -> None:
        if row := self.running_jobs.pop(event.id, None):
            self.jobs[event.id] = row
        self._trim_jobs()

    def _trim_jobs(self) -> None:
        self._sent = None
        while self.most is not None and len(self.jobs) > self.most:
            self.parents.pop(self.jobs.popitem(last=False)[0], None)

    @_counts(ev.JobReported)
    def _job_reported(self, event: ev.JobReported) -> None:
        used = used_in(event.report)
        for row in self._job_rows(event.report.id) if used != UsageRow() else ():
            row.add(used)

    @_counts(ev.Sent)
    def count_send(self, event: ev.Sent) -> None:
        if event.alias != CALLBOARD and event.letter.part <= 1:  # an `ask_all` is one send
            message, group = event.letter.message, event.letter.group
            if message.thread in self.threads:
                self.threads.move_to_end(message.thread)
            rows = self._rows(event.alias, message.thread, group, message.job, message.account)
            self._sent, self._sent_rows = event.letter, rows
            for row in rows:
                row.sends += 1

    @_counts(ev.Decided, ev.Released, ev.Retried)
    def count_verdict(self, event: ev.Verdict) -> None:
        letter, delivery = event.letter, event.delivery
        if delivery.status in IN_MAILBOX:
            if letter is self._sent and (own := self.sessions.get(event.alias)):
                rows = self._sent_rows
                rows[0] = own
            else:
                message, group = letter.message, letter.group
                rows = self._rows(event.alias, message.thread, group, message.job, message.account)
            turns, size = event.turns, letter.size
            for row in rows:
                row.turns += turns
                row.bytes += size
        elif delivery.reason and letter.node is None:  # else its sender's node counts it
            message = letter.message
            names = message.sender, message.thread, letter.group, message.job, message.account
            _count_refusal(self._rows(*names), delivery.reason)

    @_counts(ev.Settled)
    def _settled(self, event: ev.Settled) -> None:
        for delivery in () if event.instead else event.deliveries:
            if delivery.reason:
                rows = self._rows(event.alias, event.thread, event.group, None, None)
                _count_refusal(rows, delivery.reason)

    @_counts(ev.Refused)
    def _refused(self, event: ev.Refused) -> None:
        message, group = event.message, event.letter.group
        thread = message.thread if message.hops else None
        rows = self._rows(event.alias, thread, group, message.job, message.account)
        _count_refusal(rows, event.reason)

    @_counts(ev.Charged)
    def _charged(self, event: ev.Charged) -> None:
        rows = self._rows(event.alias, event.thread, event.group, event.job, event.account)
        if event.model is not None:
            rows.append(self.models.get(event.model) or self._new_row(self.models, event.model))
        for row in rows:
            row.charge(event.tokens, event.cost, event.call, event.unpriced)
