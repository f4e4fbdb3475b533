"""The lines about a job."""

from typing import Any

from attrs import asdict

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.dispatcher import TypeRegistry
from callboard.actors.jobs import JobState, JobTerms, Standing, TestResult
from callboard.core.base.times import shown

from ..diffstat import split_total
from .line import LogLine, line_of, owners, quoted

describers = TypeRegistry()


@describers(ev.JobStarted)
def _job_started(record: Record, event: ev.JobStarted) -> LogLine:
    terms = event.terms
    text = f"{terms.starter} starts job {terms.id} at {terms.recipient}{_terms(terms)}"
    others = (terms.starter, terms.recipient)
    return line_of(record, event, "job_start", text, asdict(terms), others, **_about(terms))


@describers(ev.JobRetried)
def _job_retried(record: Record, event: ev.JobRetried) -> LogLine:
    terms = event.terms
    text, others = f"job {terms.id} is retried{_terms(terms)}", (terms.recipient,)
    return line_of(record, event, "job_retry", text, asdict(terms), others, **_about(terms))


@describers(ev.JobTermsChanged)
def _job_terms_changed(record: Record, event: ev.JobTermsChanged) -> LogLine:
    terms = event.terms
    text = f"job {terms.id} has new terms{_terms(terms)}"
    return line_of(record, event, "job_retry", text, asdict(terms), **_about(terms))


@describers(ev.JobDiscarded)
def _job_discarded(record: Record, event: ev.JobDiscarded) -> LogLine:
    text = f"job {event.id} can no longer be retried"
    return line_of(record, event, "job_discard", text, id=event.id, job=event.id)


@describers(ev.JobJoined)
def _job_joined(record: Record, event: ev.JobJoined) -> LogLine:
    terms = event.terms
    text = f"job {terms.id} comes from node {event.node}{_terms(terms)}"
    facts = asdict(terms) | {"node": event.node}
    return line_of(record, event, "job_join", text, facts, id=terms.id, job=terms.id, routine=True)


def _about(terms: JobTerms) -> dict[str, Any]:
    names = {"account": terms.account, "conversation": terms.conversation}
    return {"id": terms.id, "job": terms.id, **names}


def _terms(terms: JobTerms) -> str:
    budget = asdict(terms.budget) if terms.budget else {}
    remarks = [f"child of {terms.parent}"] if terms.parent else []
    remarks += owners(terms.account, terms.conversation)
    remarks += [f"{name} up to {most:.10g}" for name, most in budget.items() if most is not None]
    remarks += [] if terms.deadline is None else [f"deadline {shown(terms.deadline)}"]
    return f" ({', '.join(remarks)})" if remarks else ""


_STANDINGS = {
    Standing.ACTIVE: "has its turn in its conversation",
    Standing.QUEUED: "waits for its turn in its conversation",
    Standing.ASIDE: "only waits for a person, and lets the next of its conversation start",
}


@describers(ev.JobStandingChanged)
def _standing_changed(record: Record, event: ev.JobStandingChanged) -> LogLine | None:
    """A job may queue and have its turn in one command, and only the last of these is told."""
    changes = [
        e for e in record.events if isinstance(e, ev.JobStandingChanged) and e.id == event.id
    ]
    if event is not changes[-1]:
        return None
    text, facts = f"job {event.id} {_STANDINGS[event.standing]}", {"standing": event.standing}
    return line_of(record, event, "job_standing", text, facts, id=event.id, job=event.id)


@describers(ev.ScheduleRan)
def _schedule_ran(record: Record, event: ev.ScheduleRan) -> LogLine:
    outcome = f"started job {event.job}" if event.job else f"started no job: {event.detail}"
    text = f"the schedule {event.name}, due at {shown(event.due)}, {outcome}"
    facts = {"name": event.name, "due": event.due, "detail": event.detail}
    return line_of(record, event, "schedule_run", text, facts, id=event.job, job=event.job)


_JOB_ENDS = {JobState.DONE: "is done", JobState.CANCELLED: "is cancelled"}


@describers(ev.JobEnded)
def _job_ended(record: Record, event: ev.JobEnded) -> LogLine:
    text = f"job {event.id} {_JOB_ENDS.get(event.state) or f'fails ({event.reason})'}"
    text += f": {event.detail}" if event.detail else ""
    facts = {"state": event.state, "reason": event.reason, "detail": event.detail}
    return line_of(record, event, "job_end", text, facts, id=event.id, job=event.id)


@describers(ev.JobSetBack)
def _job_set_back(record: Record, event: ev.JobSetBack) -> LogLine:
    text = f"job {event.id} will fail as {event.reason} unless it is answered: {event.detail}"
    facts = {"reason": event.reason, "detail": event.detail}
    return line_of(record, event, "job_setback", text, facts, id=event.id, job=event.id)


@describers(ev.BranchOpened)
def _branch_opened(record: Record, event: ev.BranchOpened) -> LogLine:
    text = f"job {event.job} works on the branch {quoted(event.name)}"
    return line_of(record, event, "branch", text, {"branch": event.name}, job=event.job)


@describers(ev.TestsDue)
def _tests_due(record: Record, event: ev.TestsDue) -> LogLine:
    text, facts = f"job {event.job} waits for its tests", {"round": event.round}
    return line_of(record, event, "tests_due", text, facts, job=event.job, routine=True)


@describers(ev.TestsEnded)
def _tests_ended(record: Record, event: ev.TestsEnded) -> LogLine:
    ended = f"{event.result} in {event.seconds:.3g} s" if event.result else "did not run"
    why = "" if event.result is TestResult.PASSED else f": {quoted(event.detail)}"
    names = ("commit", "result", "detail", "seconds", "reason")
    facts = {name: getattr(event, name) for name in names}
    text = f"the tests of job {event.job} {ended}{why}"
    return line_of(record, event, "tests", text, facts, job=event.job)


@describers(ev.BranchClosed)
def _branch_closed(record: Record, event: ev.BranchClosed) -> LogLine:
    total, _ = split_total(event.diffstat)
    text = f"job {event.job} leaves {quoted(total) if event.commit else 'no change'}"
    facts = {"commit": event.commit, "diffstat": event.diffstat, "diff": event.diff}
    return line_of(record, event, "branch_end", text, facts, job=event.job)
