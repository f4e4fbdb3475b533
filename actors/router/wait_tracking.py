"""How events change the suspended mail, and each job's place in its conversation."""

from .. import events as ev
from ..dispatcher import TypeRegistry
from ..jobs import Standing
from ..messages import WaitsFor
from .job_table import RunningJob
from .state import ACCOUNT_TIMER, RouterState, applies

# Applied only while some mail is suspended.
tracks_suspended = TypeRegistry()


def enter_conversation(state: RouterState, job: RunningJob) -> None:
    """For a job that has been started or retried."""
    if job.terms.conversation:
        state.work.watched.add(job.terms.id)
        if state.jobs.head_of(job.terms.parent) is None:
            set_standing(state, job, Standing.ACTIVE)


def set_standing(state: RouterState, job: RunningJob, standing: Standing | None) -> None:
    state.jobs.set_standing(job, standing)
    state.touched_conversations[job.terms.audience] = None


@applies(ev.JobStandingChanged)
def _standing_changed(state: RouterState, event: ev.JobStandingChanged) -> None:
    set_standing(state, state.jobs.running[event.id], event.standing)


@applies(ev.MailSuspended)
def _suspended(state: RouterState, event: ev.MailSuspended) -> None:
    is_first = event.account not in state.suspended.halted
    state.suspended.add(event)
    _touch(state, event.job)
    if event.waits_for is WaitsFor.BUDGET and event.account and is_first:
        until = state.jobs.accounts.mail_halted_until(event.account)
        state.add_timer(until, ACCOUNT_TIMER + event.account)


@tracks_suspended(ev.MailResumed)
def _resumed(state: RouterState, event: ev.MailResumed) -> None:
    state.suspended.remove(event.alias, event.id)
    _touch(state, state.work.scope_of(event.alias, event.id))
    state.maybe_stranded.add(event.alias)


def _touch(state: RouterState, job: str | None) -> None:
    if job is not None and job in state.work.watched:
        state.work.touched[job] = None


@tracks_suspended(ev.Acked)
def _acked(state: RouterState, event: ev.Acked) -> None:
    for id in event.ids:
        state.suspended.remove(event.alias, id)


@tracks_suspended(ev.Dropped, ev.DeadLettered)
def _gone(state: RouterState, event: ev.MailEvent) -> None:
    state.suspended.remove(event.alias, event.message.id)


@tracks_suspended(ev.Answered)
def _answered(state: RouterState, event: ev.Answered) -> None:
    if event.awaited:
        state.suspended.remove(event.alias, event.message.id)
