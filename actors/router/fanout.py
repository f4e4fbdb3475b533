"""One ordinary send to each recipient, or to the one that a pool picks."""

from .. import events as ev
from ..messages import OPERATOR, Letter, Reason, Status
from ..outcomes import IN_MAILBOX, Delivery, Outcome
from ..protocol import Offer, Probe, Standing
from . import asks
from .desk import Desk, Job
from .routing import Route

_MOST_REFUSALS_SHOWN = 8


def fan_out(desk: Desk, letter: Letter, found: Route) -> Job[Outcome]:
    recipients, picked = found.recipients, False
    if found.pooled:
        recipients, picked = yield from _pick(desk, letter, recipients)
    desk.emit(ev.Sent, letter.message.sender, letter, recipients, picked)
    topology = found.group.topology if found.group else None
    return (yield from deliver(desk, desk.offer(letter), recipients, topology))


def deliver(
    desk: Desk, offer: Offer, recipients: tuple[str, ...], topology: str | None = None
) -> Job[Outcome]:
    letter, budget = offer.letter, desk.state.config.budget
    deliveries: list[Delivery] = []
    turns = 0
    for alias in recipients:
        if turns and budget and budget.turns is not None:  # the last verdict may have spent it
            offer = desk.offer(letter, offer.recorded_as)
        delivery = yield alias, offer
        deliveries.append(delivery)
        if letter.wakes and delivery.status in IN_MAILBOX:
            turns += alias != OPERATOR
            if letter.answer:
                asks.note_reply(desk, alias, offer)
    return Outcome(letter.message.id, letter.message.to, tuple(deliveries), turns, topology)


def _pick(
    desk: Desk, letter: Letter, candidates: tuple[str, ...]
) -> Job[tuple[tuple[str, ...], bool]]:
    """The best member that would take it, or else some that refuse, so that the sender sees why."""
    probe, members = Probe(desk.offer(letter)), desk.state.directory.members
    standings: list[Standing] = []
    for alias in candidates:
        standings.append((yield alias, probe))

    def rank(standing: Standing) -> tuple[bool, bool, int, int]:
        member = members[standing.delivery.alias]
        last_resort = standing.failed_lately or standing.delivery.status is Status.HELD
        return last_resort, not member.online, standing.load, member.picked

    if takers := [s for s in standings if s.delivery.status is not Status.REFUSED]:
        return (min(takers, key=rank).delivery.alias,), True
    refusals = sorted(
        (standing.delivery for standing in standings),
        key=lambda delivery: (delivery.reason is not Reason.RATE, delivery.retry_after or 0),
    )
    return tuple(delivery.alias for delivery in refusals[:_MOST_REFUSALS_SHOWN]), False
