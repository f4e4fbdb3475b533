"""What the agent tools and the server do for a session, beyond its public methods."""

from collections.abc import Callable, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.messages import Letter, Message
from callboard.actors.view import BoardView, Mail
from callboard.core.engine.effects import Operation

from .live_board import LiveBoard
from .live_session import handling_in
from .session import SessionOperations

_T = TypeVar("_T")

_MOST_KEPT_MESSAGES = 40
_MOST_KEPT_BYTES = 1_000_000

# Group mail that was just acknowledged. A model may ask for an ack and a relay of the same
# message in one turn, and they run in either order.
_recently_acked: WeakKeyDictionary[object, dict[str, Letter]] = WeakKeyDictionary()


def query(session: SessionOperations, read: Callable[[BoardView], _T]) -> Operation[_T]:
    """Read the board under the lock. Raises if the session has ended."""
    with session.engine.lock:
        session.handle.check()
        session.engine.catch_up()
        result = read(session.engine.view)
    yield from session.engine.committed()
    return result


def halt_if_job_ended(session: SessionOperations) -> None:
    """Raise `Halted` in a handler whose job has ended."""
    if call := handling_in(session.engine):
        with session.engine.lock:
            session.engine.catch_up()  # its deadline may have passed
            call.check()


def wait_for_mail(session: SessionOperations, seconds: float) -> Operation[bool]:
    """Wait for waking mail, read or not. False if the time ran out first."""
    return _wait(session, seconds, session.engine.view.next_waking)


def wait_for_unread(session: SessionOperations, seconds: float) -> Operation[bool]:
    return _wait(session, seconds, session.engine.view.unread)


def _wait(
    session: SessionOperations, seconds: float, find: Callable[[str], object]
) -> Operation[bool]:
    handle, engine = session.handle, session.engine
    deadline = engine.timers.after(seconds)
    return engine.until(lambda: handle.ending or find(session.alias), handle.mail, deadline)


def read_page(
    session: SessionOperations,
    most: int,
    count: Callable[[list[Mail]], int],
    show: Callable[[BoardView, list[Mail]], _T],
) -> Operation[_T]:
    """Of one job's first `most` messages, `count` says how many fit. Those are marked as read."""

    def read(view: BoardView) -> tuple[_T, list[Mail]]:
        while mail := view.mail_of_next_job(session.alias, most):
            mail = mail[: count(mail)]
            session.engine.execute(cmd.Read(session.alias, len(mail), one_job=True))
            # A job with a spent budget ends as its mail is read, and that mail is withdrawn.
            if all(view.find_mail(session.alias, each.message.id) for each in mail):
                break
        return show(view, mail), mail

    page, mail = yield from query(session, read)
    session.live.tracing.received(session.alias, mail)
    return page


def acknowledge(session: SessionOperations, choose: Callable[[BoardView], list[Mail]]) -> int:
    """Returns how many were removed. The caller's next read waits for the commit of both."""
    engine = session.engine
    with engine.lock:
        session.handle.check()
        engine.catch_up()
        letters = [mail.letter for mail in choose(engine.view)]
        _keep_for_relay(session, letters)
        ids = tuple(letter.message.id for letter in letters)
        engine.execute(cmd.Ack(session.alias, ids))
        return sum(not engine.view.find_mail(session.alias, id) for id in ids)


def _keep_for_relay(session: SessionOperations, letters: Iterable[Letter]) -> None:
    if not (fresh := {letter.message.id: letter for letter in letters if letter.group}):
        return
    kept = _recently_acked.setdefault(session.handle, {})
    kept.update(fresh)
    size = sum(letter.size for letter in kept.values())
    while len(kept) > len(fresh) and (len(kept) > _MOST_KEPT_MESSAGES or size > _MOST_KEPT_BYTES):
        size -= kept.pop(next(iter(kept))).size


def find_relayable(session: SessionOperations, id: str) -> Message | None:
    """A message that is in the mailbox, or was just acknowledged."""
    with session.engine.lock:
        mail = session.engine.view.find_mail(session.alias, id)
        letter = mail.letter if mail else _recently_acked.get(session.handle, {}).get(id)
    return letter.message if letter else None


def count_unread_steer(session: SessionOperations) -> Operation[int]:
    """0 for a session that has ended, so that the result of its last call is not lost."""
    with session.engine.lock:
        count = len(session.engine.view.unread(session.alias, steer=True))
        if not count or session.handle.ending:
            return 0
    yield from session.engine.committed()
    return count


def charge(live: LiveBoard, alias: str, charges: Iterable[cmd.Charge]) -> Operation[None]:
    """It takes no session, so that a report from a client that has left does not bring it back."""
    engine = live.engine
    with engine.lock:
        cause = engine.view.last_read(alias)
        caused = (evolve(each, cause=cause) for each in charges)
        counted = [each for each in caused if engine.execute(each)]
    for each in counted:
        live.tracing.charged(each)
    yield from engine.committed()
