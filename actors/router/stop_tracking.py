"""What is kept of a job that has failed or was cancelled, so that a retry can put it back."""

from .. import events as ev
from ..dispatcher import TypeRegistry
from ..messages import Letter, Reason
from .job_table import RunningJob, StoppedJob
from .recent_sends import key_name
from .state import RouterState
from .step_tracking import reopen_ask_behind
from .wait_tracking import enter_conversation
from .work import ANSWER, CHILD

MOST_STOPPED_BYTES = 256_000_000  # of all stopped jobs' mail and replies together
_LETTER_BYTES = 1024

# Applied before `applies`, while the job and its work are still as they were.
tracks_stops = TypeRegistry()


@tracks_stops(ev.Refused)
def _refused(state: RouterState, event: ev.Refused) -> None:
    letter, job = event.letter, state.jobs.running.get(event.message.job or "")
    if job and event.reason is Reason.BUDGET and (letter.returned or letter.waited):
        job.unsent.append(letter)


@tracks_stops(ev.JobEnded)
def _job_ended(state: RouterState, event: ev.JobEnded) -> None:
    jobs, job = state.jobs, state.jobs.running[event.id]
    if event.reason is None:
        return
    awaits_answer = state.work.hold_of(ANSWER, event.id) is not None
    stopped = StoppedJob(job, state.record, state.work.losses.get(event.id, {}), awaits_answer)
    stopped.unwanted = event.unwanted
    stopped.deferred = [ev.Deferred(event.at, each.message.sender, each) for each in job.unsent]
    lost = [loss.letter for loss in stopped.losses.values()]
    _weigh(state, stopped, job.answer, *job.unsent, *lost)
    job.unsent = []
    if parent := jobs.being_stopped(job.terms.parent, state.record):
        parent.children.append(event.id)
        jobs.with_parent[event.id] = stopped
    else:
        jobs.retryable[event.id] = stopped


@tracks_stops(ev.Dropped)
def _dropped(state: RouterState, event: ev.Dropped) -> None:
    if stopped := state.jobs.being_stopped(event.message.job, state.record):
        stopped.mail.append(event)
        steps = state.steps.get(key_name(event.alias, event.message.id))
        _weigh(state, stopped, event.letter, more=steps.weight() if steps else 0)


@tracks_stops(ev.DeferralEnded)
def _deferral_ended(state: RouterState, event: ev.DeferralEnded) -> None:
    kept = state.deferred[event.id]
    if event.reason and (stopped := state.jobs.being_stopped(kept.message.job, state.record)):
        stopped.deferred.append(kept)
        _weigh(state, stopped, kept.letter)


def _weigh(state: RouterState, stopped: StoppedJob, *letters: Letter | None, more: int = 0) -> None:
    size = more + sum(letter.size + _LETTER_BYTES for letter in letters if letter)
    stopped.size += size
    state.jobs.stopped_bytes += size


@tracks_stops(ev.JobRetried)
def _job_retried(state: RouterState, event: ev.JobRetried) -> None:
    terms, stopped = event.terms, _take(state, event.terms.id)
    assert stopped
    job = state.jobs.running[terms.id] = stopped.job
    if terms.deadline != job.terms.deadline:
        job.retried_at = event.at
    job.terms, job.reason, job.detail = terms, None, ""
    state.jobs.ended.pop(terms.id, None)
    if branch := state.jobs.branches.get(terms.id):
        branch.failures, branch.is_closed = 0, False
        branch.void_tests()
    state.usage.apply(event)
    state.add_timer(terms.deadline, terms.id)
    work = state.work
    work.scopes[terms.id], work.touched[terms.id] = {}, None
    work.add(terms.parent, CHILD, terms.id)
    enter_conversation(state, job)
    if stopped.awaits_answer:
        work.add(terms.id, ANSWER, terms.id)
    if stopped.losses:
        work.losses[terms.id] = stopped.losses
    for loss in stopped.losses.values():
        loss.told, loss.made_up_by = (), ""
    for kept in stopped.deferred:
        reopen_ask_behind(state, kept.letter)


@tracks_stops(ev.JobDiscarded)
def _job_discarded(state: RouterState, event: ev.JobDiscarded) -> None:
    discard(state, event.id)


def trim_stopped(state: RouterState) -> None:
    jobs, most = state.jobs, state.config.limits.dead_letters
    while (most is not None and len(jobs.retryable) > most) or (
        jobs.stopped_bytes > MOST_STOPPED_BYTES and len(jobs.retryable) > 1
    ):
        discard(state, next(iter(jobs.retryable)))


def discard(state: RouterState, id: str) -> None:
    """The job can no longer be retried, and nor can the children that were cancelled with it."""
    ids = [id]
    while ids:
        if stopped := _take(state, ids.pop()):
            release(state, stopped.job)
            ids += stopped.children


def release(state: RouterState, job: RunningJob) -> None:
    """The job is over for good. Its keys count as new, and its dead letters keep their steps."""
    state.release_keys(job)
    for id in job.sends:
        state.job_sends.pop(id, None)
    for name in job.shelved:
        state.forget_shelved(name)


def _take(state: RouterState, id: str) -> StoppedJob | None:
    jobs = state.jobs
    if stopped := jobs.retryable.pop(id, None) or jobs.with_parent.pop(id, None):
        jobs.stopped_bytes -= stopped.size
    return stopped
