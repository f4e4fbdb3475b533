"""A send, from its command to its outcome: its origin and route, its key, and whether it waits."""

import reprlib

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..jobs import JobTerms
from ..messages import OPERATOR, Letter, Message, Reason, Status, step_of
from ..outcomes import Outcome, Refusal
from ..protocol import Lookup, WithdrawUnread, WouldAccept
from ..values import builder
from . import accounts, asks, branches, forgetting, jobs, questions, retry
from .context import RouterContext, Routine, routines
from .deferral import defer
from .delivery import check_and_deliver
from .keys import UsedKey
from .letters import Origin, build_letter, key_digest, origin_of
from .limits import too_large
from .recent_sends import key_name
from .routing import Route, route


@routines(cmd.Send)
def _send(context: RouterContext, send: cmd.Send) -> Routine[None]:
    if context.state.has_forgotten and (refusal := forgetting.refusal_of(context.state, send)):
        context.dispatcher.result = Outcome(context.dispatcher.message_id, send.to, refusal=refusal)
        return
    origin = yield from origin_of(context, send)
    if send.new_thread and not (send.handling or send.is_reply):
        followed = context.state.sent(send.cause)
        if followed and context.state.jobs.stopped(followed.job):
            context.emit(ev.MovedOn, send.alias)
    if (send.account or send.conversation) and (error := accounts.renaming(context, send, origin)):
        context.dispatcher.result = error
        return
    found = route(context.state.directory, send.alias, send.to, to_self=send.delay is not None)
    letter = build_letter(context, send, origin, found)
    steps = send.starts and context.state.steps.get(key_name(send.alias, send.handling or ""))
    if steps and steps.run:  # after a failure it starts its children afresh, as it asks afresh
        letter = evolve(letter, again=True)
    context.dispatcher.result = yield from send_letter(context, send, letter, origin, found)


def send_letter(
    context: RouterContext,
    send: cmd.Send,
    letter: Letter,
    origin: Origin,
    found: Route | Refusal,
    schedule: str | None = None,
) -> Routine[Outcome]:
    state = context.state
    if send.key and send.handling and (send.ask or send.starts):
        if failed := retry.earlier_failure(context, send):
            return failed
        yield from retry.take_up(context, send, origin.job)
    is_users_key = send.key and send.handling and not step_of(send.key)
    if is_users_key and not origin.job and letter.cause == send.handling:
        is_in_hand = (yield send.alias, Lookup(send.handling or "", or_last_read=False)).letter
        letter = evolve(
            letter, led_by=send.handling if is_in_hand else None
        )  # see `thread_tracking`
    used = state.used_key(send.alias, send.key) if send.key else None
    refusal = too_large(state, letter)
    if refusal and not (used and used.digest == key_digest(send)):
        letter = letter.emptied()
    elif used:
        if used.failure and used.notice:  # the ask itself is about to say the same
            yield send.alias, WithdrawUnread(used.notice)
        if is_users_key and (yield from _was_for_other_work(context, letter, used)):
            context.emit(ev.KeyReused, send.alias, letter=letter.emptied())
        repeated = _repeat(context, send, used)
        if isinstance(repeated, Outcome):
            return repeated
        refusal = repeated
        letter = evolve(letter, answer=False)  # the first use of the key was the answer
    else:
        refusal = origin.refusal or paused_refusal(context, send)
        if send.starts:
            refusal = refusal or accounts.refusal_to_start(context, letter)
        if send.branch:
            refusal = refusal or branches.in_use(state.jobs, send.branch)

    if refusal is None and (send.delay is not None or state.is_paused(send.alias)):
        outcome = yield from defer(context, letter, origin.cause, found, send.delay)
    else:
        terms = _terms(context, send, origin, letter.message, schedule) if send.starts else None
        outcome = yield from check_and_deliver(
            context, letter, origin.cause, refusal or found, send.handling, terms
        )
    if send.key is None and not (send.ask or send.starts):
        return outcome
    taker = next((d.alias for d in outcome.deliveries if d.status is not Status.REFUSED), None)
    if (taker or outcome.pinned or outcome.unpinned) and send.key is not None:
        context.emit(ev.Keyed, send.alias, send.key, key_digest(send), outcome)
    if taker and send.ask:
        _begin_wait(context, send, outcome.id, taker, letter.digest)
        if send.again:
            yield from questions.withdraw_replaced(context, send, taker)
    if send.branch and state.jobs.is_running(outcome.id):
        context.emit(ev.BranchOpened, send.to, job=outcome.id, name=send.branch)
    if send.deadline is not None:
        jobs.set_alarm(context)
    return outcome


