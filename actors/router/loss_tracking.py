"""How events make work count as lost, and what makes up for it.

A loss is open until someone who was handed its notice acts on it. One with a provisional reply
renews that, or sends anything. Any other tries the same recipient again, or reports back: its mail
to a third party may be a mere copy. From then on that message stands for the work, and is a loss
of its own if it gets nowhere. A provisional reply stands only for the work behind it, so a lead's
does not make up for an answer that one of its workers was waiting for.

A refusal in the outcome of a send comes with no notice, and code may never look at it. It is made
up for by a final reply, or by the same words to the same recipient: to another, they may be the
next of a loop. A model does read its tool's result, so its final text counts too, unless a limit on
loops cut it off and it sent nothing more.
"""

from collections.abc import Callable
from functools import partial

from .. import events as ev
from ..dispatcher import TypeRegistry
from ..messages import CALLBOARD, LOOP_LIMITS, OPERATOR, Letter, Reason, Status
from ..outcomes import Delivery
from ..topologies import TOPOLOGIES
from .losses import Loss, LossKind
from .provisional import came_of
from .recent_sends import key_name
from .state import RouterState
from .tracking import provisional_in
from .work import CHILD, Hold

MOST_LOSSES = 10_000  # in one job or thread; further ones are kept as one, which has no retry
_MOST_DETAIL = 600
_MOST_NOTICES = 8
_NOT_LOST = (Reason.DUPLICATE, Reason.KEY_CONFLICT, Reason.PAUSED, Reason.CANCELLED)
_DROPPED_FOR = {
    Reason.REJECTED: "the operator rejected it",
    Reason.EXPIRED: "it expired",
    Reason.WITHDRAWN: "the operator withdrew it",
}

# Applied before `applies`, and only while some job or thread is being tracked.
tracks_losses = TypeRegistry()


def _scope_of(state: RouterState, letter: Letter) -> str | None:
    return state.work.scope_for(letter.sent_from_job, letter.message.thread)


def _add(state: RouterState, scope: str | None, name: str, loss: Loss) -> None:
    if scope is None or scope not in state.work.scopes:
        return
    losses, debts = state.work.losses.setdefault(scope, {}), state.work.debts.get(scope)
    loss.detail = loss.detail[:_MOST_DETAIL]
    if debts:
        loss.debt = debts.via.get(loss.id) or debts.via.get(loss.cause or "")
    if len(losses) < MOST_LOSSES or name in losses:
        losses[name] = loss
    elif loss.is_open:
        loss.letter, loss.cause = None, None
        losses["more"] = loss


def _loss(kind: LossKind, letter: Letter, recipient: str, reason: Reason, detail: str) -> Loss:
    message, cause = letter.message, letter.cause or letter.led_by
    was_emptied = not (letter.digest or letter.is_notice)  # for its size
    whole = None if was_emptied else letter
    return Loss(kind, message.id, message.sender, recipient, cause, reason, detail, whole)


def _remove(state: RouterState, scope: str | None, chosen: Callable[[Loss], object]) -> None:
    if losses := state.work.losses.get(scope or ""):
        names = [name for name, loss in losses.items() if loss.is_open and chosen(loss)]
        while names:
            names += loss.behind if (loss := losses.pop(names.pop(), None)) else ()
        if not losses:
            del state.work.losses[scope or ""]


def _is_awaited(state: RouterState, letter: Letter) -> bool:
    """It is an ask or the reply to one, so its asker hears of the failure from `ask` itself."""
    question = state.sent(letter.message.reply_to)
    return letter.ask or (question is not None and question.unanswered_ask and letter.answer)


def _is_work(letter: Letter, recipient: str) -> bool:
    is_for_a_person = recipient == OPERATOR and not (letter.message.question or letter.returned)
    return letter.wakes and not (letter.is_notice or is_for_a_person)


# How work is lost


@tracks_losses(ev.Refused)
def _refused(state: RouterState, event: ev.Refused) -> None:
    if event.reason is not Reason.BUDGET:  # that stops its job, which keeps the letter
        _send_refused(state, event.letter, event.message.to, event.reason, event.detail)


@tracks_losses(ev.Decided)
def _decided(state: RouterState, event: ev.Decided) -> None:
    if event.delivery.status is Status.REFUSED and event.letter.node is None:
        _refused_by(state, event.letter, event.delivery)


@tracks_losses(ev.Settled)
def _settled(state: RouterState, event: ev.Settled) -> None:
    letter = state.remote.outgoing[event.node].pending[str(event.seq)].letter
    for delivery in () if event.instead else event.deliveries:
        _refused_by(state, letter, delivery)


