"""Provisional replies: kept until the work behind them is over, and sent only if it was done.

A lead that delegates cannot answer yet, so it returns "I have asked the coder" as provisional. Its
later turns replace the text. The reply goes out when all that came of its question is quiet.

Quiet is not enough: work is also quiet when a limit or a failure has cut it off. So a reply with
an open loss behind it (see `loss_tracking.py`) is never sent. If it would have been a job's answer,
the job fails with the reason. Any other recipient is told that no conclusion will come.
"""

import json
from collections.abc import Iterator

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..jobs import JobState
from ..messages import CALLBOARD, OPERATOR, Letter, Reason
from ..protocol import ListWaiting, TurnLost
from . import jobs, notices
from .context import RouterContext, Routine, routines
from .deferral import admit
from .letters import Origin, build_letter
from .losses import Loss, LossKind
from .recent_sends import key_name
from .routing import route
from .state import RouterState
from .tracking import provisional_in
from .work import ASK, DEFERRED, WHOLE_PART, Hold

_MOST_CAUSES_FOLLOWED = 256
_MOST_QUOTED = 300


def keep(context: RouterContext, send: cmd.Send, letter: Letter, handled: Letter) -> Routine[None]:
    state, id = context.state, handled.message.id
    if any(old.cause == id for old in kept_from(state, send.alias, letter)):
        return  # a turn that overtook this one has given a newer text for it
    earlier = replace_earlier(context, send, letter)
    if not earlier and (overtaken := _overtaken(state, send.alias, handled)):
        yield from add(context, _readdressed(context, send, letter, *overtaken))
        return
    # An earlier reply stands for this message too, unless someone else waits for one of its own.
    is_news = handled.answer or any(old.message.to == letter.message.to for old in earlier)
    if not (
        handled.is_notice or (earlier and is_news and not (handled.ask or handled.message.question))
    ):
        yield from add(context, letter)
        if not earlier and id in state.asks:
            yield from _refuse_if_handed_back(context, letter)


def _refuse_if_handed_back(context: RouterContext, reply: Letter) -> Routine[None]:
    """A first provisional reply with nothing behind it but mail to those who wait for it.

    That mail is its work, then, and cannot be read until the placeholder has been taken.
    """
    state, message = context.state, reply.message
    scope = state.work.scope_of(DEFERRED, message.id)
    if scope is None or any(work_behind(state, scope, reply)):
        return
    for holder, id in _open_work(state, scope):
        sent = state.sent(id)
        if sent and (sent.sender, sent.cause) == (message.sender, reply.cause):
            why = f"{holder} is waiting for this very answer. Return a final reply, or ask another"
            loss = Loss(
                LossKind.UNHANDLED, id, sent.sender, holder, sent.cause, Reason.ASK_CYCLE, why
            )
            yield from _give_up(context, reply, {key_name(holder, id): loss})
            return


def _overtaken(state: RouterState, alias: str, reply: Letter) -> tuple[str, str] | None:
    """The sender and id of the message whose turn asked for this reply, if it is not over yet."""
    question = state.sent(reply.message.reply_to) if reply.answer or reply.is_notice else None
    id = (question.cause or question.led_by) if question else None
    first = state.sent(id)
    if id and first and first.job == reply.message.job and state.work.hold_of(alias, id):
        return None if first.sender in (alias, CALLBOARD) else (first.sender, id)
    return None


def _readdressed(
    context: RouterContext, send: cmd.Send, letter: Letter, to: str, cause: str | None
) -> Letter:
    """The same content, as a reply to another message."""
    state, id = context.state, context.dispatcher.notice_id()
    origin, found = (
        Origin(state.sent(cause), letter.message.job),
        route(state.directory, send.alias, to),
    )
    again = evolve(send, to=to, cause=cause)
    return build_letter(context, again, origin, found, returned=True, id=id)


def replace_earlier(context: RouterContext, send: cmd.Send, letter: Letter) -> list[Letter]:
    """Give the session's provisional replies in the job or thread this content. Returns them."""
    earlier = kept_from(context.state, send.alias, letter)
    renew(context, send, letter, earlier)
    return earlier


def renew(
    context: RouterContext,
    send: cmd.Send,
    letter: Letter,
    earlier: list[Letter],
    *,
    turn: bool = False,
) -> None:
    for old in earlier:
        new = _readdressed(context, send, letter, old.message.to, old.cause)
        if context.state.sent(old.cause) is None:  # it is long forgotten: keep what came of it
            id, uid = new.message.id, new.message.uid
            renewed = evolve(old.message, id=id, uid=uid, body=send.body, data=send.data)
            new = evolve(old, size=new.size, message=renewed)
        new = evolve(new, led_by=old.led_by)
        context.emit(ev.Deferred, send.alias, letter=new, provisional=True, turn=turn)
        context.emit(ev.DeferralEnded, send.alias, id=old.message.id, reason=Reason.COALESCED)


def kept_from(state: RouterState, alias: str, beside: Letter) -> list[Letter]:
    """The session's provisional replies in that letter's job or thread."""
    scope = state.work.scope_for(beside.message.job, beside.message.thread)
    return [e for e in provisional_in(state, scope) if e.message.sender == alias] if scope else []


@routines(TurnLost)
def _turn_lost(context: RouterContext, lost: TurnLost) -> Routine[None]:
    """Withdraw a model's provisional replies at once: no later turn would have all of its mail."""
    state, fail, message = context.state, lost.fail, lost.letter.message
    name = key_name(fail.alias, message.id)
    loss = Loss(
        LossKind.UNHANDLED, message.id, message.sender, fail.alias, None, fail.reason, fail.detail
    )
    for old in kept_from(state, fail.alias, lost.letter):
        if old.message.id in state.deferred:  # a notice may have ended the job
            yield from _give_up(context, old, {name: loss})


