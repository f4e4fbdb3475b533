"""Telling a sender that its mail got nowhere, so that nobody is left waiting."""

from .. import commands as cmd
from .. import events as ev
from ..messages import CALLBOARD, OPERATOR, STOPPED_WAITING, Letter, Message, Reason, step_of
from ..outcomes import Refusal
from ..protocol import LeftUnanswered, NotifySender, Offer, WithdrawUnread
from . import asks, jobs
from .context import RouterContext, Routine, routines
from .recent_sends import SendSummary
from .remote.outgoing import forward, recall

_ADVICE = {
    Reason.PAUSED: (
        "It stays in the mailbox until the budget allows it, as does any other mail of yours that "
        "waits on that budget. Do not resend it."
    ),
    Reason.REJECTED: "Do not resend it.",
    Reason.CHANGED: "Only the operator can do that.",
    Reason.EXPIRED: "Send it to another session, or again later.",
}
_DEAD_ADVICE = "Send it to another session. The operator can retry it."
# The operator's own wording of the advice that names the operator.
_TO_OPERATOR = {
    _DEAD_ADVICE: "Retry it, or send it to another session.",
    _ADVICE[Reason.CHANGED]: "",
}
_ONLY_END_AN_ASK = (Reason.NO_ANSWER, Reason.WITHDRAWN)
_THREAD_LIMITS = (Reason.HOP_LIMIT, Reason.THREAD_LIMIT)


@routines(NotifySender)
def _notify_sender(context: RouterContext, news: NotifySender) -> Routine[None]:
    trim_dead_letters(context)
    letter, message = news.letter, news.letter.message
    if letter.is_notice:
        return
    sent = context.state.sent(message.id)
    has_moved = sent is not None and news.alias not in sent.had
    is_no_news = has_moved or context.state.told_of_pause(message.sender, news.alias)
    if news.reason is Reason.PAUSED and is_no_news:
        return
    fate = "is paused" if news.reason is Reason.PAUSED else "was not handled"
    advised = _advised(message.sender, news.detail, _ADVICE.get(news.reason, _DEAD_ADVICE))
    body = f"Your message {message.id} to {news.alias} {fate}: {advised}"
    yield from tell_sender(context, letter, news.alias, news.reason, body, news.last)
    if news.reason in (Reason.REJECTED, Reason.EXPIRED):
        refusal = Refusal(news.reason, f"It was not handled: {news.detail}.")
        yield from _tell_questioner(context, letter, context.state.sent(letter.cause), refusal)


def refused(
    context: RouterContext, letter: Letter, cause: SendSummary | None, refusal: Refusal
) -> Routine[None]:
    """Tell whoever was waiting for this answer, and the starter of a thread that hit a limit."""
    message, reason = letter.message, refusal.reason
    if context.state.jobs.stopped(message.job):
        return
    # Before any notice, since one may stop the job, whose retry must know of this loss.
    if letter.returned:  # the handler has ended, so nobody else could send it again
        context.emit(
            ev.DeadLettered, message.to, letter=letter, reason=reason, detail=refusal.detail
        )
        trim_dead_letters(context)
    told = None
    # A question in return is no lost answer: its sender hears of the refusal, and carries on.
    if reason is not Reason.DUPLICATE and not letter.ask:
        told = yield from _tell_questioner(context, letter, cause, refusal)

    thread = message.thread
    if reason in _THREAD_LIMITS and message.hops and thread not in context.state.limited_threads:
        context.emit(ev.ThreadLimited, letter.starter, thread=thread, reason=reason)
        body = f"Your thread {thread} was cut off at a send from {message.sender}. {refusal.detail}"
        if letter.starter != told:
            notice = _notice(context, letter.starter, thread, letter, reason, message.sender, body)
            yield from _send_notice(context, notice)


