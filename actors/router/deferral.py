"""Sends that are kept for later: delayed ones, and those of a paused session's handlers."""

from .. import events as ev
from ..messages import Letter, Reason, Status
from ..outcomes import Delivery, Outcome, Refusal
from . import jobs, notices, pins
from .context import RouterContext, Routine
from .delivery import check_and_deliver, refuse, refuse_past_budget
from .limits import within_limits
from .recent_sends import SendSummary
from .routing import Route, route


def defer(
    context: RouterContext,
    letter: Letter,
    cause: SendSummary | None,
    found: Route | Refusal,
    delay: float | None = None,
) -> Routine[Outcome]:
    """What would refuse the whole send later refuses it now, while its sender can still hear."""
    state, message = context.state, letter.message
    most = state.config.limits.pending
    if message.pin is not None:
        found = pins.permitted(state, message, found)
    if jobs.is_answer(context, letter) and message.pin is None:
        found = Route((message.to,))
    elif isinstance(found, Route):
        found = within_limits(state, letter, found)
        if isinstance(found, Route) and (
            refused := (yield from refuse_past_budget(context, letter, found))
        ):
            return refused
    if isinstance(found, Route) and most is not None and len(state.deferred) >= most:
        detail = f"{most} sends already wait for their time. Send it when some have gone out."
        found = Refusal(Reason.BACKLOG_FULL, detail)
    if isinstance(found, Refusal):
        return (yield from refuse(context, letter, cause, found))

    due = None if delay is None else context.dispatcher.now + delay
    context.emit(ev.Deferred, message.sender, letter=letter, due=due)
    jobs.set_alarm(context)
    when = f"{message.sender} is resumed" if delay is None else f"{delay:g} s have passed"
    detail = f"It goes out once {when}. Do not resend: a refusal would come as a notice."
    aliases = (message.to,) if found.pooled or not found.recipients else found.recipients
    deliveries = tuple(Delivery(alias, Status.SCHEDULED, None, detail) for alias in aliases)
    return Outcome(
        message.id, message.to, deliveries, 0, found.group.topology if found.group else None
    )


def admit_if_due(context: RouterContext, id: str) -> Routine[None]:
    kept = context.state.deferred.get(id)
    is_due = kept and not kept.provisional and (kept.due or 0) <= context.dispatcher.now
    if kept and is_due and not context.state.is_paused(kept.alias):
        yield from admit(context, kept.letter)


def admit(context: RouterContext, letter: Letter) -> Routine[None]:
    state, message = context.state, letter.message
    context.emit(ev.DeferralEnded, message.sender, id=message.id)
    if message.job and not state.jobs.is_running(message.job):  # a note, which did not hold it open
        letter = letter.outside_its_job()
    found = route(state.directory, message.sender, message.to, to_self=True)
    cause = state.recent_sends.get(letter.cause or "")
    outcome = yield from check_and_deliver(context, letter, cause, found)
    if letter.returned:
        return  # if it was refused, it is a dead letter
    refusals = [(d.alias, d.reason, d.detail) for d in outcome.deliveries if d.reason]
    if outcome.refusal:
        refusals = [(message.to, outcome.refusal.reason, outcome.refusal.detail)]
    for alias, reason, detail in refusals:
        body = f"Your message {message.id} to {alias} was refused when its time came. {detail}"
        yield from notices.tell_sender(context, letter, alias, reason, body)