def add(context: RouterContext, letter: Letter, *, turn: bool = False) -> Routine[None]:
    message = letter.message
    waits_for: tuple[str, ...] = ()
    if not message.job:  # its thread may be tracked already, but only from a later message on
        under_way = yield from _under_way(
            context, message.thread, letter.led_by or letter.cause or ""
        )
        scope_of = context.state.work.scope_of
        waits_for = tuple(item for item in under_way if not scope_of(*item.split(" ", 1)))
    context.emit(
        ev.Deferred, message.sender, letter=letter, provisional=True, waits_for=waits_for, turn=turn
    )


def _under_way(context: RouterContext, thread: str, since: str) -> Routine[tuple[str, ...]]:
    """The open work in a thread outside any job, from one message on."""
    state, items = context.state, []
    sent_to: dict[str, list[str]] = {}
    for id, sent in reversed(state.recent_sends.items()):
        if id == since:
            break
        if sent.thread == thread:
            items += [key_name(ASK, id)] if id in state.asks else []
            for alias in (a for a in sent.had if a != OPERATOR or sent.question):
                sent_to.setdefault(alias, []).append(id)
    for alias, ids in sent_to.items():
        if context.is_local(alias):
            waiting = yield alias, ListWaiting()
            items += [key_name(alias, id) for id in ids if id in waiting]
    kept = (id for id, event in state.deferred.items() if event.message.thread == thread)
    return (*items, *(key_name(DEFERRED, id) for id in kept))


def settle_next(context: RouterContext, scope: str) -> Routine[bool]:
    """Send or withdraw one reply whose work is over. False if there is none."""
    state = context.state
    for reply in _ready_replies(state, scope):
        lost = {
            name: loss
            for name, loss in state.work.losses.get(scope, {}).items()
            if loss.is_open
            if loss.cause is None or came_of(state, loss.sender, loss.cause, reply)
        }
        if lost or not (state.jobs.awaits_tests(scope) and jobs.is_answer(context, reply)):
            yield from _give_up(context, reply, lost) if lost else admit(context, reply)
            return True
    return False


def _give_up(context: RouterContext, reply: Letter, lost: dict[str, Loss]) -> Routine[None]:
    message, first = reply.message, next(iter(lost.values()))
    quoted = json.dumps(message.body[:_MOST_QUOTED], ensure_ascii=False)
    detail = f"{first} So {message.sender} never concluded. Its provisional reply was {quoted}."
    if jobs.is_answer(context, reply):
        job = context.state.jobs.running[message.job or ""]
        yield from jobs.end(context, job, JobState.FAILED, first.reason, detail)
    else:
        context.emit(ev.DeferralEnded, message.sender, message.id, first.reason, (*lost,), detail)
        yield from notices.unfinished(context, reply, first.reason, detail)


def _ready_replies(state: RouterState, scope: str) -> Iterator[Letter]:
    """The provisional replies for which all that their question caused is quiet, newest first."""
    replies = provisional_in(state, scope)
    if not replies:
        return
    for reply in reversed(replies):
        is_early = state.work.hold_of(reply.message.sender, reply.cause or "")  # see `_overtaken`
        if not (is_early or state.is_paused(reply.message.sender)) and not any(
            work_behind(state, scope, reply)
        ):
            yield reply
    # Where causes are forgotten, two replies may each seem to wait for the other.
    if len(_open_work(state, scope)) == len(replies) and not state.operator_paused:
        yield from reversed(replies)


def work_behind(state: RouterState, scope: str, reply: Letter) -> Iterator[tuple[str, str]]:
    """The items of work that a provisional reply waits for."""
    own, to = reply.message.id, _waiters_for(state, reply)
    for holder, id in _open_work(state, scope):
        # Its recipient may be waiting for it, with other mail from the replier unread.
        if id != own and not state.is_left_to(to, holder, id) and follows_from(state, id, reply):
            yield holder, id


def _waiters_for(state: RouterState, reply: Letter) -> tuple[str, ...]:
    """Its recipient, whoever waits in an ask for that one, and so on."""
    waiters, ask = [reply.message.to], state.asks.get(reply.cause or "")
    while ask and (ask := state.asks.get(ask.handling or "")) and ask.asker not in waiters:
        waiters.append(ask.asker)
    return tuple(waiters)


def _open_work(state: RouterState, scope: str) -> list[tuple[str, str]]:
    items = state.work.items(scope, least=Hold.WAITING)
    return [item for item in items if not item[1].startswith(WHOLE_PART)]


def follows_from(state: RouterState, id: str, reply: Letter) -> bool:
    """Whether the replier's work on its question caused a message. True if it is forgotten."""
    if id == (reply.led_by or reply.cause):
        return False
    link = _link(state, id)
    return link is None or came_of(state, link[0], link[1], reply, is_remote=link[2])


def came_of(
    state: RouterState, sender: str, cause: str | None, reply: Letter, *, is_remote: bool = False
) -> bool:
    """Whether the replier's work on its question led `sender` to send because of `cause`."""
    question = reply.led_by or reply.cause
    for _ in range(_MOST_CAUSES_FOLLOWED):
        if cause == question:
            return sender == reply.message.sender
        if cause is None:
            return False
        if (link := _link(state, cause)) is None:
            return not is_remote  # a cause on another node is that node's to report
        sender, cause, is_remote = link
    return True


def _link(state: RouterState, id: str) -> tuple[str, str | None, bool] | None:
    """A message's sender and cause, and whether it came from another node."""
    if kept := state.deferred.get(id):
        return kept.alias, kept.letter.cause or kept.letter.led_by, False
    sent = state.sent(id)
    return (sent.sender, sent.cause or sent.led_by, sent.node is not None) if sent else None
