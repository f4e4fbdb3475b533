"""What comes in from other nodes: cards, sends, and the verdicts on this node's sends."""

from collections import Counter

from attrs import evolve

from ... import commands as cmd
from ... import events as ev
from ...card import Card
from ...jobs import JobReport, JobState, LostWork
from ...messages import CALLBOARD, OPERATOR, STOPPED_WAITING, Letter, Reason, Status
from ...outcomes import Delivery, Refusal
from ...protocol import DeadLetterAll, WithdrawUnread
from .. import asks, deadlocks, jobs, notices, questions
from ..context import RouterContext, Routine, routines
from ..fanout import deliver, reroute
from ..letters import job_was_stopped
from ..limits import over_thread_limit
from ..work import recipient_in, thread_scope
from . import reports
from .state import UNDECIDED


@routines(cmd.Enlist)
def _enlist(context: RouterContext, enlist: cmd.Enlist) -> None:
    known = context.state.remote.identity  # processes that start together each ask for this
    if not (known and (known.board, known.node) == (enlist.board, enlist.node)):
        context.emit(ev.Enlisted, CALLBOARD, board=enlist.board, node=enlist.node, log=enlist.log)


@routines(cmd.Learn)
def _learn(context: RouterContext, learn: cmd.Learn) -> Routine[None]:
    alias = learn.alias
    if context.is_local(alias):  # the operator evicted it while this node was away
        yield alias, DeadLetterAll()
        yield from jobs.fail_those_awaiting(context, alias)
        context.emit(ev.Left, alias)
    member = context.state.directory.members.get(alias)
    known = (member.node, member.card, member.online) if member else (None, Card(), False)
    if known != (learn.node, learn.card, learn.online):
        context.emit(ev.Learned, alias, node=learn.node, card=learn.card, online=learn.online)
    if learn.evicted and known[0]:
        yield from _stop_waiting_for(context, alias, known[0])


def _stop_waiting_for(context: RouterContext, evicted: str, node: str) -> Routine[None]:
    """Jobs wait for a node that is down only while it has a session that could go on with them."""
    state = context.state
    is_empty = all(member.node != node for member in state.directory.members.values())
    for scope in list(state.work.scopes):
        sent = state.work.sent_to(scope, node)
        seqs = [int(h.split(":")[2]) for h, _ in sent if is_empty or recipient_in(h) == evicted]
        lost = tuple(LostWork(seq, Reason.LEFT, f"{evicted} was evicted") for seq in seqs)
        if lost:
            report = JobReport(id=scope, handled=tuple(seqs), lost=lost)
            context.emit(ev.JobReported, CALLBOARD, report=report, node=node)
    # A send that is still pending is refused as `left`, and is counted as finished then.
    headers = (sent.waybill for sent in state.remote.queue_for(node).pending.values())
    pending = Counter(header.job.id for header in headers if header.job)
    for id, job in list(state.jobs.running.items()):
        taken = job.unfinished.get(node, 0) - pending[id]
        if taken <= 0 or not state.jobs.is_running(id):
            continue
        if job.terms.recipient == evicted and not (job.answer or job.terms.home):
            detail = f"{evicted} was evicted without answering. Start it at another session."
            yield from jobs.end(context, job, JobState.FAILED, Reason.LEFT, detail)
        elif is_empty:
            context.emit(
                ev.JobReported, CALLBOARD, report=JobReport(id=id, finished=taken), node=node
            )


