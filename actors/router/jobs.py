"""A job's answer and its end."""

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..errors import no_such_job
from ..jobs import JobState, job_wait_id
from ..messages import CALLBOARD, HANDLER_FAILURES, Letter, Reason, Status
from ..outcomes import Delivery
from ..protocol import DropMail, EndIfSpent, SetAlarm
from . import asks
from .context import RouterContext, Routine, routines
from .job_table import RunningJob
from .recent_sends import key_name
from .remote import reports
from .remote.outgoing import forward
from .work import ANSWER, ASK, CHILD, DEFERRED, Hold

# A notice with one of these reasons says that the first message will never be handled.
_FATAL = (
    *HANDLER_FAILURES,
    *(Reason.LEFT, Reason.REJECTED, Reason.EXPIRED, Reason.WITHDRAWN),
)
_STOPS = (Reason.CANCELLED, Reason.DEADLINE, Reason.BUDGET, Reason.UNPRICED, Reason.FORGOTTEN)


def _replied_to(context: RouterContext, letter: Letter) -> RunningJob | None:
    """The job, if this is a reply to its first message that goes to its starter."""
    message = letter.message
    job = context.state.jobs.running.get(message.reply_to or "")
    return job if job and message.job == job.terms.id and message.to == job.terms.starter else None


def is_answer(context: RouterContext, letter: Letter) -> bool:
    job = _replied_to(context, letter)
    return job is not None and job.answer is None and letter.wakes


def unless_second_answer(context: RouterContext, letter: Letter) -> Letter:
    """A second answer is late mail outside the job, or a starter that never reads would hold it."""
    if not (letter.wakes and _replied_to(context, letter)):
        return letter
    return evolve(letter, message=evolve(letter.message, job=None, late=True))


def take_answer(context: RouterContext, letter: Letter) -> Delivery:
    message = letter.message
    home = context.state.jobs.running[message.reply_to or ""].terms.home
    verdict = Delivery(message.to, Status.DELIVERED)
    if home:
        (verdict,) = forward(context, letter, home, (message.to,))
    if verdict.reason is None:
        context.emit(ev.JobAnswered, message.to, letter=letter)
        reports.report_answer(context, letter)
    return verdict


def take_notice(context: RouterContext, notice: Letter) -> Routine[bool]:
    """True if the notice is dealt with: a starter hears of its job through the job."""
    state, message = context.state, notice.message
    reason = Reason(message.data["reason"])
    if state.jobs.stopped(message.job):
        return True
    job = state.jobs.running.get(message.reply_to or "")
    if job is None or message.to != job.terms.starter:
        return False
    if reason in _FATAL and job.answer is None:
        yield from end(context, job, JobState.FAILED, reason, message.body)
    elif reason is not Reason.PAUSED and job.answer is None:
        context.emit(ev.JobSetBack, message.to, id=job.terms.id, reason=reason, detail=message.body)
    return True


def end(
    context: RouterContext,
    job: RunningJob,
    state: JobState,
    reason: Reason | None = None,
    detail: str = "",
    told_by: str | None = None,
    *,
    unwanted: bool = False,
) -> Routine[None]:
    """Unless it has gone quiet by itself, all that is left of it is withdrawn, children too."""
    ending = [(job, state, reason, detail)]
    while ending:
        job, state, reason, detail = ending.pop()
        id = job.terms.id
        is_quiet = reason is None or not context.state.work.items(id, least=Hold.WAITING)
        left = [] if is_quiet and reason not in _STOPS else context.state.work.items(id)
        reports.report_end(context, job, state, reason, detail, told_by)
        context.emit(ev.JobEnded, job.terms.starter, id, state, reason, detail, unwanted)
        for holder, item in left:
            assert reason
            if holder == CHILD:
                why = f"The job {id}, which started it, has ended."
                ending.append(
                    (context.state.jobs.running[item], JobState.CANCELLED, Reason.CANCELLED, why)
                )
            elif holder == DEFERRED:
                sender = context.state.deferred[item].alias
                context.emit(ev.DeferralEnded, sender, id=item, reason=reason)
            elif holder == ASK and (ask := context.state.asks.get(item)):
                asks.fail(context, ask.asker, item, ask.key, reason, f"Its job has ended. {detail}")
            elif context.is_local(holder):
                yield holder, DropMail(item, reason)
        told_by, unwanted = None, False


