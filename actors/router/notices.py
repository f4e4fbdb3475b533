"""Telling a sender that its mail got nowhere, so that nobody is left waiting."""

from .. import events as ev
from ..messages import CALLBOARD, Letter, Message, Reason
from ..outcomes import Refusal
from ..protocol import Offer, Stalled
from . import asks
from .desk import Desk, Job, jobs
from .memory import Memo

_ADVICE = {
    Reason.PAUSED: "It stays in the mailbox until the budget allows it. Do not resend it.",
    Reason.REJECTED: "Do not resend it.",
    Reason.EXPIRED: "Ask the operator, or send to another session.",
}
_DEAD_ADVICE = "Send it to another session, or ask the operator to retry it."


@jobs(Stalled)
def stalled(desk: Desk, news: Stalled) -> Job[None]:
    trim_dead_letters(desk)
    letter, message = news.letter, news.letter.message
    if letter.is_notice:
        return
    fate = "is paused" if news.reason is Reason.PAUSED else "was not handled"
    advice = _ADVICE.get(news.reason, _DEAD_ADVICE)
    body = f"Your message {message.id} to {news.alias} {fate}: {news.detail}. {advice}"
    if news.reason is Reason.PAUSED:
        if message.id in desk.state.asks:
            return  # an ask waits out a pause
    elif letter.ask and asks.fail(desk, message.sender, message.id, letter.key, news.reason, body):
        return
    yield from _notify(desk, message.sender, message.id, letter, news.reason, news.alias, body)

    ask = desk.state.asks.get(message.reply_to or "")
    if ask and ask.reply_held and ask.recipient == message.sender:
        detail = f"The reply from {message.sender} was held, and {news.detail}."
        asks.fail(desk, ask.asker, message.reply_to or "", ask.key, news.reason, detail)


def refused(desk: Desk, letter: Letter, cause: Memo | None, refusal: Refusal) -> Job[None]:
    """Tell whoever was waiting for this answer, and the starter of a thread that hit a limit."""
    state, message, reason = desk.state, letter.message, refusal.reason
    told = None
    if letter.answer and cause and letter.cause and reason is not Reason.DUPLICATE:
        body = f"{message.sender} answered your message {letter.cause}, but that was refused. "
        body += refusal.detail
        is_reply = message.reply_to is not None and message.sender in cause.had
        if is_reply and asks.fail(desk, cause.sender, letter.cause, cause.ask_key, reason, body):
            told = cause.sender
        elif message.sender not in cause.reported:
            told = cause.sender
            yield from _notify(desk, told, letter.cause, letter, reason, message.sender, body)

    thread = message.thread
    if reason in (Reason.HOP_LIMIT, Reason.THREAD_LIMIT) and thread not in state.limited_threads:
        desk.emit(ev.ThreadLimited, letter.starter, thread, reason)
        body = f"Your thread {thread} was cut off at a send from {message.sender}. {refusal.detail}"
        if letter.starter != told and not asks.fail(
            desk, letter.starter, thread, None, reason, body
        ):
            yield from _notify(desk, letter.starter, thread, letter, reason, message.sender, body)


def trim_dead_letters(desk: Desk) -> None:
    dead, most = desk.state.dead, desk.state.config.limits.dead_letters
    while most is not None and len(dead) > most:
        oldest = next(iter(dead.values()))
        desk.emit(ev.Discarded, oldest.alias, oldest.message.id)


def _notify(
    desk: Desk, to: str, reply_to: str, failed: Letter, reason: Reason, alias: str, body: str
) -> Job[None]:
    if not desk.has(to):
        return
    message = Message(
        id=desk.dispatcher.notice_id(),
        sender=CALLBOARD,
        origin=CALLBOARD,
        to=to,
        body=body,
        at=desk.dispatcher.now,
        thread=failed.message.thread,
        hops=failed.message.hops,
        data={"reason": reason.value, "alias": alias},
        reply_to=reply_to,
    )
    # Its size is left at 0, so that rewording a notice never changes a log's totals.
    notice = Letter(message, size=0, digest="", starter=failed.starter, cause=reply_to)
    desk.emit(ev.Sent, CALLBOARD, notice, (to,))
    yield to, Offer(notice)
