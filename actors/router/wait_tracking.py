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
    is_first = not state.suspended.first_in_line(event.account or "", event.alias)
    state.suspended.note_taken(event.alias, event.id)
    state.suspended.add(event)
    _touch(state, event.job)
    if event.waits_for is WaitsFor.BUDGET and event.account and is_first:
        until = state.jobs.accounts.mail_halted_until(event.account)
        state.add_timer(until, ACCOUNT_TIMER + event.account)


@tracks_suspended(ev.MailResumed)
def _resumed(state: RouterState, event: ev.MailResumed) -> None:
    suspended, alias = state.suspended, event.alias
    was, scope = suspended.remove(alias, event.id), state.work.scope_of(alias, event.id)
    _touch(state, scope)
    state.maybe_stranded.add(alias)
    account = was.account if was and was.waits_for is WaitsFor.BUDGET else None
    if account and suspended.first_in_line(account, alias):
        if scope and _is_alone(state, scope, alias, event.id):
            suspended.set_leader(account, alias, event.id)
        else:
            suspended.move_on(account, alias)


def _is_alone(state: RouterState, scope: str, alias: str, id: str) -> bool:
    """Its job has no other mail at that session that it could have to wait for."""
    items = (item.partition(" ") for item, hold in state.work.scopes[scope].items() if hold)
    others = (other for holder, _, other in items if holder == alias and other != id)
    return all(state.suspended.reason(alias, other) for other in others)


@tracks_suspended(ev.Started)
def _started(state: RouterState, event: ev.Started) -> None:
    state.suspended.note_taken(event.alias, event.id)


@tracks_suspended(ev.Seen)
def _seen(state: RouterState, event: ev.Seen) -> None:
    for id in event.ids:
        state.suspended.note_taken(event.alias, id)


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