def end_when_quiet(context: RouterContext, job: RunningJob) -> Routine[None]:
    if job.answer:
        yield from end(context, job, JobState.DONE)
        return
    detail = job.detail or (
        f"All its work was done, and {job.terms.recipient} had not answered. A handler answers by "
        "returning a str, or later by sending with reply_to=job.id."
    )
    yield from end(context, job, JobState.FAILED, job.reason or Reason.NO_ANSWER, detail)


def end_for_budget(context: RouterContext, job: RunningJob, allowance: str) -> Routine[None]:
    way_out = "Retry it with a larger one."
    if job.terms.parent:
        way_out += " If its parent has ended too, raise the budget in its start, and retry that."
    detail = f"Its budget ({allowance}) is spent. {way_out}"
    yield from end(context, job, JobState.FAILED, Reason.BUDGET, detail)


def end_for_deadline(context: RouterContext, job: RunningJob) -> Routine[None]:
    seconds = (job.terms.deadline or 0) - (job.retried_at or job.terms.started)
    detail = f"Its deadline of {seconds:g} s has passed. Retry it with a later one."
    yield from end(context, job, JobState.FAILED, Reason.DEADLINE, detail)


def fail_those_awaiting(context: RouterContext, alias: str) -> Routine[None]:
    """A reader is leaving, and has acknowledged these jobs' first messages without answering."""
    state = context.state
    for id in [id for id, job in state.jobs.running.items() if job.terms.recipient == alias]:
        if state.work.hold_of(ANSWER, id):
            detail = f"{alias} left the board without answering. Start it at another session."
            yield from end(context, state.jobs.running[id], JobState.FAILED, Reason.LEFT, detail)


@routines(EndIfSpent)
def _end_if_spent(context: RouterContext, request: EndIfSpent) -> Routine[None]:
    if over := context.state.jobs.over_budget(request.job):
        yield from end_for_budget(context, *over)


@routines(cmd.Cancel)
def _cancel(context: RouterContext, cancel: cmd.Cancel) -> Routine[None]:
    if job := context.state.jobs.running.get(cancel.job):
        ending = JobState.CANCELLED, Reason.CANCELLED, "It was cancelled."
        yield from end(context, job, *ending, unwanted=cancel.by == job.terms.starter)
    elif cancel.job not in context.state.jobs.ended:
        context.dispatcher.result = no_such_job(cancel.job)


@routines(cmd.AwaitJob)
def _await_job(context: RouterContext, wait: cmd.AwaitJob) -> None:
    """The result is a `Refusal` if the wait could never end."""
    state, job = context.state, context.state.jobs.running.get(wait.job)
    if job is None or job.answer:
        ended = state.jobs.ended.get(wait.job)
        if ended and key_name(CHILD, wait.job) in state.work.losses.get(ended.parent or "", ()):
            context.emit(ev.JobChecked, wait.alias, id=wait.job)
        return
    id, recipient = job_wait_id(wait.job, wait.alias, wait.handling), job.terms.recipient
    refusal = asks.cycle(state, wait.alias, wait.handling, recipient, wait.job, wait.job)
    context.dispatcher.result = refusal
    if not (refusal or id in state.asks):
        context.emit(
            ev.Asked,
            wait.alias,
            id=id,
            recipient=recipient,
            digest="",
            blocks=True,
            handling=wait.handling,
            job=wait.job,
        )


@routines(SetAlarm)
def _set_alarm(context: RouterContext, request: SetAlarm) -> None:
    set_alarm(context)


def set_alarm(context: RouterContext) -> None:
    """The board has one alarm, and no snapshot holds it. Each tick sets it anew from the state."""
    if context.state.timers:
        context.dispatcher.set_alarm(context.state.timers[0][0], CALLBOARD)
