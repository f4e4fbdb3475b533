"""A letter's way past the limits to its recipients, whether it was just sent or had to wait."""

import reprlib

from .. import events as ev
from ..jobs import JobTerms
from ..messages import OPERATOR, Letter, Reason, Status
from ..outcomes import Outcome, Refusal
from ..values import builder
from . import jobs, notices, pins, questions
from .context import RouterContext, Routine
from .fanout import fan_out
from .limits import within_limits
from .recent_sends import SendSummary
from .routing import Route
from .tracking import provisional_in


def check_and_deliver(
    context: RouterContext,
    letter: Letter,
    cause: SendSummary | None,
    found: Route | Refusal,
    handling: str | None = None,
    terms: JobTerms | None = None,
) -> Routine[Outcome]:
    if letter.message.pin is None:
        return _deliver(context, letter, cause, found, handling, terms)
    return _deliver_and_pin(context, letter, cause, found)


def _deliver_and_pin(
    context: RouterContext, letter: Letter, cause: SendSummary | None, found: Route | Refusal
) -> Routine[Outcome]:
    found = pins.check(context.state, letter.message, found)
    if isinstance(found, Route):
        letter = pins.as_offered(context.state, letter)
    return pins.keep(context, letter, (yield from _deliver(context, letter, cause, found)))


def _deliver(
    context: RouterContext,
    letter: Letter,
    cause: SendSummary | None,
    found: Route | Refusal,
    handling: str | None = None,
    terms: JobTerms | None = None,
) -> Routine[Outcome]:
    message = letter.message
    if context.state.deferred and message.reply_to and isinstance(found, Route):
        _supersede_provisional(context, letter)
    # A job's answer needs no route, since jobs outlive their starters.
    is_to_job = message.job and message.reply_to == message.job
    if is_to_job and (isinstance(found, Route) or found.reason is Reason.UNKNOWN_RECIPIENT):
        if jobs.is_answer(context, letter):
            context.emit(ev.Sent, message.sender, letter, (message.to,))
            return builder(Outcome)(message.id, message.to, (jobs.take_answer(context, letter),))
        letter = jobs.unless_second_answer(context, letter)
    if isinstance(found, Route):
        found = within_limits(context.state, letter, found, handling)
    if isinstance(found, Refusal):
        return (yield from refuse(context, letter, cause, found))
    if letter.message.job and (refused := (yield from refuse_past_budget(context, letter, found))):
        return refused

    outcome = yield from fan_out(context, letter, found, terms)
    if letter.answer and outcome.deliveries and (first := outcome.deliveries[0]).reason:
        refusal = Refusal(first.reason, first.detail or "")
        yield from notices.refused(context, letter, cause, refusal)
    elif letter.answer and outcome.deliveries[0].status is not Status.PENDING:
        yield from questions.acknowledge(context, letter, cause)
    return outcome


def refuse(
    context: RouterContext, letter: Letter, cause: SendSummary | None, refusal: Refusal
) -> Routine[Outcome]:
    outcome = _record_refusal(context, letter, refusal)
    if not letter.starts:
        yield from notices.refused(context, letter, cause, refusal)
    return outcome


def refuse_past_budget(
    context: RouterContext, letter: Letter, found: Route
) -> Routine[Outcome | None]:
    """A send that its job's budget does not allow is refused, and ends the job."""
    message, turns = letter.message, 0
    asked = context.state.sent(message.reply_to)
    # Only its asker's node knows whether an ask is still awaited, and it checks on arrival.
    asked_elsewhere = asked is not None and asked.node and asked.unanswered_ask
    awaited = letter.answer and (asked_elsewhere or message.reply_to in context.state.asks)
    if letter.wakes and not awaited:
        turns = 1 if found.pooled else len(found.recipients) - (OPERATOR in found.recipients)
    if letter.skips_controls or not (
        over := context.state.jobs.over_budget(letter.sent_from_job, turns)
    ):
        return None
    detail = f"The job {over[0].terms.id} has spent its budget ({over[1]}). Stop work on it."
    outcome = _record_refusal(context, letter, Refusal(Reason.BUDGET, detail))
    yield from jobs.end_for_budget(context, *over)
    return outcome


def _record_refusal(context: RouterContext, letter: Letter, refusal: Refusal) -> Outcome:
    message = letter.message
    if message.account and refusal.reason is Reason.UNKNOWN_RECIPIENT:  # it may name other tenants
        refusal = Refusal(refusal.reason, f"No session has the alias {reprlib.repr(message.to)}.")
    letter = letter.unstarted() if letter.starts else letter
    context.emit(
        ev.Refused, message.sender, letter=letter, reason=refusal.reason, detail=refusal.detail
    )
    return Outcome(message.id, message.to, refusal=refusal)


def _supersede_provisional(context: RouterContext, reply: Letter) -> None:
    message = reply.message
    scope = context.state.work.scope_for(message.job, message.thread)
    for kept in provisional_in(context.state, scope) if scope else ():
        if (kept.message.sender, kept.cause) == (message.sender, message.reply_to):
            context.emit(
                ev.DeferralEnded, message.sender, id=kept.message.id, reason=Reason.COALESCED
            )