def _refused_by(state: RouterState, letter: Letter, delivery: Delivery) -> None:
    reason, group = delivery.reason, state.directory.group(letter.group or "")
    is_one_of_many = group is not None and not TOPOLOGIES[group.topology].picks_one
    if reason and not (is_one_of_many and reason is Reason.INBOUND):  # that member has opted out
        _send_refused(state, letter, delivery.alias, reason, delivery.detail or "", is_one_of_many)


def _send_refused(
    state: RouterState, letter: Letter, to: str, reason: Reason, detail: str, in_part: bool = False
) -> None:
    # A refused `start` raises, and a refused return value becomes a dead letter.
    raises = letter.ask or letter.starts or letter.parent_job
    if raises or letter.returned or reason in _NOT_LOST or not _is_work(letter, to):
        return
    scope, id = _scope_of(state, letter), letter.message.id
    _remove(state, scope, lambda old: old.recipient == to and _has_same_words(old, letter))
    loss = _loss(LossKind.UNHANDLED if in_part else LossKind.REFUSED, letter, to, reason, detail)
    loss.in_outcome = not letter.waited
    _add(state, scope, key_name(to, id) if in_part else id, loss)


@tracks_losses(ev.DeadLettered, ev.Dropped)
def _unhandled(state: RouterState, event: ev.DeadLettered | ev.Dropped) -> None:
    letter, message = event.letter, event.message
    if isinstance(event, ev.DeadLettered):
        detail = event.detail
    elif event.reason in _DROPPED_FOR and not letter.ask:
        detail = _DROPPED_FOR[event.reason]
    else:
        return
    _untell(state, _scope_of(state, letter), event.alias, message.id)
    # No other loss stands for a question that had no answer.
    is_for_an_answer = letter.is_notice and message.data["reason"] == Reason.NO_ANSWER
    if _is_work(letter, event.alias) or (is_for_an_answer and event.alias != OPERATOR):
        loss = _loss(LossKind.UNHANDLED, letter, event.alias, event.reason, detail)
        loss.is_open = not (_is_awaited(state, letter) or event.reason in _NOT_LOST)
        scope = state.work.scope_for(message.job, message.thread)
        _add(state, scope, key_name(event.alias, message.id), loss)


@tracks_losses(ev.KeyReused)
def _key_reused(state: RouterState, event: ev.KeyReused) -> None:
    detail = f"its key {event.letter.key!r} was used for other work, so nothing was sent"
    loss = _loss(LossKind.REFUSED, event.letter, event.message.to, Reason.KEY_CONFLICT, detail)
    loss.in_outcome = True
    _add(state, _scope_of(state, event.letter), event.message.id, loss)


@tracks_losses(ev.PassedOver)
def _passed_over(state: RouterState, event: ev.PassedOver) -> None:
    detail = "the model's turn on it ended with no text"
    loss = _loss(LossKind.UNHANDLED, event.letter, event.alias, Reason.NO_ANSWER, detail)
    loss.told = (event.alias,)  # so any later text of its own will do
    _add(state, _scope_of(state, event.letter), key_name(event.alias, event.message.id), loss)


def count_dead_letters_as_lost(state: RouterState) -> None:
    """For a state that an earlier release left, which kept no losses."""
    for name, dead in state.dead.items():
        letter, scope = dead.letter, _scope_of(state, dead.letter)
        if scope in state.work.scopes and _is_work(letter, dead.alias) and not letter.ask:
            sender, replies = letter.message.sender, provisional_in(state, scope or "")
            if not any(r.message.sender == sender and r.message.at > dead.at for r in replies):
                loss = _loss(LossKind.UNHANDLED, letter, dead.alias, dead.reason, dead.detail)
                loss.told = (sender,)
                _add(state, scope, name, loss)


@tracks_losses(ev.DeferralEnded)
def _deferral_ended(state: RouterState, event: ev.DeferralEnded) -> None:
    letter = state.deferred[event.id].letter
    scope, to = _scope_of(state, letter), letter.message.to
    if event.reason and event.lost:
        loss = _loss(LossKind.REPLY, letter, to, event.reason, event.detail)
        loss.behind, loss.is_open = event.lost, not _is_awaited(state, letter)
        losses = state.work.losses.get(scope or "", {})
        for behind in filter(None, map(losses.get, event.lost)):
            behind.is_open = False
        _add(state, scope, event.id, loss)
    elif event.reason is Reason.WITHDRAWN and _is_work(letter, to):
        detail = _DROPPED_FOR[event.reason]
        _add(state, scope, event.id, _loss(LossKind.REFUSED, letter, to, event.reason, detail))


@tracks_losses(ev.JobEnded)
def _child_ended(state: RouterState, event: ev.JobEnded) -> None:
    job, first = state.jobs.running[event.id], state.sent(event.id)
    is_awaited = any(id in state.asks for id in job.waits)
    if event.reason and not (event.unwanted or job.answer or is_awaited):
        terms, cause = job.terms, first.led_by if first else None
        starter, to = terms.starter, terms.recipient
        loss = Loss(LossKind.CHILD, event.id, starter, to, cause, event.reason, event.detail)
        _add(state, terms.parent, key_name(CHILD, event.id), loss)


