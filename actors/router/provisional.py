"""What waits for quiet: provisional replies, and then the end of a job."""

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..messages import OPERATOR, Letter, Reason
from ..protocol import ListWaiting, ReviewWork, TurnLost
from . import jobs, notices
from .context import RouterContext, Routine, routines
from .deferral import admit
from .letters import Origin, build_letter
from .recent_sends import key_name
from .remote import reports
from .routing import route
from .state import RouterState
from .tracking import provisional_in
from .work import ASK, DEFERRED, PENDING, Hold

_MOST_CAUSES_FOLLOWED = 256


def keep(context: RouterContext, send: cmd.Send, letter: Letter, handled: Letter) -> Routine[None]:
    earlier = replace_earlier(context, send, letter)
    # An earlier reply stands for this message too, unless someone else waits for one of its own.
    is_news = handled.answer or any(old.message.to == letter.message.to for old in earlier)
    if not (handled.is_notice or (earlier and is_news and not handled.ask)):
        yield from add(context, letter)


def replace_earlier(context: RouterContext, send: cmd.Send, letter: Letter) -> list[Letter]:
    """Give the session's provisional replies in the job or thread this content. Returns them."""
    state, message = context.state, letter.message
    earlier = _kept_from(state, send.alias, letter)
    for old in earlier:
        to, cause = old.message.to, state.recent_sends.get(old.cause or "")
        found = route(state.directory, send.alias, to)
        id, again = context.dispatcher.notice_id(), evolve(send, to=to, cause=old.cause)
        new = build_letter(context, again, Origin(cause, message.job), found, returned=True, id=id)
        if cause is None:  # the question is long forgotten, so keep what was worked out from it
            new = evolve(
                old,
                size=new.size,
                message=evolve(old.message, id=id, body=send.body, data=send.data),
            )
        new = evolve(new, led_by=old.led_by)
        context.emit(ev.Deferred, send.alias, letter=new, provisional=True)
        context.emit(ev.DeferralEnded, send.alias, id=old.message.id, reason=Reason.COALESCED)
    return earlier


def _kept_from(state: RouterState, alias: str, beside: Letter) -> list[Letter]:
    """The session's provisional replies in that letter's job or thread."""
    scope = state.work.scope_for(beside.message.job, beside.message.thread)
    return [e for e in provisional_in(state, scope) if e.message.sender == alias] if scope else []


@routines(TurnLost)
def _withdraw_earlier(context: RouterContext, lost: TurnLost) -> Routine[None]:
    """Otherwise "I have asked the others" would go out as the conclusion."""
    fail = lost.fail
    for old in _kept_from(context.state, fail.alias, lost.letter):
        if old.message.id in context.state.deferred:  # a notice may have ended the job
            context.emit(ev.DeferralEnded, fail.alias, id=old.message.id, reason=fail.reason)
            yield from notices.unfinished(context, old, fail.reason, fail.detail)


def add(context: RouterContext, letter: Letter) -> Routine[None]:
    message, question = letter.message, letter.led_by or letter.cause or ""
    is_tracked = context.state.work.scope_for(message.job, message.thread)
    waits_for = () if is_tracked else (yield from _under_way(context, message.thread, question))
    context.emit(ev.Deferred, message.sender, letter=letter, provisional=True, waits_for=waits_for)


def _under_way(context: RouterContext, thread: str, since: str) -> Routine[tuple[str, ...]]:
    """The open work in a thread that nothing has been tracking, from one message on."""
    state, items = context.state, []
    sent_to: dict[str, list[str]] = {}
    for id, sent in reversed(state.recent_sends.items()):
        if id == since:
            break
        if sent.thread == thread:
            items += [key_name(ASK, id)] if id in state.asks else []
            for alias in sent.had:
                sent_to.setdefault(alias, []).append(id)
    for alias, ids in sent_to.items():
        if alias != OPERATOR and context.is_local(alias):
            waiting = yield alias, ListWaiting()
            items += [key_name(alias, id) for id in ids if id in waiting]
    kept = (id for id, event in state.deferred.items() if event.message.thread == thread)
    return (*items, *(key_name(DEFERRED, id) for id in kept))


@routines(ReviewWork)
def _review_work(context: RouterContext, review: ReviewWork) -> Routine[None]:
    state, touched = context.state, context.state.work.touched
    scope = next(iter(touched))
    del touched[scope]
    if scope not in state.work.scopes:
        return
    if reply := _ready_reply(state, scope):
        yield from admit(context, reply)
    elif job := state.jobs.running.get(scope):
        quiet = not any(state.work.scopes[scope].values())
        if state.remote.identity:
            reports.report_if_spent(context, job)
        if job.terms.home:
            reports.report_progress(context, job, quiet=quiet)
        elif quiet:
            yield from jobs.end_when_quiet(context, job)


def _ready_reply(state: RouterState, scope: str) -> Letter | None:
    """A provisional reply for which all that its question caused is quiet."""
    replies = provisional_in(state, scope)
    if not replies:
        return None
    items = state.work.items(scope, least=Hold.WAITING)
    for reply in reversed(replies):
        # Its recipient may be waiting for it, with other mail from the replier unread.
        others = (i for i in items if i[1] != reply.message.id and i[0] != reply.message.to)
        if not state.is_paused(reply.message.sender) and not any(
            holder.startswith(PENDING) or _follows_from(state, id, reply) for holder, id in others
        ):
            return reply
    # Where causes are forgotten, two replies may each seem to wait for the other.
    only_replies = len(items) == len(replies) and not state.operator_paused
    return replies[-1] if only_replies else None


def _follows_from(state: RouterState, id: str, reply: Letter) -> bool:
    """That message came of the replier's work on its question. If unknown, it is taken to."""
    question = reply.led_by or reply.cause
    for _ in range(_MOST_CAUSES_FOLLOWED):
        if kept := state.deferred.get(id):
            sender, cause = kept.alias, kept.letter.cause or kept.letter.led_by
        elif sent := state.recent_sends.get(id):
            sender, cause = sent.sender, sent.cause or sent.led_by
        else:
            return id != question
        if cause == question:
            return sender == reply.message.sender
        if cause is None or id == question:
            return False
        id = cause
    return True
