"""Jobs, with their terms and what became of them. Their messages are those of the threads."""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import nlargest
from itertools import chain, islice, zip_longest
from math import inf

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.dispatcher import TypeRegistry
from callboard.actors.jobs import JobState, JobTerms
from callboard.actors.messages import Reason, WaitsFor
from callboard.actors.plain_json import Json
from callboard.actors.usage import JobStatus, UsageRow

from .accounts import EVERY_JOB, JobFilter
from .branches import Branch, fit, jobs_due
from .inbox import approvals_in
from .retries import doubted_steps_by_job, may_retry
from .size_limits import SizeLimits, message_json
from .sources import Source, summed

_notes = TypeRegistry()
_Key = tuple[str, str]  # a scope, and an id in it
_LONGEST_REQUEST, _LONGEST_DETAIL = 200, 2_000
_MOST_LISTED = 50  # of one job's threads, and of those it waits on
_SPARE = 10  # times the limit may pile up, so that choosing among them is rare


@define(eq=False)
class _Job:
    source: Source
    id: str
    starter: str
    started: float
    parent: str | None
    usage: UsageRow  # the source's own row, which goes on counting
    terms: JobTerms | None = None  # a pruned log has none for a job that had ended for good
    recipient: str | None = None
    request: str = ""
    answer: Json | None = None
    state: JobState = JobState.RUNNING
    reason: Reason | None = None
    detail: str = ""
    ended: float | None = None
    retries: int = 0
    retried_at: float | None = None
    children: int = 0
    threads: dict[str, None] = Factory(dict)
    branch: Branch | None = None
    account: str | None = None
    conversation: str | None = None

    @property
    def key(self) -> _Key:
        return self.source.scope, self.id


