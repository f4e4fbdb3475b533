"""A conversation's top-level jobs run one at a time, in the order that they were started.

Each is `active`, `queued` or `aside`. The mail of a queued job is suspended, so it holds up nothing
else in its mailbox. A child has no place of its own, and so never queues behind its parent.

An active job that only waits for a person stands aside, if another is queued. Say that Jane asks
for a refund, which needs approval, and then asks where her parcel is: that is answered meanwhile.
Once approved, the refund queues again, ahead of all newer jobs. But a handler that is waiting in an
`ask` goes on at once, since it holds a place that the active job may need.
"""

from .. import events as ev
from ..jobs import Standing
from ..messages import OPERATOR, WaitsFor
from ..protocol import IsInHandler
from .context import RouterContext, Routine
from .job_table import RunningJob
from .state import RouterState
from .work import ASK, DEFERRED, Hold


def queue_if_busy(context: RouterContext, id: str) -> None:
    """For a job that has just been started or retried."""
    job = context.state.jobs.running[id]
    if job.standing:
        jobs = context.state.jobs.beside(job)
        if len(jobs.active) > 1 or jobs.queued:
            _change(context, job, Standing.QUEUED)


def review_job(context: RouterContext, id: str) -> Routine[None]:
    """Its work has changed."""
    state, head = context.state, context.state.jobs.head_of(id)
    if head is None or head.standing is Standing.QUEUED:
        return
    if head.standing is Standing.ACTIVE:
        state.touched_conversations[head.terms.audience] = None
        return
    work = list(state.work.with_children(head.terms.id, Hold.WAITING))
    if work and not _only_waits_for_a_person(state, head):
        is_under_way = False
        for _, holder, item in work:
            if context.is_local(holder) and (yield holder, IsInHandler(item)):
                is_under_way = True
        _change(context, head, Standing.ACTIVE if is_under_way else Standing.QUEUED)


def next_to_resume(context: RouterContext, conversation: str) -> list[ev.MailSuspended]:
    """Let the next job start if it may. The result is its mail, for the caller to resume."""
    state, jobs = context.state, context.state.jobs.conversations.get(conversation)
    if jobs is None or not jobs.queued:
        return []
    for job in [state.jobs.running[id] for id in jobs.active]:
        if _only_waits_for_a_person(state, job):
            _change(context, job, Standing.ASIDE)
    if jobs.active:
        return []
    _change(context, job := state.jobs.running[jobs.queued[0]], Standing.ACTIVE)
    family = dict.fromkeys(scope for scope, _, _ in state.work.with_children(job.terms.id))
    mail = (each for id in family for each in state.suspended.of_job(job.terms.account, id))
    return [each for each in mail if each.waits_for is WaitsFor.CONVERSATION]


def _change(context: RouterContext, job: RunningJob, standing: Standing) -> None:
    context.emit(ev.JobStandingChanged, job.terms.starter, job.terms.id, standing)


def _only_waits_for_a_person(state: RouterState, job: RunningJob) -> bool:
    """That is the operator, or whoever started the job from outside any other."""
    people = (OPERATOR,) if job.terms.parent else (OPERATOR, job.terms.starter)
    has_asked, stalled, other_mail = False, set(), set()
    for _, holder, id in state.work.with_children(job.terms.id, Hold.WAITING):
        sent = state.sent(id)
        if holder == ASK:
            has_asked |= state.asks[id].recipient in people
        elif holder == DEFERRED and state.deferred[id].provisional:
            pass
        elif sent is None:
            return False
        elif holder in people and sent.is_question:
            has_asked = True
        elif _is_waiting(state, holder, id):
            stalled.add((holder, sent.thread))
        else:
            other_mail.add((holder, sent.thread))
    return has_asked and other_mail <= stalled


def _is_waiting(state: RouterState, alias: str, id: str) -> bool:
    """The handler of this message waits for other work, which has an item of its own."""
    is_in_ask = id in state.waits_of.get(alias, ())
    return is_in_ask or state.suspended.reason(alias, id) is WaitsFor.APPROVAL
