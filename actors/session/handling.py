"""Reading and acknowledging mail, and the start and end of a handler's call."""

from itertools import filterfalse, islice

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..messages import OPERATOR
from ..protocol import (
    AckAnswered,
    EndIfSpent,
    HandlerReturned,
    LeftUnanswered,
    PassLeader,
    Review,
    SetAlarm,
    TurnLost,
)
from .context import SessionContext, receives
from .expiry import set_alarm_for
from .handover import notes_for, of_next_job, rest_of_run
from .mailbox import MailboxEntry
from .pausing import tell_paused

_ENVELOPE_BYTES = 256  # what a message weighs in a page, beside its content


@receives(cmd.Read)
def _read(session: SessionContext, read: cmd.Read, now: float) -> None:
    page, last_read = _next_page(session, read), session.state.last_read
    if read.size is not None:
        page = _within(page, read.size)
    newly_read = [entry.letter for entry in page if not entry.seen]
    if read.one_job and last_read and not any(letter.wakes for letter in newly_read):
        # The reader comes back to a job's mail, and what it sends next is to follow that job.
        waking = [entry.letter for entry in page if entry.letter.wakes]
        if waking and waking[-1].message.job != last_read.message.job:
            newly_read.append(waking[-1])
    if newly_read:
        session.emit(ev.Seen, ids=tuple([letter.message.id for letter in newly_read]))
    session.dispatcher.result = [entry.handed_out() for entry in page]


def _next_page(session: SessionContext, read: cmd.Read) -> list[MailboxEntry]:
    """Mail that is suspended on the way gives its place to the mail behind it."""
    mailbox = session.state.mailbox
    while True:
        mail = of_next_job(mailbox, session.jobs.is_running) if read.one_job else mailbox.visible()
        page, suspended = list(islice(mail, read.limit)), len(mailbox.suspended)
        page = [entry for entry in page if entry.seen or _may_hand_over(session, entry)]
        if len(mailbox.suspended) > suspended:
            continue
        if not suspended or read.one_job or not _fill(session, page, read.limit):
            return page


def _fill(session: SessionContext, page: list[MailboxEntry], limit: int | None) -> bool:
    """Resume the mail in line behind this page's, as far as it has room. True if there was any.

    Mail that may have expired is left to the router, which looks at that.
    """
    state, count = session.state, len(page)
    accounts = dict.fromkeys(filter(None, (entry.letter.message.account for entry in page)))
    for account in () if state.mailbox.paused else accounts:
        while limit is None or count < limit:
            id = session.jobs.next_affordable(account, state.alias, session.dispatcher.now)
            if id is None or state.mailbox.suspended[id].letter.expires_at is not None:
                break
            session.emit(ev.MailResumed, id)
            count += 1
    return count > len(page)


@receives(cmd.Ack)
def _ack(session: SessionContext, ack: cmd.Ack, now: float) -> None:
    mailbox = session.state.mailbox
    # A handler acknowledges by returning, so that its reply is committed with the ack.
    found = list(mailbox.find(filterfalse(mailbox.running.__contains__, dict.fromkeys(ack.ids))))
    if found:
        session.emit(ev.Acked, ids=tuple([entry.letter.message.id for entry in found]))
    for entry in found:
        if entry.letter.message.question or entry.letter.approval:
            session.router.tell(LeftUnanswered(ack.alias, entry.letter))


@receives(AckAnswered)
def _ack_answered(session: SessionContext, request: AckAnswered, now: float) -> None:
    """Mail that a handler has begun is acknowledged when that returns."""
    mailbox = session.state.mailbox
    entry = mailbox.get(request.id)
    if entry and not (entry.failures or entry.postponed or request.id in mailbox.running):
        session.emit(ev.Acked, ids=(request.id,))
    session.router.tell(None)


def _may_hand_over(session: SessionContext, entry: MailboxEntry) -> bool:
    """For mail that is not suspended. This may suspend it."""
    message = entry.letter.message
    if not (message.job or message.account or message.conversation):
        return True
    if not (letter := entry.letter).wakes or letter.skips_controls:
        return True
    if message.job is not None and session.jobs.is_spent(message.job):
        session.router.tell(EndIfSpent(message.job))
        return False
    may_wait = (message.account or message.conversation) and session.state.alias != OPERATOR
    if may_wait and (
        why := session.jobs.must_wait(session.state.alias, letter, session.dispatcher.now)
    ):
        session.suspend(letter, why)
        session.router.tell(SetAlarm())
        return False
    return True


