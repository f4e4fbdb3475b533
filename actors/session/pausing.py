"""Pausing a session's mail while a budget is spent, and halting its handler."""

from .. import events as ev
from ..budgets import GRACE_TURNS, BudgetExceeded
from ..messages import OPERATOR, Letter, Mode, Reason
from ..outcomes import Refusal
from ..protocol import (
    CheckDeadlines,
    CheckHalt,
    GetBudget,
    LookupResult,
    MovePoolMail,
    NotifySender,
)
from . import handover
from .context import SessionContext, receives
from .expiry import check_times, expire_held
from .mailbox import MailboxEntry


@receives(CheckDeadlines)
def _check_deadlines(session: SessionContext, check: CheckDeadlines, now: float) -> None:
    state = session.state
    if not check.only_pauses:
        for entry in [e for e in state.mailbox if handover.is_poison(e)]:
            detail = f"the process died {entry.interruptions} times while handling it"
            session.dead_letter(entry.letter, Reason.INTERRUPTED, detail)
        expire_held(session, now)
        check_times(session, now)
    until = state.spending.paused_until(state.budget)
    if now < until:
        session.dispatcher.set_alarm(until, state.alias)
        _pause(session, f"the budget of {state.alias} is spent", check)
    elif check.board_paused and state.alias != OPERATOR:
        _pause(session, "the board's budget is spent", check)
    elif state.mailbox.paused:
        session.emit(ev.Resumed)
    if state.mailbox.notes:
        _wake_for_kept_notes(session, check, now)
    session.router.tell(LookupResult())


def _wake_for_kept_notes(session: SessionContext, check: CheckDeadlines, now: float) -> None:
    """One turn for each job is enough, since its other notes come with it."""
    mailbox = session.state.mailbox
    unseen = [
        e.letter for e in mailbox if not (e.seen or mailbox.is_in_handler(e.letter.message.id))
    ]
    kept = [letter for letter in unseen if letter.waits_for_budget]
    if not (kept and wake_when_budget_allows(session, check.board_exceeded, now)):
        return

    def job_of(letter: Letter) -> str | None:
        is_running = session.jobs.is_running(letter.message.job)
        return letter.message.job if is_running else letter.audience or None

    latest = {job_of(letter): letter for letter in kept}
    waking = {job_of(letter) for letter in unseen if letter.wakes}
    for job, note in latest.items():
        if job not in waking and (job or not waking):
            session.emit(ev.Dropped, letter=note, reason=Reason.COALESCED)
            letter = note.with_mode(Mode.FOLLOWUP)
            session.emit(ev.Decided, letter=letter, delivery=session.delivered, turns=1)


def wake_when_budget_allows(
    session: SessionContext, board_exceeded: BudgetExceeded | None, now: float
) -> bool:
    """True if the budgets allow a turn now. If they will later, it sets an alarm for then."""
    state = session.state
    own = state.spending.exceeded(state.budget, now) if state.budget else None
    until = max((exceeded.until for exceeded in (own, board_exceeded) if exceeded), default=None)
    if until is not None:
        session.dispatcher.set_alarm(until, state.alias)
    return until is None


def _pause(session: SessionContext, why: str, check: CheckDeadlines) -> None:
    mailbox = session.state.mailbox
    if mailbox.paused:
        spent = mailbox.turns_while_paused >= GRACE_TURNS
        if check.charged and spent and not mailbox.wholly_paused:
            session.emit(ev.Paused, ids=(), wholly=True)
        return
    waiting = [entry for entry in mailbox if entry.pausable]
    if not (waiting or check.charged):
        return
    session.router.tell(MovePoolMail(session.state.alias))
    # Mail that the session has in hand may yet be answered, so it is no news to its sender.
    idle = [e for e in waiting if e.letter.message.id not in mailbox.running]
    stuck = [e for e in idle if e.redelivered or not e.seen]
    tell_paused(session, [entry for entry in stuck if not entry.pause_told], why)


def tell_paused(session: SessionContext, entries: list[MailboxEntry], why: str) -> None:
    session.emit(ev.Paused, ids=tuple(entry.letter.message.id for entry in entries))
    for entry in entries:
        session.router.tell(NotifySender(session.state.alias, entry.letter, Reason.PAUSED, why))


@receives(GetBudget)
def _get_budget(session: SessionContext, request: GetBudget, now: float) -> None:
    state = session.state
    session.router.tell(state.default_budget if request.default else state.budget)


@receives(CheckHalt)
def _check_halt(session: SessionContext, check: CheckHalt, now: float) -> None:
    state, halt = session.state, None
    entry = state.mailbox.get(check.id or "")
    if state.mailbox.operator_paused:
        halt = Refusal(Reason.PAUSED, f"the operator has paused {state.alias}")
    elif state.alias == OPERATOR or (entry and entry.letter.skips_controls):
        pass
    elif now < state.spending.paused_until(state.budget):
        halt = Refusal(Reason.BUDGET, f"the budget of {state.alias} is spent")
    elif check.board_paused:
        halt = Refusal(Reason.BUDGET, "the board's budget is spent")
    session.router.tell(halt)
