"""From a send to its letter: its cause, thread and job, and the digests of its content."""

import json
import re
import reprlib
from hashlib import blake2b
from typing import Any

from .. import commands as cmd
from ..messages import OPERATOR, Letter, Message, Mode, Reason, conversation_id
from ..outcomes import Refusal
from ..values import builder, value
from .context import RouterContext, Routine
from .recent_sends import SendSummary
from .routing import Route
from .state import RouterState

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode
_NOT_A_WORD = re.compile(r"[\W_]+")
_NOT_IN_WORDS = bytes(code for code in range(128) if _NOT_A_WORD.match(chr(code)))
_SCHEDULE_SECONDS = 60
_CONTEXT = Mode.CONTEXT


@value
class Origin:
    """What led to a send."""

    cause: SendSummary | None = None
    job: str | None = None
    handled: SendSummary | None = None
    refusal: Refusal | None = None


_NO_ORIGIN = Origin()


def origin_of(context: RouterContext, send: cmd.Send) -> Routine[Origin]:
    """A send belongs to its cause's job, or else to the job of the message being handled."""
    if not (send.cause or send.handling):
        return _NO_ORIGIN
    cause = handled = None
    if send.cause and (send.is_reply or not send.new_thread):
        cause = yield from context.find_send(send.alias, send.cause)
    if send.handling:
        handled = yield from context.find_send(send.alias, send.handling)
    if cause and handled and handled.account and cause.account not in (None, handled.account):
        cause = None  # or a model could guess its way into another account's job
    if send.is_reply and cause is None:
        return Origin(refusal=unknown_message(send.cause, "Check the id, or leave reply_to out."))
    jobs, own = context.state.jobs, handled.job if handled else None
    named = cause.job if cause and not send.new_thread else None
    follows = not (send.is_reply or send.handling)
    for job in (own, named if follows or (send.is_reply and not send.force) else None):
        if refusal := job_was_stopped(context, job):
            return Origin(cause, job, handled, refusal)
    if send.is_reply and cause and (refusal := _closed_question(context, send, cause)):
        return Origin(cause, None, handled, refusal)
    if jobs.is_running(named):
        return Origin(cause, named, handled)
    if named and follows:
        cause = None
    return Origin(cause, own if jobs.is_running(own) else None, handled)


def names_of(state: RouterState, origin: Origin) -> tuple[str | None, str | None]:
    """The account and conversation of a send. They outlast their job, in mail that does."""
    job = state.jobs.running.get(origin.job or "")
    source = job.terms if job else origin.handled or origin.cause
    return (source.account, source.conversation) if source else (None, None)


def _closed_question(context: RouterContext, send: cmd.Send, sent: SendSummary) -> Refusal | None:
    """Nothing would act on this reply, though its sender would take a "no" to have counted."""
    id = send.cause or ""
    if not (sent.is_question or sent.approval):
        return None
    if sent.job and not context.state.jobs.is_running(sent.job):
        detail = f"The job {sent.job} has ended, so its question {id} needs no answer."
        return job_was_stopped(context, sent.job) or Refusal(Reason.WITHDRAWN, detail)
    if sent.withdrawn:
        detail = f"{sent.sender} has withdrawn the question {id}. Read your mail for a newer one."
        return Refusal(Reason.WITHDRAWN, detail)
    if sent.approval and send.to == sent.sender:
        return _no_verdict(context.state, send.alias, id, sent)
    return None


def _no_verdict(state: RouterState, replier: str, id: str, sent: SendSummary) -> Refusal | None:
    """As ordinary mail, a second click on Approve would be a turn, and could replace the answer."""
    if replier != OPERATOR:
        detail = f"Only the operator can answer the approval {id}: reply with board.operator.send."
        return Refusal(Reason.UNSUPPORTED, detail)
    if id not in state.asks and not state.unanswered_key(sent.sender, sent.ask_key, id):
        return Refusal(Reason.WITHDRAWN, f"The approval {id} is decided, and that decision stands.")
    return None


def job_was_stopped(context: RouterContext, job: str | None) -> Refusal | None:
    if job is None or (ended := context.state.jobs.stopped(job)) is None:
        return None
    detail = f"The job {job} has ended: {ended.detail} Stop work on it. New work needs new_thread."
    return Refusal(Reason(ended.reason or Reason.CANCELLED), detail)


def unknown_message(id: str | None, advice: str) -> Refusal:
    return Refusal(Reason.UNKNOWN_MESSAGE, f"No message {reprlib.repr(id)} is known. {advice}")


