"""One ordinary send to each recipient, or to the one that a pool picks."""

from .. import events as ev
from ..messages import OPERATOR, Letter, Reason, Status
from ..outcomes import IN_MAILBOX, Delivery, Outcome
from ..protocol import Offer, Probe, Standing
from ..session.windows import MINUTE
from . import asks
from .desk import Desk, Job
from .forwarding import forward, obstacle_to
from .routing import Route

_MOST_REFUSALS_SHOWN = 8
_MOST_FALLBACKS = 8
_Aliases = tuple[str, ...]


def fan_out(desk: Desk, letter: Letter, found: Route) -> Job[Outcome]:
    recipients, fallbacks = found.recipients, None
    if found.pooled:
        recipients, fallbacks = yield from _pick(desk, letter, recipients)
    desk.emit(ev.Sent, letter.message.sender, letter, recipients, fallbacks is not None)
    deliveries = yield from dispatch(desk, desk.offer(letter), recipients, fallbacks or ())
    return outcome_of(letter, deliveries, found.group.topology if found.group else None)


def reroute(desk: Desk, letter: Letter, candidates: _Aliases) -> Job[tuple[Delivery, ...]]:
    """A pool's pick on another node refused, so try the next best, if one would take it."""
    members = desk.state.directory.members
    recipients, fallbacks = yield from _pick(
        desk, letter, tuple(alias for alias in candidates if alias in members)
    )
    if fallbacks is None:
        return ()
    desk.emit(ev.Rerouted, recipients[0], letter.message.id)
    return tuple((yield from dispatch(desk, desk.offer(letter), recipients, fallbacks)))


def outcome_of(letter: Letter, deliveries: list[Delivery], topology: str | None = None) -> Outcome:
    woken = [d for d in deliveries if d.status in IN_MAILBOX and d.alias != OPERATOR]
    turns = len(woken) if letter.wakes else 0
    return Outcome(letter.message.id, letter.message.to, tuple(deliveries), turns, topology)


def dispatch(
    desk: Desk, offer: Offer, recipients: _Aliases, fallbacks: _Aliases = ()
) -> Job[list[Delivery]]:
    """Deliver to the recipients on this node, and forward to the rest."""
    if desk.state.links.identity is None:
        return deliver(desk, offer, recipients)
    return _dispatch_by_node(desk, offer, recipients, fallbacks)


def _dispatch_by_node(
    desk: Desk, offer: Offer, recipients: _Aliases, fallbacks: _Aliases
) -> Job[list[Delivery]]:
    letter = offer.letter
    by_node: dict[str | None, list[str]] = {}
    for alias in recipients:
        by_node.setdefault(desk.home(alias, letter.cause if letter.answer else None), []).append(
            alias
        )
    deliveries = yield from deliver(desk, offer, tuple(by_node.pop(None, ())))
    for node, aliases in by_node.items():
        assert node
        deliveries += forward(desk, letter, node, tuple(aliases), fallbacks)
    by_alias = {delivery.alias: delivery for delivery in deliveries}
    return [by_alias[alias] for alias in recipients]


def deliver(desk: Desk, offer: Offer, recipients: _Aliases) -> Job[list[Delivery]]:
    letter, budget = offer.letter, desk.state.config.budget
    may_run_out = (
        budget is not None
        and budget.turns is not None
        and not desk.state.spending.turns.has_room(
            len(recipients), budget.turns, budget.per_seconds
        )
    )
    deliveries: list[Delivery] = []
    for alias in recipients:
        if may_run_out and deliveries:  # the last verdict may have spent the board's budget
            offer = desk.renewed(offer)
        delivery = yield alias, offer
        deliveries.append(delivery)
        if letter.answer and delivery.status in IN_MAILBOX:
            asks.note_reply(desk, alias, offer)
    return deliveries


def _pick(
    desk: Desk, letter: Letter, candidates: _Aliases
) -> Job[tuple[_Aliases, _Aliases | None]]:
    """The best member that would take it, and the next best.

    If none would, it gives some that refuse and `None`, so that the sender sees why.
    """
    probe, members = Probe(desk.offer(letter)), desk.state.directory.members
    standings: list[Standing] = []
    for alias in candidates:
        if (member := members[alias]).node is None:
            standings.append((yield alias, probe))
        elif obstacle := obstacle_to(desk, letter, member.node):
            standings.append(Standing(Delivery(alias, Status.REFUSED, *obstacle), 0, False))
        else:
            failed = (
                member.failed_at is not None and desk.dispatcher.now < member.failed_at + MINUTE
            )
            standings.append(Standing(Delivery(alias, Status.PENDING), 0, failed))
    # Another node's load is not known here, so a pool that spans nodes goes by turns alone.
    spans_nodes = any(members[alias].node for alias in candidates)

    def rank(standing: Standing) -> tuple[bool, bool, int, int]:
        member = members[standing.delivery.alias]
        last_resort = standing.failed_lately or standing.delivery.status is Status.HELD
        return last_resort, not member.online, 0 if spans_nodes else standing.load, member.picked

    if takers := sorted((s for s in standings if s.delivery.reason is None), key=rank):
        best, *rest = (standing.delivery.alias for standing in takers[: _MOST_FALLBACKS + 1])
        return (best,), tuple(rest)
    refusals = sorted(
        (standing.delivery for standing in standings),
        key=lambda delivery: (delivery.reason is not Reason.RATE, delivery.retry_after or 0),
    )
    return tuple(delivery.alias for delivery in refusals[:_MOST_REFUSALS_SHOWN]), None
