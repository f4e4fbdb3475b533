"""Sends that are kept for later: delayed ones, and those of a paused session's handlers.

Such a send was accepted, so it is not dropped for having waited. After downtime or a pause many
come due at once: each is judged by the time when it was meant to go, and one that its recipient
cannot take yet waits in line.
"""

from math import inf

from attrs import evolve

from .. import events as ev
from ..messages import Letter, Reason, Status
from ..outcomes import Delivery, Outcome, Refusal
from ..protocol import WouldAccept
from . import jobs, notices, pins
from .context import RouterContext, Routine
from .delivery import check_and_deliver, refuse, refuse_past_budget
from .limits import within_limits
from .recent_sends import SendSummary
from .routing import Route, route

_MARGIN_SECONDS = 0.001  # so that rounding cannot wake a line too early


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
    state, kept = context.state, context.state.deferred.get(id)
    if kept is None or kept.provisional or (kept.due or 0) > context.dispatcher.now:
        return
    if place := state.send_lines.places.get(id):
        state.send_lines.touch(place.line)
    elif not state.is_paused(kept.alias):
        ahead = [line for line in _lines_of(kept.letter) if line in state.send_lines.lines]
        if ahead and kept.letter.wakes:
            context.emit(ev.Queued, kept.alias, id=id, line=ahead[0])
            state.send_lines.touch(ahead[0])  # those ahead may all be of paused senders
        else:
            yield from _admit_or_queue(context, kept)


def meant_for(kept: ev.Deferred) -> float:
    return kept.at if kept.due is None else kept.due


def serve_line(context: RouterContext, line: str) -> Routine[None]:
    """Try its first send. If that goes out, the line is touched again."""
    state = context.state
    waiting = (state.deferred[id] for id in state.send_lines.lines.get(line, ()))
    if first := next((kept for kept in waiting if not state.is_paused(kept.alias)), None):
        yield from _admit_or_queue(context, first)


def _lines_of(letter: Letter) -> tuple[str, str]:
    """For room, and for time."""
    return letter.message.to, f"{letter.message.to} {letter.rate_key}"


def _admit_or_queue(context: RouterContext, kept: ev.Deferred) -> Routine[None]:
    now, id = context.dispatcher.now, kept.message.id
    letter = evolve(kept.letter, judged_at=meant_for(kept))
    refusal = yield from _passing_refusal(context, letter)
    if refusal and refusal.reason is Reason.RATE and letter.judged_at != now:
        letter = evolve(letter, judged_at=now, again=True)  # it was no duplicate in its own time
        refusal = yield from _passing_refusal(context, letter)
    if refusal is None:
        yield from admit(context, letter)
        return
    for_room, for_time = _lines_of(letter)
    until = refusal.retry_after and round(now + refusal.retry_after + _MARGIN_SECONDS, 3)
    line, place = for_time if until else for_room, context.state.send_lines.places.get(id)
    if place is None or (place.line, place.until) != (line, until):
        context.emit(ev.Queued, kept.alias, id=id, line=line, until=until)
        jobs.set_alarm(context)


def _passing_refusal(context: RouterContext, letter: Letter) -> Routine[Delivery | None]:
    """If no recipient would take it now, but each would after a wait: the shortest of those."""
    message = letter.message
    found = route(context.state.directory, message.sender, message.to, to_self=True)
    if isinstance(found, Refusal) or jobs.is_answer(context, letter):
        return None
    refusals: list[Delivery] = []
    for alias in found.recipients:
        if not context.is_local(alias):
            return None
        verdict: Delivery = (yield alias, WouldAccept(context.offer(letter))).delivery
        is_late = verdict.retry_after and verdict.reason in (Reason.RATE, Reason.BUDGET)
        if not (is_late or verdict.reason is Reason.MAILBOX_FULL):
            return None
        refusals.append(verdict)
    return min(refusals, key=lambda each: each.retry_after or inf)


def admit(context: RouterContext, letter: Letter) -> Routine[None]:
    state, message, letter = context.state, letter.message, evolve(letter, waited=True)
    context.emit(ev.DeferralEnded, message.sender, id=message.id)
    if message.job and not state.jobs.is_running(message.job):  # a note, which did not hold it open
        letter = letter.outside_its_job()
    found = route(state.directory, message.sender, message.to, to_self=True)
    cause = state.sent(letter.cause)
    outcome = yield from check_and_deliver(context, letter, cause, found)
    if letter.returned:
        return  # if it was refused, it is a dead letter
    refusals = [(d.alias, d.reason, d.detail) for d in outcome.deliveries if d.reason]
    if outcome.refusal:
        refusals = [(message.to, outcome.refusal.reason, outcome.refusal.detail)]
    for alias, reason, detail in refusals:
        body = f"Your message {message.id} to {alias} was refused when its time came. {detail}"
        yield from notices.tell_sender(context, letter, alias, reason, body)
