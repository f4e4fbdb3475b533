"""What a handler returns."""

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..messages import MOST_NOTED_CHARACTERS, MOST_REFUSED_REPLY_BYTES, Letter
from ..protocol import HandlerReturned
from . import notices, provisional
from .context import RouterContext, Routine, routines
from .deferral import defer
from .delivery import check_and_deliver
from .letters import Origin, build_letter
from .limits import too_large
from .recent_sends import SendSummary
from .routing import route


@routines(HandlerReturned)
def _reply(context: RouterContext, returned: HandlerReturned) -> Routine[None]:
    state, finish, handled = context.state, returned.finish, returned.letter
    has_text = bool(finish.withheld or (finish.reply or "").strip())
    answers = finish.reply is not None and _is_reply(context, finish, handled)
    if finish.turn:
        answers = answers and _final_text_answers(context, finish, handled)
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
    if not (answers or (finish.turn and has_text)):
        if handled.ask:
            yield from notices.unanswered(context, finish.alias, handled)
        return
    to, job = handled.message.sender, handled.message.job
    send = cmd.Send(
        finish.alias,
        to=to,
        body=finish.reply or "",
        data=finish.data,
        cause=finish.id,
        is_reply=True,
        withheld=finish.withheld,
        trace=finish.trace,
    )
    cause = state.recent_sends.get(finish.id) or SendSummary.of(handled, (finish.alias,))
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
        provisional.replace_earlier(context, send, letter)
        if answers:
            yield from provisional.add(context, letter)
        return
    elif finish.provisional:
        yield from provisional.keep(context, send, letter, handled)
        return
    elif state.is_paused(finish.alias):
        yield from defer(context, letter, cause, found)
        return
    context.dispatcher.result = yield from check_and_deliver(context, letter, cause, found)


def _final_text_answers(context: RouterContext, finish: cmd.Finish, handled: Letter) -> bool:
    """Two models that answered each other's final texts would never stop."""
    job = context.state.jobs.running.get(finish.id)
    is_awaited = finish.id in context.state.asks or (job is not None and job.answer is None)
    return is_awaited or not (handled.returned or handled.is_notice or finish.told)


def _is_reply(context: RouterContext, finish: cmd.Finish, handled: Letter) -> bool:
    """Whether to send the text that a handler returned. Each exception here would start a loop."""
    if handled.message.late or handled.message.sender == finish.alias:
        return False
    if finish.withheld or finish.data is not None or (finish.reply or "").strip():
        return True
    # Only its asker's node knows whether an ask is still awaited, and a key may resume the wait.
    awaited = finish.id in context.state.asks or handled.key or handled.node
    return handled.starts or (handled.ask and bool(awaited))
