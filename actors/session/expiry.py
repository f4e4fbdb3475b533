"""Mail that leaves without being handled, and mail that waits for a time."""

from .. import commands as cmd
from .. import events as ev
from ..errors import not_held
from ..messages import Letter, Reason
from ..protocol import (
    DeadLetterAll,
    DropMail,
    LookupResult,
    WithdrawSent,
    WithdrawUnread,
)
from .context import SessionContext, receives
from .state import SessionState


@receives(cmd.Reject)
def _reject(session: SessionContext, reject: cmd.Reject, now: float) -> None:
    if held := session.state.held.get(reject.id):
        session.drop(held.letter, Reason.REJECTED, "the operator rejected it")
    else:
        session.dispatcher.result = not_held(reject.id, reject.alias)


@receives(WithdrawUnread)
def _withdraw_unread(session: SessionContext, request: WithdrawUnread, now: float) -> None:
    entry = session.state.mailbox.get(request.id)
    # No answer to an `ask_all` counts after its end, so a question that was put off goes too.
    unstarted = entry and (not entry.seen or (entry.postponed and entry.letter.part))
    is_idle = request.read_too and request.id not in session.state.mailbox.running
    waiting = entry if entry and (unstarted or is_idle) else session.state.held.get(request.id)
    if waiting:
        session.emit(ev.Dropped, letter=waiting.letter, reason=Reason.WITHDRAWN)
    session.router.tell(LookupResult(waiting.letter if waiting else None))


@receives(DeadLetterAll)
def _dead_letter_all(session: SessionContext, request: DeadLetterAll, now: float) -> None:
    letters = [entry.letter for entry in session.state.mailbox.everything()]
    detail = f"{session.state.alias} left the board"
    told_of_a_note = set()  # notes cost their sender nothing, so many make only one notice
    for letter in letters + [held.letter for held in session.state.held.values()]:
        if not letter.wakes and letter.message.sender in told_of_a_note:
            session.emit(ev.DeadLettered, letter=letter, reason=Reason.LEFT, detail=detail)
            continue
        session.dead_letter(letter, Reason.LEFT, detail)
        if not letter.wakes:
            told_of_a_note.add(letter.message.sender)
    session.router.tell(LookupResult())


def expire_held(session: SessionContext, now: float) -> None:
    seconds = session.state.limits.held_seconds
    while seconds is not None and session.state.held:
        oldest = next(iter(session.state.held.values()))
        if now < oldest.since + seconds:
            session.dispatcher.set_alarm(oldest.since + seconds, session.state.alias)
            return
        session.drop(oldest.letter, Reason.EXPIRED, f"nobody released it in {seconds:g} s")


def check_times(session: SessionContext, now: float) -> None:
    """Drop the mail that was not handed over in time, and release the mail that is due."""
    state = session.state
    unseen = [entry.letter for entry in state.mailbox if not entry.seen]
    for letter in unseen + [held.letter for held in state.held.values()]:
        if letter.expires_at is not None and letter.expires_at <= now:
            session.drop(letter, Reason.EXPIRED, "it expired before it was handed over")
        elif letter.expires_at is not None:
            set_alarm_for(session, letter.expires_at)
    times = {e.letter.message.id: e.due for e in state.mailbox if e.due is not None}
    if due := tuple(id for id, at in times.items() if at <= now):
        session.emit(ev.Due, ids=due)
    set_alarm_for(session, *(at for at in times.values() if at > now))


def set_alarm_for(session: SessionContext, *times: float | None) -> None:
    """A session has one alarm, and no snapshot holds it. Each check sets it anew from the state."""
    if known := [at for at in times if at is not None]:
        session.dispatcher.set_alarm(min(known), session.state.alias)


@receives(DropMail)
def _drop_mail(session: SessionContext, request: DropMail, now: float) -> None:
    held = session.state.held.get(request.id)
    if waiting := session.state.mailbox.get(request.id) or held:
        session.emit(ev.Dropped, letter=waiting.letter, reason=request.reason, held=bool(held))
    session.router.tell(None)


@receives(WithdrawSent)
def _withdraw_sent(session: SessionContext, request: WithdrawSent, now: float) -> None:
    withdrawn = unread_from(session.state, request.sender)
    for letter in withdrawn:
        session.emit(ev.Dropped, letter=letter, reason=Reason.WITHDRAWN)
    session.router.tell(withdrawn)


def unread_from(state: SessionState, sender: str) -> list[Letter]:
    """That sender's mail that the session has not been handed, held mail included."""
    unseen = (entry.letter for entry in state.mailbox.everything() if not entry.seen)
    unread = [letter for letter in unseen if not state.mailbox.is_in_handler(letter.message.id)]
    unread += [held.letter for held in state.held.values()]
    return [letter for letter in unread if letter.message.sender == sender]
