"""How events change the jobs, the deferred sends, and the work that is under way."""

from attrs import asdict, evolve

from .. import events as ev
from ..dispatcher import TypeRegistry
from ..messages import OPERATOR, Letter, Status
from ..usage import UsageRow, used_in
from .job_table import EndedJob, RunningJob
from .recent_sends import key_name
from .remote.state import UNDECIDED
from .state import RouterState, applies
from .stop_tracking import discard, release, trim_stopped
from .wait_tracking import enter_conversation, set_standing
from .work import (
    ANSWER,
    ASK,
    CHILD,
    DEFERRED,
    NODE,
    PENDING,
    REMOTE,
    TURN,
    WHOLE_PART,
    Debts,
    Hold,
    thread_scope,
)

# Applied after `applies`, and only while some job or thread is being tracked.
tracks = TypeRegistry()


@applies(ev.JobStarted, ev.JobJoined)
def _job_started(state: RouterState, event: ev.JobStarted | ev.JobJoined) -> None:
    terms = event.terms
    state.usage.apply(event)
    job = state.jobs.running.setdefault(terms.id, RunningJob(terms))
    state.work.scopes.setdefault(terms.id, {})
    state.work.add(terms.parent, CHILD, terms.id)
    state.add_timer(terms.deadline, terms.id)
    enter_conversation(state, job)
    if isinstance(event, ev.JobJoined):
        job.terms, job.reports_to, job.reported = terms, event.node, job.reported or UsageRow()
        job.spent = None
        state.work.touched[terms.id] = None


@applies(ev.JobAnswered)
def _job_answered(state: RouterState, event: ev.JobAnswered) -> None:
    job = state.jobs.running[event.message.reply_to or ""]
    job.answer, job.answer_record = event.letter, state.record
    state.work.remove(ANSWER, job.terms.id)
    _release_reader(state, event.letter)
    _end_waits(state, job, event.at)


@applies(ev.JobSetBack)
def _job_set_back(state: RouterState, event: ev.JobSetBack) -> None:
    job = state.jobs.running[event.id]
    job.reason, job.detail = event.reason, event.detail
    state.work.remove(ANSWER, event.id)


@applies(ev.JobEnded)
def _job_ended(state: RouterState, event: ev.JobEnded) -> None:
    state.usage.apply(event)
    job = state.jobs.running.pop(event.id)
    if job.standing:
        set_standing(state, job, None)
    state.work.close(event.id)
    state.work.remove(CHILD, event.id)
    _end_waits(state, job, event.at)
    if event.reason is None:
        release(state, job)
    ended = state.jobs.ended[event.id] = EndedJob(
        starter=job.terms.starter,
        state=event.state,
        started=job.terms.started,
        ended=event.at,
        reason=event.reason,
        detail=event.detail,
        parent=job.terms.parent,
        home=job.terms.home,
        account=job.terms.account,
        conversation=job.terms.conversation,
        schedule=job.terms.schedule,
        forgotten=job.forgotten,
    )
    most = state.config.limits.remember
    while most is not None and len(state.jobs.ended) > most:
        discard(state, oldest := state.jobs.ended.popitem(last=False)[0])
        state.jobs.branches.pop(oldest, None)
        state.jobs.said.pop(oldest, None)
        state.jobs.spanning.pop(oldest, None)
    trim_stopped(state)
    if job.answer and job.terms.home is None and not job.forgotten:
        ended.answer, ended.answer_record = job.answer.message.id, job.answer_record
        state.kept_replies.keep(job.answer)


def _end_waits(state: RouterState, job: RunningJob, at: float) -> None:
    for id in job.waits:
        state.drop_ask(id, at)
    job.waits = ()


@applies(ev.Said)
def _said(state: RouterState, event: ev.Said) -> None:
    for job in state.jobs.with_ancestors(event.job):
        state.jobs.said.setdefault(job, []).append(state.record)


@applies(ev.JobReported)
def _job_reported(state: RouterState, event: ev.JobReported) -> None:
    state.usage.apply(event)
    _count_finished(state, event.report.id, event.node, event.report.finished)
    if job := state.jobs.running.get(event.report.id):
        if spent := event.report.spent:
            zeros = {name: 0 for name, left in asdict(spent).items() if left == 0}
            job.terms = evolve(job.terms, budget=evolve(job.terms.budget or spent, **zeros))
        if event.report.answered:
            state.work.remove(ANSWER, job.terms.id)
    _touch(state, event.report.id)
    for seq in event.report.handled:
        _stop_tracking(state, event.report.id, event.node, seq)


