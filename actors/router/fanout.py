"""One ordinary send to each recipient, or to the one that a pool picks."""

from collections.abc import Iterable

from attrs import evolve

from .. import events as ev
from ..jobs import JobTerms
from ..messages import OPERATOR, Letter, Mode, Reason, Status
from ..outcomes import IN_MAILBOX, Delivery, Outcome
from ..protocol import Availability, CountLoad, Offer, WouldAccept
from ..session.recent_mail import MINUTE
from ..values import builder
from . import asks, conversations
from .context import RouterContext, Routine
from .pools import PoolOrder
from .remote.outgoing import forward, obstacle_to
from .routing import Route

_MOST_REFUSALS_SHOWN = 8
_MOST_FALLBACKS = 8
_SMALL_POOL = 32
_Aliases = tuple[str, ...]


def fan_out(
    context: RouterContext, letter: Letter, found: Route, terms: JobTerms | None = None
) -> Routine[Outcome]:
    """With `terms` it starts a job, if its one recipient would take the letter."""
    recipients, fallbacks = found.recipients, None
    if found.pooled:
        recipients, fallbacks = yield from pick(context, letter, recipients)
    if terms:
        reply = yield from _availability_of(context, recipients[0], context.offer(letter))
        if reply.delivery.reason:
            letter = letter.unstarted()
        else:
            if terms.recipient != recipients[0]:
                terms = evolve(terms, recipient=recipients[0])
            context.emit(ev.JobStarted, terms.starter, terms)
            conversations.queue_if_busy(context, terms.id)
    context.emit(ev.Sent, letter.message.sender, letter, recipients, fallbacks is not None)
    total = context.state.usage.total
    before = total.turns
    deliveries = yield from dispatch(context, context.offer(letter), recipients, fallbacks or ())
    topology = found.group.topology if found.group else None
    message = letter.message
    turns, answered = total.turns - before, letter.answer and deliveries[0].answered
    return builder(Outcome)(
        message.id, message.to, tuple(deliveries), turns, topology, answered=answered
    )


def reroute(
    context: RouterContext, letter: Letter, candidates: _Aliases
) -> Routine[tuple[Delivery, ...]]:
    """A pool's pick on another node refused, so try the next best, if one would take it."""
    members = context.state.directory.members
    recipients, fallbacks = yield from pick(
        context, letter, tuple(alias for alias in candidates if alias in members)
    )
    if fallbacks is None:
        return ()
    context.emit(ev.Rerouted, recipients[0], id=letter.message.id)
    return tuple((yield from dispatch(context, context.offer(letter), recipients, fallbacks)))


def outcome_of(letter: Letter, deliveries: list[Delivery]) -> Outcome:
    woken = [d for d in deliveries if d.status in IN_MAILBOX and d.alias != OPERATOR]
    turns = len(woken) if letter.wakes else 0
    message, answered = letter.message, any(each.answered for each in deliveries)
    return Outcome(message.id, message.to, tuple(deliveries), turns, answered=answered)


def dispatch(
    context: RouterContext, offer: Offer, recipients: _Aliases, fallbacks: _Aliases = ()
) -> Routine[list[Delivery]]:
    """Deliver to the recipients on this node, and forward to the rest."""
    if context.state.remote.identity is None:
        return deliver(context, offer, recipients)
    return _dispatch_by_node(context, offer, recipients, fallbacks)


def _dispatch_by_node(
    context: RouterContext, offer: Offer, recipients: _Aliases, fallbacks: _Aliases
) -> Routine[list[Delivery]]:
    letter = offer.letter
    by_node: dict[str | None, list[str]] = {}
    for alias in recipients:
        by_node.setdefault(
            context.node_of(alias, letter.cause if letter.answer else None), []
        ).append(alias)
    deliveries = yield from deliver(context, offer, tuple(by_node.pop(None, ())))
    for node, aliases in by_node.items():
        assert node
        deliveries += forward(context, letter, node, tuple(aliases), fallbacks)
    by_alias = {delivery.alias: delivery for delivery in deliveries}
    return [by_alias[alias] for alias in recipients]