def build_letter(
    context: RouterContext,
    send: cmd.Send,
    origin: Origin,
    found: Route | Refusal,
    *,
    returned: bool = False,
    id: str | None = None,
    part: int = 0,
    whole: Letter | None = None,
) -> Letter:
    """A `part` of an `ask_all` takes the size and the digests of its content from the `whole`."""
    sender, cause, job = send.alias, origin.cause, origin.job
    now, thread = context.dispatcher.now, context.dispatcher.message_id
    id = id or thread
    wakes = send.mode is not _CONTEXT
    hops, starter, cause_id, answer, paid = 0, sender, None, False, False
    if cause:
        cause_id = send.cause
    # A session that wakes itself now and then is on a schedule, and not in a loop.
    if cause and not (send.to == sender and (send.delay or 0) >= _SCHEDULE_SECONDS):
        if not send.new_thread:
            thread, hops, starter = cause.thread, cause.hops + 1, cause.starter
        if wakes and isinstance(found, Route) and not found.pooled:
            answer = found.recipients == (cause.sender,)
        first = sender in cause.had and sender not in cause.answered_by
        is_answerable = cause.question or not cause.answer
        paid = answer and first and is_answerable and cause.mode != _CONTEXT
    if send.starts and origin.handled:  # so that the hop limit ends jobs that start jobs for ever
        hops = origin.handled.hops + 1
    member = context.state.directory.members.get(sender)
    earlier = cause or origin.handled
    in_job = job is not None or send.starts
    account, conversation = names_of(context.state, origin) if job or earlier else (None, None)
    context_id = cause_id or job
    if send.account or send.conversation:
        account, conversation = send.account or account, send.conversation or conversation
        context_id = f"{context_id} {conversation_id(account, conversation)}"
    if whole:
        size, content, gist = whole.size, whole.digest, whole.gist
    else:
        body, data = encoded(send.body, send.data)
        size = len(body) + len(data) + send.withheld
        content = digest(sender, context_id, body, data)
        gist = _gist(send, data) if in_job and send.delay is None else None
    # Names for so many arguments would cost more than all the rest of this function.
    message = builder(Message)(
        id,
        sender,
        sender,  # origin
        send.to,
        send.body,
        now,
        thread,
        hops,
        send.mode,
        send.data,
        send.cause if send.is_reply else None,  # reply_to
        job=id if send.starts else job,
        pin=send.pin,
        question=send.question,
        uid=context.uid_of(id),
        account=account,
        conversation=conversation,
    )
    return builder(Letter)(
        message,
        size,
        content,  # digest
        starter,
        wakes,
        found.name if isinstance(found, Route) else None,  # group
        cause_id,
        answer,
        paid,
        send.ask,
        send.key,
        blocks=send.blocks,
        returned=returned,
        again=send.again,
        starts=send.starts,
        parent_job=job if send.starts else None,
        led_by=send.handling if in_job and cause_id is None else None,
        gist=gist,
        unmetered=send.approval or (send.starts and send.handling is None),
        forced=send.force,
        expires_at=None if send.expires is None else now + (send.delay or 0) + send.expires,
        part=part,
        concurrent=send.blocks and member is not None and member.concurrency > 1,
        trace=send.trace or (earlier.trace if earlier else None),
        wakes_only=send.wakes,
        approval=send.approval,
        sender_account=member.account or None if member and not (account or in_job) else None,
    )


def encoded(body: str, data: Any) -> tuple[bytes, bytes]:
    return body.encode(), b"" if data is None else _canonical(data).encode()


def digest(first: str, second: str | None, body: bytes, data: bytes) -> str:
    head = f"{first}\0{second}\0".encode()
    return blake2b(b"%b%b\0%b" % (head, data, body), digest_size=12).hexdigest()


def key_digest(send: cmd.Send) -> str:
    manner = f"{send.mode} {send.ask} {send.cause if send.is_reply else ''}"
    if send.pin is not None:
        manner += f" pin {send.pin}"
    return digest(send.to, manner + " start" * send.starts, *encoded(send.body, send.data))


def _gist(send: cmd.Send, data: bytes) -> str:
    """The same for words that differ only in case, spacing or punctuation."""
    body = send.body
    if body.isascii():  # the same, and many times quicker
        words = body.encode().lower().translate(None, _NOT_IN_WORDS)
    else:
        words = _NOT_A_WORD.sub("", body.casefold()).encode()
    return digest(send.alias, None, words or body.strip().encode(), data)[:12]