@applies(ev.Owed)
def _owed(state: RouterState, event: ev.Owed) -> None:
    state.work.scopes.setdefault(event.scope, {})
    debts, name = (
        state.work.debts.setdefault(event.scope, Debts()),
        key_name(event.node, str(event.seq)),
    )
    debts.owed[name], debts.via[event.id] = event, name
    state.work.touched[event.scope] = None


def _stop_tracking(state: RouterState, scope: str, node: str, seq: int) -> None:
    if scope in state.work.scopes:
        for holder, id in state.work.sent_to(scope, node, seq):
            state.work.remove(holder, id)
        _close_if_unneeded(state, scope)


def _close_if_unneeded(state: RouterState, scope: str) -> None:
    """A thread is tracked only while a provisional reply or another node may wait for it."""
    work = state.work
    if scope not in work.scopes or scope in state.jobs.running or scope in work.debts:
        return
    is_awaited = any(holder.startswith((REMOTE, TURN)) for holder, _ in work.items(scope))
    if not (is_awaited or provisional_in(state, scope)):
        work.close(scope)


def close_released_threads(state: RouterState) -> None:
    """At the end of each record, whether it was decided or restored."""
    while state.work.released:
        _close_if_unneeded(state, state.work.released.pop())


def _left_mailbox(state: RouterState, alias: str, id: str) -> None:
    state.work.remove(alias, id)
    if scope := state.work.scope_of(TURN + alias, id):
        state.work.remove(TURN + alias, id)
        state.work.released.append(scope)


@tracks(ev.Sent, ev.Deferred)
def _inherit_debt(state: RouterState, event: ev.MailEvent) -> None:
    if state.work.debts:
        letter, message = event.letter, event.message
        debts = state.work.debts.get(letter.sent_from_job or thread_scope(message.thread))
        causes = letter.handling, letter.cause, letter.led_by
        if debts and (debt := next((debts.via[id] for id in causes if id in debts.via), None)):
            debts.via.setdefault(message.id, debt)


@applies(ev.Deferred)
def _deferred(state: RouterState, event: ev.Deferred) -> None:
    message = event.message
    state.deferred[message.id] = event
    state.add_timer(event.due, message.id)
    if event.provisional:
        scope = message.job or thread_scope(message.thread)
        state.work.scopes.setdefault(scope, {})
        state.work.touched[scope] = None
        for holder, _, id in (item.partition(" ") for item in event.waits_for):
            state.work.add(scope, holder, id)
    state.work.add_for(event.letter, DEFERRED, Hold.WAITING if event.letter.wakes else Hold.NONE)


@applies(ev.Queued)
def _queued(state: RouterState, event: ev.Queued) -> None:
    state.send_lines.put(event)
    state.add_timer(event.until, event.id)


@applies(ev.DeferralEnded)
def _deferral_ended(state: RouterState, event: ev.DeferralEnded) -> None:
    state.send_lines.remove(event.id)
    ended = state.deferred.pop(event.id)
    state.work.remove(DEFERRED, event.id)
    if ended.provisional:
        _close_if_unneeded(state, thread_scope(ended.message.thread))


def touch_lines(state: RouterState, event: ev.Event) -> None:
    """Note the lines of deferred sends that this event may let move."""
    if isinstance(event, ev.Acked | ev.Dropped | ev.DeadLettered | ev.Released):
        groups = state.directory.groups_of(event.alias)
        state.send_lines.touch(event.alias, *(f"#{group}" for group in groups))
    elif isinstance(event, ev.Configured | ev.Joined | ev.Updated | ev.Left | ev.Learned):
        state.send_lines.touch_all()


def provisional_in(state: RouterState, scope: str) -> list[Letter]:
    """Oldest first."""
    if not state.deferred:
        return []
    kept = (state.deferred[id] for holder, id in state.work.items(scope) if holder == DEFERRED)
    return [event.letter for event in kept if event.provisional]


def may_be_awaited(state: RouterState, scope: str) -> bool:
    """Whether a handler, here or on another node, may be waiting for some of this scope's work."""
    job, debts = state.jobs.running.get(scope), state.work.debts.get(scope)
    if job and (job.waits or job.terms.parent):
        return True
    if debts and any(debt.awaited for debt in debts.owed.values()):
        return True
    if not state.deferred:
        return False
    questions = (state.sent(reply.cause) for reply in provisional_in(state, scope))
    return any(question and question.unanswered_ask for question in questions)


@tracks(ev.Decided, ev.Released, ev.Retried)
def _taken(state: RouterState, event: ev.Verdict) -> None:
    letter = event.letter
    if event.delivery.status is not Status.REFUSED:
        holds = letter.wakes or bool(letter.waits_for_budget and letter.message.job)
        holds = holds and (event.alias != OPERATOR or letter.message.question)
        state.work.add_for(letter, event.alias, Hold.WAITING if holds else Hold.NONE)
        if letter.starts and (job := state.jobs.running.get(letter.message.id)) and not job.answer:
            state.work.add_for(letter, ANSWER)
        _touch(state, letter.message.job)


