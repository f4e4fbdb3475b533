"""What a handler returns, and whom the final text of a model's turn reaches.

A model writes one text, and its prompt says who will get it. So that an answer to a coder never
stands as a lead's conclusion, the text goes to one side only:

- On a question or an ask, it goes to the asker alone.
- On mail that came of the model's own delegating, it renews the provisional reply that waits for
  that work. The mail's sender does not get it, and needs a `peer_send`.
- On other mail, it answers the sender, and renews the model's conclusions too.
"""

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..messages import MOST_NOTED_CHARACTERS, MOST_REFUSED_REPLY_BYTES, Letter
from ..protocol import HandlerReturned
from ..values import builder
from . import notices, provisional
from .context import RouterContext, Routine, routines
from .deferral import defer
from .delivery import check_and_deliver
from .letters import Origin, build_letter
from .limits import too_large
from .recent_sends import SendSummary
from .routing import route
from .state import RouterState


@routines(HandlerReturned)
def _reply(context: RouterContext, returned: HandlerReturned) -> Routine[None]:
    state, finish, handled = context.state, returned.finish, returned.letter
    has_text = bool(finish.withheld or (finish.reply or "").strip())
    answers = finish.reply is not None and _is_reply(context, finish, handled)
    earlier = _earlier(state, finish.alias, handled, finish.turn) if finish.turn else []
    if finish.turn:
        told = finish.told and not _is_for_another_reply(state, handled, finish.turn)
        answers = answers and _final_text_answers(state, handled, earlier, told=told)
        if has_text and not answers and finish.id == finish.turn:
            message, text = handled.message, (finish.reply or "")[:MOST_NOTED_CHARACTERS]
            context.emit(
                ev.Noted,
                finish.alias,
                kind="text",
                text=text,
                thread=message.thread,
                job=message.job,
            )
        is_silent = not (has_text or answers or finish.data is not None)
        if is_silent and handled.answer and _is_owed(state, _renewed(state, handled, earlier)):
            context.emit(ev.PassedOver, finish.alias, letter=handled)
    # Text that is no reply, as to a late message or its own, still replaces a provisional one.
    if not (answers or (has_text and (finish.turn or finish.provisional))):
        if handled.ask or (handled.message.question and not finish.told):
            yield from notices.unanswered(context, finish.alias, handled)
        return
    to, job = handled.message.sender, handled.message.job
    send = builder(cmd.Send)(
        finish.alias,
        to=to,
        body=finish.reply or "",
        data=finish.data,
        cause=finish.id,
        is_reply=True,
        withheld=finish.withheld,
        trace=finish.trace,
    )
    cause = state.sent(finish.id) or SendSummary.of(handled, (finish.alias,))
    origin = Origin(cause, job if state.jobs.is_running(job) else None)
    found = route(state.directory, finish.alias, to)
    letter = build_letter(context, send, origin, found, returned=True)
    if refusal := too_large(state, letter):
        if not answers:
            return
        found = refusal
        if letter.size > MOST_REFUSED_REPLY_BYTES:
            letter = letter.emptied()
    elif finish.turn:
        # It is sent at once unless the turn has set other work going.
        letter = evolve(letter, led_by=None if finish.turn == finish.id else finish.turn)
        provisional.renew(context, send, letter, _renewed(state, handled, earlier), turn=True)
        if answers:
            yield from provisional.add(context, letter, turn=True)
        return
    elif finish.provisional and not answers:
        provisional.replace_earlier(context, send, letter)
        return
    elif finish.provisional:
        yield from provisional.keep(context, send, letter, handled)
        return
    elif state.is_paused(finish.alias):
        yield from defer(context, letter, cause, found)
        return
    context.dispatcher.result = yield from check_and_deliver(context, letter, cause, found)