class Jobs:
    def __init__(self, sources: Sequence[Source], limits: SizeLimits) -> None:
        self._sources = sources
        self._limits = limits
        self._step = 0
        self._running: dict[_Key, _Job] = {}
        self._ended: dict[_Key, _Job] = {}
        self._set_aside: dict[_Key, _Job] = {}  # too old to show, but a retry may bring them back
        self._endings: Counter[str] = Counter()
        self._has_customers = False  # some job has had an account or a conversation
        for source in sources:
            for status in source.view.jobs():
                self._add_from_before_pruning(source, status)
        self._trim()

    def note(self, source: Source, record: Record, step: int) -> None:
        self._step = step
        for event in record.events:
            if note := _notes.get(type(event)):
                note(self, source, event)
        self._trim()

    def to_json(self, only: JobFilter = EVERY_JOB) -> Json:
        counts = {JobState.RUNNING: len(self._running), **self._endings}
        doubted = {source: doubted_steps_by_job(source.view) for source in self._sources}
        due = {source: jobs_due(source) for source in self._sources}
        items: list[Json] = [
            _json(job, doubted[job.source].get(job.id, ()), self._limits)
            | {"branch": job.branch and job.branch.to_json(due[job.branch.source])}
            for job in self._shown(only)
        ]
        latest = sorted(items, key=lambda item: item["ended"] or inf, reverse=True)
        fit((item["branch"] for item in latest if item["branch"]), self._limits.branch_texts)
        return {
            "counts": {state: counts.get(state, 0) for state in JobState},
            "items": items,
            "has_customers": self._has_customers,
        }

    def threads(self) -> list[_Key]:
        """Those that the shown jobs' conversations need, the most needed first."""
        return [(job.source.scope, id) for job in self._shown() for id in job.threads]

    def _shown(self, only: JobFilter = EVERY_JOB) -> list[_Job]:
        """Running, then failed, then the rest, and the latest first in each."""
        most, running = self._limits.jobs, _taken_by(only, self._running.values())
        chosen = _in_turns(most, reversed(running), nlargest(most, running, key=_cost))
        return sorted([*chosen, *self._notable_ended(only)], key=_urgency, reverse=True)

    def _notable_ended(self, only: JobFilter = EVERY_JOB) -> list[_Job]:
        most, latest = self._limits.jobs, _taken_by(only, reversed(self._ended.values()))
        return _in_turns(
            most,
            (job for job in latest if job.state is JobState.FAILED),
            latest,
            nlargest(most, latest, key=_cost),
            (job for job in latest if job.parent and (job.key[0], job.parent) in self._running),
        )

    def _find(self, source: Source, id: str | None) -> _Job | None:
        if id is None:
            return None
        key = source.scope, id
        return self._running.get(key) or self._ended.get(key) or self._set_aside.get(key)

    def _add(self, source: Source, given: JobTerms | JobStatus, terms: JobTerms | None) -> _Job:
        usage = source.usage.job_row(given.id) or UsageRow()
        recipient = terms.recipient if terms else None
        job = _Job(
            source, given.id, given.starter, given.started, given.parent, usage, terms, recipient
        )
        job.account, job.conversation = given.account, given.conversation
        self._has_customers |= bool(job.account or job.conversation)
        if job.key not in self._running and (parent := self._find(source, job.parent)):
            parent.children += 1
        self._running[job.key] = job
        return job

    def _add_from_before_pruning(self, source: Source, status: JobStatus) -> None:
        terms = source.view.job_terms(status.id) or source.view.stopped_job_terms(status.id)
        job = self._add(source, status, terms)
        job.branch = Branch(job.id, status.branch, source, status.tests) if status.branch else None
        if status.ended is not None:
            job.state, job.reason, job.detail = status.state, status.reason, status.detail
            self._end(job, status.ended)

    def _end(self, job: _Job, at: float) -> None:
        job.ended = at
        self._ended[job.key] = self._running.pop(job.key)
        self._endings[job.state] += 1

    def _trim(self) -> None:
        if len(self._ended) > _SPARE * self._limits.jobs:
            kept = set(self._notable_ended())
            self._set_aside = {
                key: each
                for key, each in (self._set_aside | self._ended).items()
                if each not in kept and each.source.view.job_may_go_on(each.id)
            }
            self._ended = {key: each for key, each in self._ended.items() if each in kept}

    @_notes(ev.JobStarted)
    def _started(self, source: Source, event: ev.JobStarted) -> None:
        self._add(source, event.terms, event.terms)

    @_notes(ev.JobJoined)
    def _joined(self, source: Source, event: ev.JobJoined) -> None:
        """The log of the node that started it, where that is given too, knows more than this."""
        has_home = any(each.node == event.terms.home for each in self._sources)
        if not (has_home or self._find(source, event.terms.id)):
            self._add(source, event.terms, event.terms)

    @_notes(ev.Sent, ev.Arrived, ev.Refused)
    def _sent(self, source: Source, event: ev.MailEvent) -> None:
        message = event.message
        if job := self._find(source, message.job):
            if len(job.threads) < _MOST_LISTED:
                job.threads[message.thread] = None
            if message.id == job.id:
                job.request = message.body[:_LONGEST_REQUEST]

    @_notes(ev.Rerouted)
    def _rerouted(self, source: Source, event: ev.Rerouted) -> None:
        if job := self._find(source, event.id):
            job.recipient = event.alias

    @_notes(ev.JobAnswered)
    def _answered(self, source: Source, event: ev.JobAnswered) -> None:
        if job := self._find(source, event.message.reply_to):
            job.answer = message_json(event.letter, self._limits.job_answer) | {"step": self._step}

    @_notes(ev.JobEnded)
    def _job_ended(self, source: Source, event: ev.JobEnded) -> None:
        if branch := self._branch_of(source, event.id):
            branch.refresh()
        job = self._running.get((source.scope, event.id))
        if job and job.source is source:
            job.state, job.reason, job.detail = event.state, event.reason, event.detail
            self._end(job, event.at)

    @_notes(ev.JobTermsChanged)
    def _terms_changed(self, source: Source, event: ev.JobTermsChanged) -> None:
        if job := self._running.get((source.scope, event.terms.id)):
            job.terms = event.terms

    @_notes(ev.JobRetried)
    def _retried(self, source: Source, event: ev.JobRetried) -> None:
        key = source.scope, event.terms.id
        if job := self._ended.pop(key, None) or self._set_aside.pop(key, None):
            self._endings[job.state] -= 1
            self._running[key] = job
        else:
            job = self._add(source, event.terms, event.terms)
        job.state, job.reason, job.detail, job.ended = JobState.RUNNING, None, "", None
        job.terms, job.retries, job.retried_at = event.terms, job.retries + 1, event.at
        if job.branch:
            job.branch.changes = None

    def _branch_of(self, source: Source, id: str | None) -> Branch | None:
        job = self._find(source, id)
        return job.branch if job else None

    @_notes(ev.BranchOpened)
    def _branch_opened(self, source: Source, event: ev.BranchOpened) -> None:
        if job := self._find(source, event.job):
            job.branch = job.branch or Branch(job.id, event.name, source)

    @_notes(ev.TestsEnded)
    def _tests_ended(self, source: Source, event: ev.TestsEnded) -> None:
        if branch := self._branch_of(source, event.job):
            branch.add_run(event)

    @_notes(ev.BranchClosed)
    def _branch_closed(self, source: Source, event: ev.BranchClosed) -> None:
        if branch := self._branch_of(source, event.job):
            branch.close(event, self._step, self._limits)