@tracks_losses(ev.JobReported)
def _reported(state: RouterState, event: ev.JobReported) -> None:
    scope = event.report.id
    for lost in event.report.lost if scope in state.work.scopes else ():
        for holder, id in state.work.sent_to(scope, event.node, lost.seq):
            sent = state.sent(id)
            sender, cause = (sent.sender, sent.cause or sent.led_by) if sent else (CALLBOARD, None)
            loss = Loss(LossKind.REMOTE, id, sender, event.node, cause, lost.reason, lost.detail)
            _add(state, scope, key_name(holder, id), loss)


# Who hears of it


def _reports(notice: Letter, loss: Loss) -> bool:
    data = notice.message.data
    return data["reason"] == loss.reason and data["alias"] in (loss.sender, loss.recipient)


@tracks_losses(ev.Arrived)
def _arrived(state: RouterState, event: ev.Arrived) -> None:
    """A notice from another node brings its loss along."""
    notice, message, id = event.letter, event.message, event.message.reply_to or ""
    about = state.sent(id) if notice.is_notice else None
    if about is None or about.unanswered_ask or id == message.job:
        return
    reason, alias = Reason(message.data["reason"]), message.data["alias"]
    if reason not in (Reason.PAUSED, Reason.NO_ANSWER):
        cause = about.cause or about.led_by
        loss = Loss(LossKind.REMOTE, id, about.sender, alias, cause, reason, message.body)
        loss.notices = (message.id,)
        _add(state, _scope_of(state, notice), key_name(alias, id), loss)


@tracks_losses(ev.Forwarded)
def _forwarded(state: RouterState, event: ev.Forwarded) -> None:
    """The other node takes over the losses that it is told of."""
    notice, id, report = event.letter, event.message.reply_to, event.waybill.report
    if report and report.lost:
        paid = {key_name(event.node, str(seq)) for seq in report.handled}
        _remove(state, report.id, lambda loss: loss.debt in paid)
    elif notice.is_notice and id and id != event.message.job:
        _remove(
            state,
            _scope_of(state, notice),
            lambda loss: id in (loss.id, loss.cause) and _reports(notice, loss),
        )


@tracks_losses(ev.Started, ev.Seen)
def _handed_over(state: RouterState, event: ev.Started | ev.Seen) -> None:
    if not state.work.losses:
        return
    for id in event.ids if isinstance(event, ev.Seen) else (event.id, *event.notes):
        for loss in state.work.losses.get(state.work.scope_of(event.alias, id) or "", {}).values():
            if id in loss.notices and event.alias not in loss.told:
                loss.told += (event.alias,)


@tracks_losses(ev.Requeued, ev.Postponed)
def _handed_back(state: RouterState, event: ev.Requeued | ev.Postponed) -> None:
    _untell(state, state.work.scope_of(event.alias, event.id), event.alias, event.id)


@tracks_losses(ev.Restarted)
def _restarted(state: RouterState, event: ev.Restarted) -> None:
    for losses in state.work.losses.values():
        for loss in losses.values():
            for alias in [each for each in loss.told if _is_handling(state, each, loss)]:
                loss.untell(alias)


def _untell(state: RouterState, scope: str | None, alias: str, id: str) -> None:
    """That message's call did not finish, and what it had learnt went with its state.

    It may have read a notice that is still waiting, as well as its own.
    """
    had_call = state.work.hold_of(alias, id) is Hold.IN_HANDLER
    for loss in state.work.losses.get(scope or "", {}).values():
        holds = (state.work.hold_of(alias, notice) for notice in loss.notices)
        if id in loss.notices or (had_call and Hold.WAITING in holds):
            loss.untell(alias)


@tracks_losses(ev.Acked)
def _acked(state: RouterState, event: ev.Acked) -> None:
    for id in event.ids if state.work.losses else ():
        _remove(state, state.work.scope_of(event.alias, id), partial(_was_made_up, event.alias, id))


def _was_made_up(alias: str, notice: str, loss: Loss) -> bool:
    return loss.made_up_by == alias and notice in loss.notices


def _is_handling(state: RouterState, alias: str, loss: Loss) -> bool:
    """Its handler has been given a notice of the loss, and has not finished with it."""
    return any(state.work.hold_of(alias, id) is Hold.IN_HANDLER for id in loss.notices)


@tracks_losses(ev.JobChecked)
def _child_checked(state: RouterState, event: ev.JobChecked) -> None:
    parent = state.jobs.ended[event.id].parent
    _remove(state, parent, lambda loss: loss.kind is LossKind.CHILD and loss.id == event.id)


