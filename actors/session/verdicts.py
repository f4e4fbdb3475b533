"""A session's answer to mail that it is offered, and to questions about what it has."""

from attrs import evolve

from .. import events as ev
from ..messages import CALLBOARD, OPERATOR, Letter, Mode, Reason, Status, WaitsFor
from ..outcomes import Delivery
from ..protocol import (
    Availability,
    CountLoad,
    IsInHandler,
    ListForgotten,
    ListMovable,
    ListWaiting,
    Lookup,
    LookupResult,
    Offer,
    WouldAccept,
)
from ..values import builder
from . import notices
from .admission import check_admission, has_most_notes
from .context import SessionContext, receives
from .expiry import expire_held, set_alarm_for
from .pausing import wake_when_budget_allows
from .recent_mail import MINUTE

_KEPT_AS_NOTE = "{} has it, but will not wake for it until a budget allows. Do not resend it."


def _accepted(session: SessionContext) -> Delivery:
    if session.state.online or session.state.alias == OPERATOR:
        return session.delivered
    detail = f"{session.state.alias} is offline, and will get it when it joins again."
    return Delivery(session.state.alias, Status.QUEUED, None, detail)


@receives(Offer)
def _decide(session: SessionContext, offer: Offer, now: float) -> None:
    state = session.state
    letter = offer.letter
    is_notice = letter.message.sender == CALLBOARD
    if is_notice or (letter.paid and not offer.awaited):
        offer = _within_grace(session, offer, now)
        letter = offer.letter
    delivery = check_admission(state, offer, now)
    if delivery is None:
        delivery = session.delivered if state.online else _accepted(session)
        turns = 0
        if letter.wakes:
            turns = 0 if offer.turn_paid or state.alias == OPERATOR else 1
        elif letter.waits_for_budget:
            delivery = evolve(delivery, detail=_KEPT_AS_NOTE.format(state.alias))
            wake_when_budget_allows(session, offer.board_exceeded, now)
        if is_notice:
            letter, turns = _take_notice(session, offer, turns, now)
        verdict = builder(offer.recorded_as)(now, state.alias, letter, delivery, turns)
        session.dispatcher.emit(verdict)
        if offer.queues and letter.wakes and state.alias != OPERATOR:
            session.suspend(letter, WaitsFor.CONVERSATION)
    elif offer.recorded_as is ev.Decided:
        session.emit(ev.Decided, letter=letter, delivery=delivery)
        expire_held(session, now)
    if letter.expires_at is not None or letter.due is not None:
        set_alarm_for(session, letter.expires_at, letter.due)
    if offer.verdicts is None:
        session.router.tell(delivery)
    else:
        offer.verdicts.append(delivery)


def _within_grace(session: SessionContext, offer: Offer, now: float) -> Offer:
    """Far past a budget's turns, answers and notices are kept as notes, which wake nobody."""
    state, letter = session.state, offer.letter
    if state.alias == OPERATOR:
        return offer
    if not (offer.past_board_grace or state.spending.past_grace(state.budget, now)):
        return offer
    # A question as a note would leave its asker waiting, so the budget refuses that instead.
    return evolve(
        offer, letter=evolve(letter, paid=False) if letter.ask else letter.with_mode(Mode.CONTEXT)
    )


def _take_notice(
    session: SessionContext, offer: Offer, turns: int, now: float
) -> tuple[Letter, int]:
    """The notice as it enters the mailbox, and what it costs."""
    state, notice = session.state, offer.letter
    if twin := notices.unread_twin(state.mailbox, notice):
        session.emit(ev.Dropped, letter=twin.letter, reason=Reason.COALESCED)
        notice = notices.merged(twin.letter, notice)
        if twin.letter.wakes:
            message = evolve(notice.message, mode=twin.letter.message.mode)
            due = None if offer.ends_backlog else twin.due
            return evolve(notice, message=message, wakes=True, due=due), 0
        return notice, turns
    burst = state.bursts.get(notices.kind_of(notice))
    many = burst and burst.count >= notices.PROMPT_PER_MINUTE and burst.covers(notice, now)
    if burst and many and turns and not offer.ends_backlog:
        notice = evolve(notice, due=burst.at + MINUTE)
    bound = state.limits.mailbox
    full = state.mailbox.is_full(bound) if notice.wakes else has_most_notes(state, notice)
    return _coalesce(session, notice, turns) if full else (notice, turns)


def _coalesce(session: SessionContext, notice: Letter, turns: int) -> tuple[Letter, int]:
    """A full mailbox has room for one more notice of each job. Later ones merge into the newest."""
    mailbox = session.state.mailbox
    for id, entry in reversed(mailbox.queue.items()):
        is_same_job = entry.letter.message.job == notice.message.job
        is_same_job = is_same_job and entry.letter.audience == notice.audience
        if entry.letter.is_notice and is_same_job and id not in mailbox.running:
            session.emit(ev.Dropped, letter=entry.letter, reason=Reason.COALESCED)
            return notices.merged(entry.letter, notice), turns if entry.seen else 0
    return notice, turns


@receives(WouldAccept)
def _report_availability(session: SessionContext, probe: WouldAccept, now: float) -> None:
    state = session.state
    delivery = check_admission(state, probe.offer, now) or _accepted(session)
    paused = state.mailbox.operator_paused
    failed_lately = state.failed_at is not None and now < state.failed_at + MINUTE
    load, remembers = state.mailbox.waking(), probe.offer.letter.audience in state.conversations
    session.router.tell(Availability(delivery, load, failed_lately or paused, remembers))


@receives(IsInHandler)
def _is_in_handler(session: SessionContext, request: IsInHandler, now: float) -> None:
    session.router.tell(request.id in session.state.mailbox.running)


@receives(CountLoad)
def _count_load(session: SessionContext, count: CountLoad, now: float) -> None:
    session.router.tell(session.state.mailbox.waking())


@receives(Lookup)
def _look_up(session: SessionContext, lookup: Lookup, now: float) -> None:
    state = session.state
    found = state.held.get(lookup.id) if lookup.held else state.mailbox.get(lookup.id)
    last_read = state.last_read if lookup.or_last_read and not lookup.held else None
    letter = found.letter if found else last_read
    session.router.tell(LookupResult(letter if letter and letter.message.id == lookup.id else None))


@receives(ListWaiting)
def _list_waiting(session: SessionContext, request: ListWaiting, now: float) -> None:
    waking = [e.letter.message.id for e in session.state.mailbox.everything() if e.letter.wakes]
    session.router.tell({*waking, *session.state.held})


@receives(ListForgotten)
def _list_forgotten(session: SessionContext, request: ListForgotten, now: float) -> None:
    mail = session.state.all_mail()
    session.router.tell([each.letter.message.id for each in mail if each.letter.forgotten])


@receives(ListMovable)
def _list_movable(session: SessionContext, request: ListMovable, now: float) -> None:
    """Mail that is unstarted, or that was given back by its handler."""
    movable = [
        evolve(entry.letter, due=entry.due)
        for entry in session.state.mailbox
        if entry.letter.group and entry.letter.wakes
        if not entry.seen or entry.postponed
    ]
    session.router.tell(movable)