def _was_for_other_work(context: RouterContext, letter: Letter, used: UsedKey) -> Routine[bool]:
    """Then what came of it will not come to this job or thread, though it says `delivered`."""
    first, message = context.state.sent(used.outcome.id), letter.message
    if letter.ask or letter.starts or not letter.wakes or message.to == OPERATOR:
        return False
    if first is None:
        return True
    if (first.job or first.thread) == (message.job or message.thread):
        return False
    # If it was handled and led to no mail, as a daily report might, then nothing is missing here.
    is_waiting = Lookup(used.outcome.id, or_last_read=False)
    for alias in first.had:
        if not context.is_local(alias) or (yield alias, is_waiting).letter:
            return True
    return first.led_on


def paused_refusal(context: RouterContext, send: cmd.Send) -> Refusal | None:
    """A paused session's running handlers may still send. What they send is deferred."""
    if not context.state.is_paused(send.alias) or (send.handling and not (send.ask or send.starts)):
        return None
    why = context.state.pause_details.get(send.alias, f"The operator has paused {send.alias}.")
    return Refusal(Reason.PAUSED, f"{why} Stop here, and send it once you are resumed.")


def _terms(
    context: RouterContext, send: cmd.Send, origin: Origin, first: Message, schedule: str | None
) -> JobTerms:
    now = context.dispatcher.now
    return builder(JobTerms)(
        id=context.dispatcher.message_id,
        starter=send.alias,
        recipient=send.to,
        started=now,
        budget=send.budget or (None if origin.job else context.state.config.job_budget),
        deadline=None if send.deadline is None else now + send.deadline,
        parent=origin.job,
        trace=send.trace or (origin.handled.trace if origin.handled else None),
        account=first.account,
        conversation=first.conversation,
        schedule=schedule,
    )


def _begin_wait(
    context: RouterContext, send: cmd.Send, id: str, recipient: str, digest: str
) -> None:
    context.emit(
        ev.Asked,
        send.alias,
        id,
        recipient,
        digest,
        send.blocks,
        send.key,
        send.handling,
        process=send.process,
        approval=send.approval,
    )


def _repeat(context: RouterContext, send: cmd.Send, used: UsedKey) -> Outcome | Refusal:
    """Give a used key's outcome again, and resume its ask if that has no reply yet."""
    state, id = context.state, used.outcome.id
    if used.digest != key_digest(send):
        detail = (
            f"The key {reprlib.repr(send.key)} was used for {id}, which had other content. "
            "Give each different message its own key."
        )
        return Refusal(Reason.KEY_CONFLICT, detail)
    if used.ended:
        return Outcome(id, send.to, refusal=Refusal(used.ended, used.failure or ""), repeated=True)
    if used.failure and not used.reply:
        asks.fail(context, send.alias, id, send.key, Reason.INTERRUPTED, used.failure)
        return Refusal(Reason.INTERRUPTED, used.failure)
    if send.ask and used.reply:
        context.emit(ev.Answered, send.alias, letter=used.reply, awaited=True, key=send.key)
    elif send.ask and id not in state.asks:
        sent, recipient = state.sent(id), used.outcome.deliveries[0].alias
        if sent and sent.had and recipient not in sent.had:  # its pool has moved it
            recipient = sent.had[-1]
        thread = sent.thread if sent else id
        if send.blocks and (
            refusal := asks.cycle(state, send.alias, send.handling, recipient, thread, id)
        ):
            return refusal
        _begin_wait(context, send, id, recipient, sent.digest if sent else "")
    elif send.ask and send.process and send.process not in state.asks[id].processes:
        context.emit(ev.Attached, send.alias, send.process, id)
    return evolve(used.outcome, repeated=True)


@routines(cmd.CheckRate)
def _check_rate(context: RouterContext, check: cmd.CheckRate) -> Routine[None]:
    found = route(context.state.directory, check.alias, check.to)
    if isinstance(found, Refusal) or context.state.used_key(check.alias, check.key):
        return
    send = cmd.Send(check.alias, check.to, "", again=True, starts=check.starts)
    letter = evolve(build_letter(context, send, Origin(job=check.job), found), unmetered=False)
    waits = []
    for alias in found.recipients:
        local = context.is_local(alias)
        delivery = (yield alias, WouldAccept(context.offer(letter))).delivery if local else None
        if delivery is None or delivery.reason is None:
            waits = [0.0]
            break
        if delivery.reason in (Reason.RATE, Reason.MAILBOX_FULL) and delivery.retry_after:
            waits.append(delivery.retry_after)
    context.dispatcher.result = min(waits, default=None)