@receives(cmd.Start)
def _start(session: SessionContext, start: cmd.Start, now: float) -> None:
    """The result is the message with its notes, or `None` if it is not to be handled after all."""
    mailbox = session.state.mailbox
    entry = mailbox.get(start.id)
    if start.id in mailbox.suspended:
        session.router.tell(PassLeader(start.alias, start.id))
    elif entry and _may_hand_over(session, entry):
        takes_notes = mailbox.notes and not start.without_notes
        notes = notes_for(mailbox, entry, session.jobs.is_running) if takes_notes else ()
        reserved = rest_of_run(mailbox, entry, start.run) if start.run > 1 else ()
        session.emit(ev.Started, start.id, notes, reserved)
        message = entry.handed_out()
        if notes:
            message = evolve(message, notes=tuple(mailbox.queue[id].handed_out() for id in notes))
        session.dispatcher.result = message


@receives(cmd.Finish)
def _finish(session: SessionContext, finish: cmd.Finish, now: float) -> None:
    mailbox = session.state.mailbox
    entry = mailbox.get(finish.id)
    if entry is None:
        return
    if finish.changes:
        if session.state.conflicts_with(finish.changes):
            session.emit(ev.Postponed, id=finish.id, why="conflict")
            return
        session.emit(ev.StateChanged, changes=finish.changes)
    letter = entry.letter
    if finish.said and letter.message.job:
        session.emit(ev.Said, finish.id, letter.message.job)
    session.emit(ev.Acked, (*mailbox.running.get(finish.id, ()), finish.id))
    if (finish.reply is not None or letter.ask or letter.message.question) and (
        finish.provisional or finish.turn or not letter.is_notice
    ):
        session.router.tell(HandlerReturned(finish, letter))


@receives(cmd.Postpone)
def _postpone(session: SessionContext, postpone: cmd.Postpone, now: float) -> None:
    if postpone.id not in session.state.mailbox.running:
        return
    if postpone.seconds is None:
        session.emit(ev.Postponed, id=postpone.id, why="halted")
    else:
        session.emit(ev.Postponed, id=postpone.id, why="retry_later", until=now + postpone.seconds)
        set_alarm_for(session, now + postpone.seconds)
    session.router.tell(Review(postpone.alias))


@receives(cmd.Remember)
def _remember(session: SessionContext, remember: cmd.Remember, now: float) -> None:
    if entry := session.state.mailbox.get(remember.id):
        session.emit(
            ev.Remembered, remember.id, remember.name, remember.size, remember.result, remember.mark
        )
        if remember.said and (job := entry.letter.message.job):
            session.emit(ev.Said, remember.id, job, remember.name)
    else:
        session.router.tell(remember)  # its steps may be on the shelf


@receives(cmd.ChangeState)
def _change_state(session: SessionContext, change: cmd.ChangeState, now: float) -> None:
    session.emit(ev.StateChanged, changes=change.changes)


@receives(cmd.Fail)
def _fail(session: SessionContext, fail: cmd.Fail, now: float) -> None:
    if entry := session.state.mailbox.get(fail.id):
        if fail.final:
            session.dead_letter(entry.letter, fail.reason, fail.detail, fail.doubted)
            if fail.turn:
                session.router.tell(TurnLost(fail, entry.letter))
        else:
            session.emit(ev.Requeued, id=fail.id, detail=fail.detail)
            if session.state.mailbox.paused and entry.pausable and not entry.pause_told:
                tell_paused(session, [entry], "a budget is spent")


def _within(entries: list[MailboxEntry], size: int) -> list[MailboxEntry]:
    """As many as fit, but at least one, or a large message could never be read."""
    for count, entry in enumerate(entries):
        size -= entry.letter.size + _ENVELOPE_BYTES
        if size < 0:
            return entries[: max(count, 1)]
    return entries