@routines(cmd.Arrive)
def _arrive(context: RouterContext, arrive: cmd.Arrive) -> Routine[None]:
    """The result is each verdict but `delivered`, or `None` if an earlier send is missing."""
    header = arrive.waybill
    # A backlog comes all at once, although its sender kept to the rate.
    judged_at = min(arrive.letter.judged_at or arrive.letter.message.at, context.dispatcher.now)
    letter = evolve(arrive.letter, node=arrive.node, judged_at=judged_at)
    incoming = context.state.remote.log_of(arrive.node, arrive.log)
    if header.seq <= incoming.last:
        context.dispatcher.result = _stored_verdicts(context, arrive)
        return
    if arrive.after > incoming.last:
        return

    verdicts: list[Delivery] = []
    known = context.state.sent(letter.message.id)
    if header.job:
        letter = reports.join(context, arrive.node, header, letter)
        jobs.set_alarm(context)
        job = context.state.jobs.running.get(header.job.id)
        if job and job.terms.deadline is not None and job.terms.deadline <= context.dispatcher.now:
            yield from jobs.end_for_deadline(context, job)
    elif header.tracked:
        reports.owe(context, thread_scope(letter.message.thread), arrive.node, header, letter)
    if header.report and header.report.probe:
        yield from deadlocks.search(context, header.report.probe)
    elif header.report:
        yield from _take_report(context, arrive.node, header.report)
    elif header.recall:
        yield from _recall(context, letter)
    elif known and known.digest not in ("", letter.digest):
        verdicts += _out_of_step(arrive)  # or it would take the place of mail with the same id
    elif letter.is_notice:
        yield from _notify(context, letter)
    else:
        repeats = _had_it_already(context, letter, header.recipients)
        # Of its own sessions this node knows best: another's list has copies still on their way.
        elsewhere = [alias for alias in header.had if not context.is_local(alias)]
        fresh = [alias for alias in header.recipients if alias not in repeats]
        context.emit(ev.Arrived, CALLBOARD, letter=letter, had=(*fresh, *elsewhere))
        verdicts += repeats.values()
        for alias in fresh:
            verdicts.append((yield from _admit(context, arrive, letter, alias)))
    others = tuple([v for v in verdicts if v.status is not Status.DELIVERED or v.answered])
    context.emit(
        ev.Receipted,
        CALLBOARD,
        node=arrive.node,
        log=arrive.log,
        seq=header.seq,
        floor=arrive.floor,
        sent_at=letter.message.at,
        verdicts=others,
    )
    context.dispatcher.result = others


def _take_report(context: RouterContext, node: str, report: JobReport) -> Routine[None]:
    context.emit(ev.JobReported, CALLBOARD, report=report, node=node)
    job = context.state.jobs.running.get(report.id)
    if job is None:
        reports.report_late_usage(context, report)
    elif report.reason is Reason.BUDGET and (over := context.state.jobs.over_budget(report.id, 1)):
        # The other node knew only what was left for it, and not which job's budget that was.
        yield from jobs.end_for_budget(context, *over)
    elif report.state is not JobState.RUNNING:
        yield from jobs.end(context, job, report.state, report.reason, report.detail, node)


def _had_it_already(
    context: RouterContext, letter: Letter, aliases: tuple[str, ...]
) -> dict[str, Delivery]:
    """Two nodes may relay one message to the same session, and only its own node can tell."""
    root = context.state.sent(letter.root or letter.message.id) if letter.group else None
    if root is None:
        return {}
    had = {*root.relayed_to, *(root.had if letter.root else ())}
    detail = "already has this message, by another path. Do not resend it."
    return {
        alias: Delivery(alias, Status.REFUSED, Reason.DUPLICATE, f"{alias} {detail}")
        for alias in aliases
        if alias in had and context.is_local(alias)
    }


def _notify(context: RouterContext, notice: Letter) -> Routine[None]:
    message = notice.message
    context.emit(ev.Arrived, CALLBOARD, letter=notice, had=(message.to,))
    if message.data["reason"] == Reason.WITHDRAWN:
        # Its asker may have resumed the wait by its key meanwhile. If so, it sends afresh at once.
        id = message.reply_to or ""
        asks.fail(context, message.to, id, notice.key, Reason.WITHDRAWN, message.body, 0.0)
    else:
        yield from notices.receive(context, notice)


def _admit(
    context: RouterContext, arrive: cmd.Arrive, letter: Letter, alias: str
) -> Routine[Delivery]:
    state, header, refusal = context.state, arrive.waybill, None
    if stopped := _stopped(context, letter):
        refusal = stopped
    elif jobs.is_answer(context, letter):
        return jobs.take_answer(context, letter)
    elif not context.is_local(alias):
        detail = f"{alias} has left the board. Send to another session."
        refusal = Refusal(Reason.UNKNOWN_RECIPIENT, detail)
    elif letter.wakes and alias != OPERATOR and not letter.skips_controls:
        refusal = over_thread_limit(state, letter, 1) or (yield from _past_budget(context, letter))
    if letter.blocks and not (refusal or letter.concurrent):
        refusal = asks.cycle(state, letter.message.sender, None, alias, letter.message.thread)

    if refusal:
        verdict = Delivery(alias, Status.REFUSED, refusal.reason, refusal.detail)
        context.emit(ev.Decided, alias, letter=letter, delivery=verdict)
    else:
        letter = jobs.unless_second_answer(context, letter)
        offer = context.offer(letter, groups=(header.sender_groups, header.origin_groups))
        verdict = (yield from deliver(context, offer, (alias,)))[0]
    if verdict.reason:
        cause = state.sent(letter.cause)
        yield from notices.refused(
            context, letter, cause, Refusal(verdict.reason, verdict.detail or "")
        )
    return verdict