def _tell_questioner(
    context: RouterContext, answer: Letter, question: SendSummary | None, refusal: Refusal
) -> Routine[str | None]:
    """Once for each answerer. Returns whom it told."""
    id, answerer = answer.cause, answer.message.sender
    if not (answer.answer and question and id):
        return None
    if id in context.state.asks:  # an ask outlasts all but the loss of its own recipient's reply
        if answer.message.reply_to is None or answerer not in question.had:
            return None
    elif answerer in question.reported:
        return None
    elif refusal.reason is Reason.REPEAT and not question.unanswered_ask:
        return None  # a notice would wake it, and start the cycle again
    body = f"{answerer} answered your message {id}, but that was refused. {refusal.detail}"
    to, key = question.sender, question.ask_key
    yield from _send_notice(
        context, _notice(context, to, id, answer, refusal.reason, answerer, body, key)
    )
    return to


def tell_sender(
    context: RouterContext,
    letter: Letter,
    alias: str,
    reason: Reason,
    body: str,
    last: bool = False,
) -> Routine[None]:
    message, key = letter.message, letter.key if letter.ask else None
    yield from _send_notice(
        context,
        _notice(context, message.sender, message.id, letter, reason, alias, body, key),
        last,
    )


def unfinished(context: RouterContext, reply: Letter, reason: Reason, detail: str) -> Routine[None]:
    """Tell the recipient of a provisional reply that no conclusion will come."""
    alias, to, id = reply.message.sender, reply.message.to, reply.cause or ""
    question = context.state.sent(id)
    body = f"{alias} could not finish its answer to {id}: {_advised(to, detail, _DEAD_ADVICE)}"
    key = question.ask_key if question else None
    yield from _send_notice(context, _notice(context, to, id, reply, reason, alias, body, key))


def _advised(reader: str, detail: str, advice: str) -> str:
    """A handler that fails on another's notice has that notice's advice in its own detail."""
    own = _TO_OPERATOR.get(advice, advice) if reader == OPERATOR else advice
    return f"{detail.removesuffix(advice).rstrip(' .')}. {own}".rstrip()


@routines(LeftUnanswered)
def _left_unanswered(context: RouterContext, news: LeftUnanswered) -> Routine[None]:
    yield from unanswered(context, news.alias, news.letter)


def unanswered(context: RouterContext, alias: str, ask: Letter) -> Routine[None]:
    body = (
        f"{alias} handled the message without answering. A handler answers by returning a str, "
        "or by sending with reply_to."
    )
    replies = (event.message for event in context.state.deferred.values() if event.alias == alias)
    if any(reply.reply_to == ask.message.id for reply in replies):
        return
    summary = context.state.sent(ask.message.id)
    if ask.message.question:
        if summary and alias in summary.answered_by:
            return
        body = (
            f"{alias} read your question {ask.message.id}, and gave no answer. Go on without one."
        )
    elif ask.node and summary and alias not in summary.answered_by:  # so that it may be asked again
        context.emit(
            ev.AskEnded,
            alias,
            asker=ask.message.sender,
            id=ask.message.id,
            digest=ask.digest,
            reason=Reason.NO_ANSWER,
            detail=body,
        )
    yield from tell_sender(context, ask, alias, Reason.NO_ANSWER, body)


def receive(context: RouterContext, notice: Letter, last: bool = False) -> Routine[None]:
    """A notice ends the ask that it is about, or else becomes mail."""
    to, id = notice.message.to, notice.message.reply_to or ""
    if notice.message.job and (yield from jobs.take_notice(context, notice)):
        return
    if not context.is_local(to):
        return
    reason, ask = Reason(notice.message.data["reason"]), context.state.asks.get(id)
    if ask and (reason is Reason.PAUSED or (reason is Reason.NO_ANSWER and ask.reply_held)):
        return  # it goes on waiting
    ended = reason is not Reason.PAUSED and asks.fail(
        context, to, id, notice.key, reason, notice.message.body
    )
    question = context.state.sent(id)
    if question and question.gathered:
        return  # an `ask_all` that has returned wakes nobody
    if not ended and (reason not in _ONLY_END_AN_ASK or (question and question.question)):
        yield from _deliver(context, notice, last)


def send_back(
    context: RouterContext, alias: str, about: Letter, reason: Reason, body: str
) -> Routine[None]:
    """A notice that a local session's own work needs mending. It ends no ask."""
    notice = _notice(context, alias, about.message.id, about, reason, alias, body)
    yield from _deliver(context, notice, last=True)