# What makes up for it


@tracks_losses(ev.Sent)
def _sent(state: RouterState, event: ev.Sent) -> None:
    letter = event.letter
    losses = state.work.losses and state.work.losses.get(_scope_of(state, letter) or "")
    if losses and letter.is_notice:
        for loss in losses.values():
            if loss.is_open and _reports(letter, loss):
                loss.notices = (*loss.notices[-_MOST_NOTICES:], event.message.id)
    elif losses and not letter.waited and _is_work(letter, event.message.to):
        _acted(state, letter, is_conclusion=letter.returned)  # one that waited counted when made


@tracks_losses(ev.Deferred)
def _deferred(state: RouterState, event: ev.Deferred) -> None:
    letter, scope = event.letter, _scope_of(state, event.letter)
    if not (losses := state.work.losses.get(scope or "")):
        return
    names = event.message.id, key_name(event.message.to, event.message.id)
    if revived := next((losses.pop(name) for name in names if name in losses), None):
        for behind in filter(None, map(losses.get, revived.behind)):
            behind.is_open = True
    elif event.turn or event.provisional:
        _remove(state, scope, lambda loss: _is_renewed_for(state, loss, event))
    elif _is_work(letter, event.message.to):
        _acted(state, letter, is_conclusion=letter.returned)


def _is_renewed_for(state: RouterState, loss: Loss, reply: ev.Deferred) -> bool:
    if reply.alias not in loss.told:
        return reply.turn and _model_knows(loss, reply)
    if not reply.turn and _is_handling(state, reply.alias, loss):
        return False  # it comes from a call beside that one, since a return acknowledges first
    replies = [*provisional_in(state, _scope_of(state, reply.letter) or ""), reply.letter]
    return _is_answered_for(state, loss, replies, by={reply.alias})


def _is_answered_for(state: RouterState, loss: Loss, replies: list[Letter], by: set[str]) -> bool:
    """Those sessions have a provisional reply, which any other that rests on the loss awaits."""
    theirs = [each for each in replies if each.message.sender in by]
    return bool(theirs) and all(
        any(came_of(state, own.message.sender, own.cause or own.led_by, other) for own in theirs)
        for other in replies
        if other.message.sender not in by and came_of(state, loss.sender, loss.cause, other)
    )


def _model_knows(loss: Loss, text: ev.Deferred) -> bool:
    was_cut_off = loss.reason in LOOP_LIMITS and not loss.moved_on
    return loss.in_outcome and loss.sender == text.alias and not was_cut_off


def _acted(state: RouterState, letter: Letter, *, is_conclusion: bool) -> None:
    sender, to, scope = letter.message.sender, letter.message.to, _scope_of(state, letter)

    def follows_up(loss: Loss) -> bool:
        replies, cause = provisional_in(state, scope or ""), state.sent(loss.cause)
        is_direct = to in (loss.recipient, cause and cause.sender)
        return is_direct or _is_answered_for(state, loss, replies, by={sender, to})

    def is_made_up_for(loss: Loss) -> bool:
        if loss.kind is LossKind.CHILD:  # the same job is started anew
            first = state.sent(loss.id)
            return letter.starts and first is not None and first.digest == letter.digest
        is_about_notice = not {letter.cause, letter.handling}.isdisjoint(loss.notices)
        is_told = sender in loss.told or (is_about_notice and _is_handling(state, sender, loss))
        if is_told and to == OPERATOR and (letter.ask or letter.message.question):
            return False  # to ask a person is not yet to act
        if is_told:
            loss.moved_on = True
            if is_about_notice or not _is_handling(state, sender, loss):
                return follows_up(loss)
            if follows_up(loss):
                loss.made_up_by = sender
            return False
        is_own = loss.in_outcome and loss.sender == sender
        if is_own and loss.letter and loss.letter.handling == letter.handling:
            loss.moved_on = True
        return (is_own and is_conclusion) or _has_same_words(loss, letter)

    _remove(state, scope, is_made_up_for)


def _has_same_words(loss: Loss, letter: Letter) -> bool:
    if not (loss.in_outcome and loss.letter):
        return False
    old, new = loss.letter.message, letter.message
    is_same = (old.sender, old.body, old.data) == (new.sender, new.body, new.data)
    return is_same and old.id != new.id and new.to in (old.to, loss.recipient)


@tracks_losses(ev.Retried)
def _retried(state: RouterState, event: ev.Retried) -> None:
    scope = state.work.scope_for(event.message.job, event.message.thread)
    state.work.losses.get(scope or "", {}).pop(key_name(event.alias, event.message.id), None)


@tracks_losses(ev.JobRetried)
def _child_retried(state: RouterState, event: ev.JobRetried) -> None:
    state.work.losses.get(event.terms.parent or "", {}).pop(key_name(CHILD, event.terms.id), None)