def _past_budget(context: RouterContext, letter: Letter) -> Routine[Refusal | None]:
    """A turn counts on its recipient's node, so the sender may not know that none is left."""
    message, state = letter.message, context.state
    awaited = letter.answer and message.reply_to in state.asks
    if not awaited and (over := state.jobs.over_budget(message.job, 1)):
        yield from jobs.end_for_budget(context, *over)
    return _stopped(context, letter)


def _stopped(context: RouterContext, letter: Letter) -> Refusal | None:
    """Always `cancelled`, so that its sender's node can tell it from a session's spent budget."""
    refusal = job_was_stopped(context, letter.message.job)
    return refusal and Refusal(Reason.CANCELLED, refusal.detail)


def _recall(context: RouterContext, request: Letter) -> Routine[None]:
    alias, id = request.message.to, request.message.reply_to or ""
    if request.message.data.get("stale"):
        yield from questions.withdraw(context, request.message.data["alias"], id, alias, None)
    elif context.is_local(alias) and (asked := (yield alias, WithdrawUnread(id)).letter):
        yield from notices.tell_sender(context, asked, alias, Reason.WITHDRAWN, STOPPED_WAITING)


def _stored_verdicts(context: RouterContext, arrive: cmd.Arrive) -> tuple[Delivery, ...]:
    receipts = context.state.remote.log_of(arrive.node, arrive.log).receipts
    receipt = receipts.get(str(arrive.waybill.seq))
    if receipt and receipt.sent_at == arrive.letter.message.at:
        return receipt.verdicts
    # Its sender has the verdict already and will ignore this, unless its log has gone back in time.
    return _out_of_step(arrive)


def _out_of_step(arrive: cmd.Arrive) -> tuple[Delivery, ...]:
    detail = (
        f"Node {arrive.node} is reusing send numbers, as it does when its log is put back from a "
        "copy. It must be started on a new log."
    )
    return tuple(
        Delivery(alias, Status.REFUSED, Reason.OUT_OF_STEP, detail)
        for alias in arrive.waybill.recipients
    )


@routines(cmd.Settle)
def _settle(context: RouterContext, settle: cmd.Settle) -> Routine[None]:
    sent = context.state.remote.queue_for(settle.node).pending.get(str(settle.seq))
    if sent is None:
        return
    letter, message = sent.letter, sent.message
    others = {verdict.alias: verdict for verdict in settle.verdicts}
    verdicts = tuple(
        [others.get(a) or Delivery(a, Status.DELIVERED) for a in sent.waybill.recipients]
    )
    instead: tuple[Delivery, ...] = ()
    # A send to an evicted session may have been handled, so it goes to no other worker.
    abandoned = letter.ask and letter.key is None and message.id not in context.state.asks
    # A verdict may overtake the report that its job has ended, which will deal with the sender.
    stopped = context.state.jobs.stopped(message.job) or any(
        verdict.reason is Reason.CANCELLED for verdict in verdicts
    )
    if verdicts[0].reason not in (None, Reason.LEFT) and not (abandoned or stopped):
        instead = yield from reroute(context, letter, sent.candidates)
    context.emit(
        ev.Settled,
        message.sender,
        node=settle.node,
        seq=settle.seq,
        id=message.id,
        thread=message.thread,
        group=letter.group,
        deliveries=verdicts,
        instead=instead,
        wakes=letter.wakes,
    )

    final = instead or verdicts
    refusals = [verdict for verdict in final if verdict.reason]
    if not refusals:
        yield from questions.acknowledge(context, letter, context.state.sent(letter.cause))
    if not refusals or letter.is_notice or stopped:
        return
    first = refusals[0]
    detail = first.detail or ""
    if letter.starts and (job := context.state.jobs.running.get(message.id)):
        yield from jobs.end(context, job, JobState.FAILED, first.reason, detail)
        return
    if letter.returned:
        if first.reason in UNDECIDED:  # any other refusal made it a dead letter on that node
            context.emit(
                ev.DeadLettered, message.to, letter=letter, reason=first.reason, detail=detail
            )
            notices.trim_dead_letters(context)
        return
    if letter.ask and first.reason:
        wait = first.retry_after if first.reason is Reason.RATE else None
        if asks.fail(context, message.sender, message.id, letter.key, first.reason, detail, wait):
            return
    for refusal in refusals if settle.late else ():
        assert refusal.reason
        if letter.root and refusal.reason is Reason.DUPLICATE:
            continue  # it has the message, so that is not worth a turn
        body = f"Your message {message.id} to {refusal.alias} was refused. {refusal.detail}"
        yield from notices.tell_sender(context, letter, refusal.alias, refusal.reason, body)