def _deliver(context: RouterContext, notice: Letter, last: bool) -> Routine[None]:
    state, to = context.state, notice.message.to
    if over := state.jobs.over_budget(notice.message.job, to != OPERATOR):
        yield from jobs.end_for_budget(context, *over)
        if notice.message.data["reason"] == Reason.NO_ANSWER:
            # No loss stands for it, so a retry is to deliver it.
            context.emit(ev.Dropped, to, letter=notice, reason=Reason.BUDGET)
        return
    if notice.node is None:
        context.emit(ev.Sent, CALLBOARD, letter=notice, recipients=(to,))
    past_grace = state.spending.past_grace(state.config.budget, context.dispatcher.now)
    yield (
        to,
        Offer(
            notice,
            past_board_grace=past_grace,
            board_exceeded=context.board_exceeded(),
            ends_backlog=last,
        ),
    )


@routines(cmd.Withdraw)
def _withdraw(context: RouterContext, withdraw: cmd.Withdraw) -> Routine[None]:
    id, ask = withdraw.id, context.state.asks.get(withdraw.id)
    if ask is None:
        return
    if withdraw.process and ask.processes != (withdraw.process,):
        if withdraw.process in ask.processes:
            context.emit(ev.Detached, ask.asker, withdraw.process, id)
        return
    if ask.job:
        pass  # the job goes on, whoever waits for it
    elif node := context.node_of(ask.recipient):
        recall(context, node, ask.asker, ask.recipient, id)
    elif context.is_local(ask.recipient) and (yield ask.recipient, WithdrawUnread(id)).letter:
        asks.fail(
            context,
            ask.asker,
            id,
            ask.key,
            Reason.WITHDRAWN,
            STOPPED_WAITING,
            final=withdraw.final,
        )
        return
    # The work may have begun, so the key stays, and asking with it again resumes the wait.
    final = withdraw.final and step_of(ask.key) is not None
    context.emit(
        ev.AskEnded,
        ask.recipient,
        asker=ask.asker,
        id=id,
        digest=ask.digest,
        reason=Reason.TIMEOUT,
        detail=STOPPED_WAITING,
        key=ask.key if final else None,
        final=final,
    )


def trim_dead_letters(context: RouterContext) -> None:
    dead, most = context.state.dead, context.state.config.limits.dead_letters
    while most is not None and len(dead) > most:
        oldest = next(iter(dead.values()))
        context.emit(ev.Discarded, oldest.alias, id=oldest.message.id)


def _notice(
    context: RouterContext,
    to: str,
    reply_to: str,
    failed: Letter,
    reason: Reason,
    alias: str,
    body: str,
    ask_key: str | None = None,
) -> Letter:
    job = failed.message.job
    message = Message(
        id=(id := context.dispatcher.notice_id()),
        uid=context.uid_of(id),
        sender=CALLBOARD,
        origin=CALLBOARD,
        to=to,
        body=body,
        at=context.dispatcher.now,
        thread=failed.message.thread,
        hops=failed.message.hops,
        data={"reason": reason.value, "alias": alias},
        reply_to=reply_to,
        job=job if context.state.jobs.is_running(job) or context.state.jobs.stopped(job) else None,
        account=failed.message.account,
        conversation=failed.message.conversation,
    )
    # Its size is left at 0, so that rewording a notice never changes a log's totals.
    return Letter(
        message=message,
        size=0,
        digest="",
        starter=failed.starter,
        cause=reply_to,
        key=ask_key,
        trace=failed.trace,
    )


def _send_notice(context: RouterContext, notice: Letter, last: bool = False) -> Routine[None]:
    to = notice.message.to
    if context.state.jobs.stopped(notice.message.job):
        return
    if node := context.node_of(to, notice.cause):
        if notice.message.data["reason"] not in _ONLY_END_AN_ASK:
            context.emit(ev.Sent, CALLBOARD, letter=notice, recipients=(to,))
        forward(context, notice, node, (to,))
    else:
        yield from receive(context, notice, last)