@tracks(ev.Started)
def _started(state: RouterState, event: ev.Started) -> None:
    state.work.change(event.alias, event.id, Hold.IN_HANDLER)
    state.work.remove(ANSWER, event.id)
    if branches := state.jobs.branches:
        job = state.jobs.outermost(state.work.scope_of(event.alias, event.id))
        if job in branches:
            branches[job].void_tests()


@tracks(ev.Acked)
def _acked(state: RouterState, event: ev.Acked) -> None:
    for id in event.ids:
        _left_mailbox(state, event.alias, id)


@tracks(ev.Dropped, ev.DeadLettered)
def _gone(state: RouterState, event: ev.MailEvent) -> None:
    _left_mailbox(state, event.alias, event.message.id)


@tracks(ev.Asked)
def _asked(state: RouterState, event: ev.Asked) -> None:
    if question := state.sent(event.id):
        state.work.add(state.work.scope_for(question.job, question.thread), ASK, event.id)


@tracks(ev.Answered)
def _answered(state: RouterState, event: ev.Answered) -> None:
    if event.awaited:
        state.work.remove(event.alias, event.message.id)
        _release_reader(state, event.letter)


def _release_reader(state: RouterState, reply: Letter) -> None:
    """A reader that has answered need not acknowledge for its job to end."""
    reader, question = reply.message.sender, reply.message.reply_to or ""
    if state.work.hold_of(reader, question) is Hold.WAITING:
        state.work.change(reader, question, Hold.NONE)


@tracks(ev.Charged)
def _charged(state: RouterState, event: ev.Charged) -> None:
    _touch(state, event.job)


def _touch(state: RouterState, job: str | None) -> None:
    """Its usage has changed, which other nodes may need to hear."""
    for each in state.jobs.lineage(job) if state.remote.identity else ():
        if each.terms.home or each.terms.budget:
            state.work.touched[each.terms.id] = None


@tracks(ev.Forwarded)
def _forwarded(state: RouterState, event: ev.Forwarded) -> None:
    terms, report = event.waybill.job, event.waybill.report
    if report is None:
        state.work.add_for(event.letter, f"{PENDING}{event.node}:{event.waybill.seq}")
        if event.waybill.tracked:
            recipients = event.waybill.recipients
            sole = recipients[0] if len(recipients) == 1 else ""
            state.work.add_for(event.letter, f"{REMOTE}{event.node}:{event.waybill.seq}:{sole}")
        if (
            event.letter.answer
            and (asked := state.sent(event.letter.cause))
            and asked.unanswered_ask
        ):
            _release_reader(state, event.letter)
    if terms and (job := state.jobs.running.get(terms.id)):
        state.jobs.spanning |= dict.fromkeys(state.jobs.with_ancestors(terms.id), True)
        job.unfinished[event.node] = count = job.unfinished.get(event.node, 0) + 1
        if count == 1:  # with no item for this send, the node's whole part stands for it
            id = WHOLE_PART + terms.id if event.waybill.tracked else event.message.id
            state.work.add(terms.id, f"{NODE}{event.node}", id)
    if report and report.handled and (debts := state.work.debts.get(report.id)):
        for seq in report.handled:
            del debts.owed[key_name(event.node, str(seq))]
        if not debts.owed:
            del state.work.debts[report.id]
            _close_if_unneeded(state, report.id)
    if report and (job := state.jobs.running.get(report.id)):
        job.spent = report.spent or job.spent
        if job.reported:
            job.reported.add(used_in(report))
        if report.quiet:
            job.reports_to = None


@tracks(ev.Settled)
def _settled(state: RouterState, event: ev.Settled) -> None:
    state.work.remove(f"{PENDING}{event.node}:{event.seq}", event.id)
    sent = state.sent(event.id)
    if sent and event.deliveries[0].reason in UNDECIDED:  # so no report will come
        _count_finished(state, sent.job or "", event.node, 1)
        _stop_tracking(state, sent.job or thread_scope(sent.thread), event.node, event.seq)


def _count_finished(state: RouterState, id: str, node: str, count: int) -> None:
    if job := state.jobs.running.get(id):
        before = job.unfinished.get(node, 0)
        job.unfinished[node] = max(0, before - count)
        for holder, item in state.work.items(id) if 0 < before <= count else ():
            if holder == f"{NODE}{node}":
                state.work.remove(holder, item)