def final_text_reaches(state: RouterState, alias: str, handled: Letter) -> list[str]:
    """Who would get the final text of a model's turn on this message."""
    earlier = _earlier(state, alias, handled, None)
    reached = [reply.message.to for reply in _renewed(state, handled, earlier)]
    if _may_be_replied_to(alias, handled) and _final_text_answers(
        state, handled, earlier, told=False
    ):
        reached.append(handled.message.sender)
    return list(dict.fromkeys(reached))


def _earlier(state: RouterState, alias: str, handled: Letter, turn: str | None) -> list[Letter]:
    """The model's provisional replies, but for those to other mail of this turn."""
    kept = provisional.kept_from(state, alias, handled)
    return [reply for reply in kept if turn is None or reply.led_by != turn]


def _final_text_answers(
    state: RouterState, handled: Letter, earlier: list[Letter], *, told: bool
) -> bool:
    """Whether it goes to the sender. Two models that answered each other's would never stop."""
    message, job = handled.message, state.jobs.running.get(handled.message.id)
    # Only its asker's node knows whether an ask is still awaited.
    is_awaited = message.id in state.asks or (handled.ask and handled.node is not None)
    if is_awaited or (job is not None and job.answer is None):
        return True
    if told or handled.is_notice:
        return False
    if message.question:
        return True
    asked = state.sent(message.reply_to)
    if asked and asked.question:
        # If it asked whoever set its task, and owes no reply yet, this one is the task's result.
        return asked.answer and not earlier
    is_news = any(provisional.follows_from(state, message.id, reply) for reply in earlier)
    return not (handled.returned or (is_news and not handled.ask))


def _renewed(state: RouterState, handled: Letter, earlier: list[Letter]) -> list[Letter]:
    """The provisional replies that take the final text of a turn on this message."""
    if _is_aside(handled):
        return []
    asides = [r for r in earlier if (q := state.sent(r.cause)) and q.is_question]
    served = [r for r in asides if provisional.follows_from(state, handled.message.id, r)]
    # Work for a question that came up within another's is for the inner one alone.
    inner = [
        _begun_by(reply)
        for reply in served
        if not any(provisional.follows_from(state, _begun_by(other), reply) for other in served)
    ]
    if inner:
        return [reply for reply in earlier if _begun_by(reply) in inner]
    return [reply for reply in earlier if reply in served or reply not in asides] or earlier


def _is_owed(state: RouterState, replies: list[Letter]) -> bool:
    """Whether any of these provisional replies is for a message that has had no other answer."""
    for reply in replies:
        question, job = state.sent(reply.cause), state.jobs.running.get(reply.cause or "")
        if not (
            (job and job.answer) or (question and reply.message.sender in question.answered_by)
        ):
            return True
    return False


def _is_for_another_reply(state: RouterState, joined: Letter, first: str) -> bool:
    """A provisional reply of its sender waits for this mail, and not for the turn's first."""
    message = joined.message
    return not (joined.answer or message.question) and any(
        provisional.follows_from(state, message.id, reply)
        and not provisional.follows_from(state, first, reply)
        for reply in provisional.kept_from(state, message.sender, joined)
    )


def _begun_by(reply: Letter) -> str:
    """The first message of the turn that made this reply."""
    return reply.led_by or reply.cause or ""


def _is_aside(handled: Letter) -> bool:
    """The answer to a question is for its asker alone, and is no conclusion of the model's task."""
    return handled.ask or handled.message.question


def _may_be_replied_to(alias: str, handled: Letter) -> bool:
    return not (handled.message.late or handled.message.sender == alias)


def _is_reply(context: RouterContext, finish: cmd.Finish, handled: Letter) -> bool:
    """Whether to send the text that a handler returned. Each exception here would start a loop."""
    if not _may_be_replied_to(finish.alias, handled):
        return False
    if finish.withheld or finish.data is not None or (finish.reply or "").strip():
        return True
    # Only its asker's node knows whether an ask is still awaited, and a key may resume the wait.
    awaited = finish.id in context.state.asks or handled.key or handled.node
    return handled.starts or (handled.ask and bool(awaited))