def deliver(context: RouterContext, offer: Offer, recipients: _Aliases) -> Routine[list[Delivery]]:
    letter, budget = offer.letter, context.state.config.budget
    may_run_out = (
        budget is not None
        and budget.turns is not None
        and not context.state.spending.turns.has_room(
            len(recipients), budget.turns, budget.per_seconds
        )
    )
    is_same_for_all = not (may_run_out or letter.answer) and letter.wakes_only is None
    deliveries: list[Delivery] = []
    if is_same_for_all and len(recipients) > 1:
        offer.verdicts = deliveries
        yield recipients, offer
        offer.verdicts = None
        return deliveries
    as_note = letter
    if letter.wakes_only is not None:  # a note that is `paid` would wait for a budget
        as_note = evolve(letter.with_mode(Mode.CONTEXT), paid=False)
    for alias in recipients:
        if may_run_out and deliveries:  # the last verdict may have spent the board's budget
            offer = evolve(offer, board_exceeded=context.board_exceeded())
        if letter.wakes_only is None or alias in letter.wakes_only:
            delivery = yield alias, offer
        else:
            delivery = yield alias, evolve(offer, letter=as_note)
        is_reply = letter.answer and delivery.status in IN_MAILBOX
        if is_reply and asks.note_reply(context, alias, offer):
            delivery = builder(Delivery)(alias, delivery.status, None, delivery.detail, None, True)
        deliveries.append(delivery)
    return deliveries


def pick(
    context: RouterContext, letter: Letter, candidates: _Aliases, offer: Offer | None = None
) -> Routine[tuple[_Aliases, _Aliases | None]]:
    """The best member that would take it, and the next best.

    If none would, it gives some that refuse and `None`, so that the sender sees why.
    """
    offer, members = offer or context.offer(letter), context.state.directory.members
    # Another node's load is not known here, so a pool that spans nodes goes by turns alone.
    spans_nodes = bool(context.state.remote.identity) and any(members[a].node for a in candidates)
    in_order: Iterable[str] = candidates
    enough = len(candidates)
    if len(candidates) > _SMALL_POOL and letter.group and not letter.message.conversation:
        order = yield from _order_of(context, letter.group, by_load=not spans_nodes)
        allowed = set(candidates)
        in_order = (rank[-1] for rank in order.ranks if rank[-1] in allowed)
        enough = _MOST_FALLBACKS + 1 if spans_nodes else 1

    replies: list[Availability] = []
    for alias in in_order:
        replies.append(reply := (yield from _availability_of(context, alias, offer)))
        enough -= reply.delivery.reason is None and not _is_last_resort(reply)
        if not enough:
            break
    if in_order is not candidates:  # ties go by alias
        replies.sort(key=lambda reply: reply.delivery.alias)

    at_work = _at_work_in_conversation(context, letter)

    def rank(reply: Availability) -> tuple[bool, bool, bool, int, int]:
        member = members[reply.delivery.alias]
        load = 0 if spans_nodes else reply.load
        # A conversation stays with the member that has its memory, through failures and deploys.
        knows_it = (reply.remembers or reply.delivery.alias in at_work) and not member.closed
        return not knows_it, _is_last_resort(reply), not member.online, load, member.picked

    if takers := sorted((s for s in replies if s.delivery.reason is None), key=rank):
        best, *rest = (reply.delivery.alias for reply in takers[: _MOST_FALLBACKS + 1])
        return (best,), tuple(rest)
    refusals = sorted(
        (reply.delivery for reply in replies),
        key=lambda delivery: (delivery.reason is not Reason.RATE, delivery.retry_after or 0),
    )
    return tuple(delivery.alias for delivery in refusals[:_MOST_REFUSALS_SHOWN]), None


def _at_work_in_conversation(context: RouterContext, letter: Letter) -> list[str]:
    jobs = context.state.jobs
    current = jobs.conversations.get(letter.audience) if jobs.conversations else None
    return [jobs.running[id].terms.recipient for id in current.active] if current else []


def _is_last_resort(reply: Availability) -> bool:
    return reply.last_resort or reply.delivery.status is Status.HELD


def _availability_of(context: RouterContext, alias: str, offer: Offer) -> Routine[Availability]:
    member = context.state.directory.members.get(alias)
    if member is None or member.node is None:
        reply: Availability = yield alias, WouldAccept(offer)
        return reply
    if obstacle := obstacle_to(context, offer.letter, member.node):
        return Availability(Delivery(alias, Status.REFUSED, *obstacle), 0, False)
    failed = member.failed_at is not None and context.dispatcher.now < member.failed_at + MINUTE
    return Availability(Delivery(alias, Status.PENDING), 0, failed)


def _order_of(context: RouterContext, group: str, *, by_load: bool) -> Routine[PoolOrder]:
    directory = context.state.directory
    in_group = directory.members_of(group)
    order = context.pools.of(group, in_group, by_load)
    for alias in order.stale:
        if alias in in_group:
            member = directory.members[alias]
            load = (yield alias, CountLoad()) if by_load and member.node is None else 0
            order.place(alias, (not member.online, load, member.picked, alias))
        else:
            order.place(alias, None)
    order.stale.clear()
    return order