def _taken_by(only: JobFilter, jobs: Iterable[_Job]) -> list[_Job]:
    return [job for job in jobs if only.takes(job.account, job.conversation)]


def _urgency(job: _Job) -> tuple[bool, bool, float, int, str]:
    is_running, has_failed = job.state is JobState.RUNNING, job.state is JobState.FAILED
    return is_running, has_failed, job.started, len(job.id), job.id


def _cost(job: _Job) -> tuple[int, int, int]:
    return job.usage.nanos, job.usage.tokens, job.usage.turns


def _in_turns(most: int, *rankings: Iterable[_Job]) -> list[_Job]:
    """The rankings take turns to choose, so that no kind of job crowds out the others."""
    turns = zip_longest(*(islice(ranking, most) for ranking in rankings))
    return list(dict.fromkeys(filter(None, chain.from_iterable(turns))))[:most]


def _json(job: _Job, doubted: Iterable[str], limits: SizeLimits) -> Json:
    scope, terms, usage = job.source.scope, job.terms, summed([job.usage])
    status = job.source.view.job(job.id) if job.state is JobState.RUNNING else None
    waiting_on = status.waiting_on if status else ()
    waits_for = status.waits_for if status else None
    budget = terms.budget if terms else None
    return usage | {
        "key": f"{scope}:{job.id}",
        "id": job.id,
        "scope": scope,
        "starter": job.starter,
        "recipient": job.recipient,
        "home": terms.home if terms else None,
        "request": job.request,
        "answer": job.answer,
        "state": job.state,
        "reason": job.reason,
        "detail": job.detail[:_LONGEST_DETAIL],
        "started": job.started,
        "ended": job.ended,
        "retries": job.retries,
        "retried_at": job.retried_at,
        "may_retry": may_retry(job.source.view, job.id),
        "doubted": list(doubted),
        "deadline": terms.deadline if terms else None,
        "budget": [
            {"name": name, "used": usage[name], "limit": limit}
            for name in ("cost", "tokens", "turns")
            if (limit := getattr(budget, name, None)) is not None
        ],
        "waiting_on": waiting_on[:_MOST_LISTED],
        "waiting_count": len(waiting_on),
        "waits_for": waits_for,
        "approvals": approvals_in(job.source, job.id, limits)
        if waits_for is WaitsFor.APPROVAL
        else [],
        "account": job.account,
        "conversation": job.conversation,
        "parent": job.parent,
        "child_count": job.children,
    }
