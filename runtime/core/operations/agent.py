"""What the agent tools and the server do for a session, beyond its public methods."""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.events import Verdict
from callboard.actors.messages import Letter, Message, conversation_id
from callboard.actors.view import BoardView, Mail
from callboard.core.engine.effects import Operation
from callboard.core.log.store import Reader

from .live_board import LiveBoard
from .live_session import handling_in
from .log_reads import read_log
from .paths import call_for_customer
from .session import SessionOperations

_T = TypeVar("_T")

_MOST_KEPT_MESSAGES = 40
_MOST_KEPT_BYTES = 1_000_000

# Group mail that was just acknowledged. A model may ask for an ack and a relay of the same
# message in one turn, and they run in either order.
_recently_acked: WeakKeyDictionary[object, dict[str, Letter]] = WeakKeyDictionary()


def query(session: SessionOperations, read: Callable[[BoardView], _T]) -> Operation[_T]:
    """Read the board under the lock. Raises if the session has ended."""

    def look() -> _T:
        session.handle.check()
        return read(session.engine.view)

    return (yield from session.engine.read(look))


def query_after_acting(session: SessionOperations, read: Callable[[], _T]) -> _T:
    """Unlike `query`, it neither waits nor raises, so that the action's result is not lost."""
    with session.engine.lock:
        return read()


def working_on(session: SessionOperations) -> Message | None:
    """The caller's handler's message or, if the session follows, the last it read of a running job.

    Call it under the lock.
    """
    if call := handling_in(session.engine):
        return call.message
    if call := call_for_customer(session):
        return call.message
    view = session.engine.view
    is_in_job = view.lineage(session.alias, session.cause()).in_running_job
    return view.last_read_message(session.alias) if is_in_job else None


def audience_of(message: Message | None) -> str:
    """Its `conversation_id`, which is empty if it has no account and no conversation."""
    return conversation_id(message.account, message.conversation) if message else ""


def stored_for(session: SessionOperations, message: Message | None, key: str) -> Any:
    """A value of the session's in this message's conversation. Call it under the lock."""
    text, _ = session.engine.view.state_text(session.alias, key, audience_of(message))
    return json.loads(text or "null")


def store_for(
    session: SessionOperations, message: Message | None, key: str, value: Any
) -> Operation[None]:
    """Set what `stored_for` gives, without waiting for the handler to return."""
    engine, alias = session.engine, session.alias
    with engine.lock:
        change = engine.view.state_change(alias, key, json.dumps(value), None, audience_of(message))
        engine.execute(cmd.ChangeState(alias, (change,)))
    yield from engine.committed()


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
    return engine.until_current(lambda: handle.ending or find(session.alias), handle.mail, deadline)


def read_page(
    session: SessionOperations,
    most: int,
    count: Callable[[list[Mail]], int],
    show: Callable[[BoardView, list[Mail]], _T],
) -> Operation[_T]:
    """Of one job's first `most` messages, `count` says how many fit. Those are marked as read."""

    engine, view, alias = session.engine, session.engine.view, session.alias

    def next_page() -> list[Mail]:
        mail = view.mail_of_next_job(alias, most)
        return mail[: count(mail)] if mail else []

    def shown(mail: list[Mail], read: list[Message]) -> tuple[_T] | None:
        # A job with a spent budget ends as its mail is read, and that mail is withdrawn.
        is_whole = [each.id for each in read] == [each.message.id for each in mail]
        # After a change of roles, an id that was never committed may be another message's.
        now = (view.find_mail(alias, each.message.id) for each in mail)
        is_there = [each and each.letter for each in now] == [each.letter for each in mail]
        return (show(view, mail),) if is_whole and is_there else None

    def look(view: BoardView) -> tuple[_T] | None:
        return None if view.mail_of_next_job(alias, 1) else (show(view, []),)

    mail: list[Mail] = []
    while not (found := (yield from query(session, look))):
        with engine.lock:
            session.handle.check()
            read = cmd.Read(alias, len(mail := next_page()), one_job=True)
            reading = engine.submit(read, partial(shown, mail)) if mail else None
        if reading and (found := (yield from reading)):
            break
        mail = []
    (page,) = found
    session.live.tracing.received(session.alias, mail)
    return page


def acknowledge(
    session: SessionOperations, choose: Callable[[BoardView], list[Mail]]
) -> Operation[int]:
    """Returns how many were removed."""
    engine, alias = session.engine, session.alias
    # Another process may have handed out the mail, or may give an uncommitted id to other mail.
    chosen = (yield from query(session, choose)) if engine.is_forwarding() else None
    with engine.lock:
        session.handle.check()
        engine.catch_up()
        letters = [mail.letter for mail in (choose(engine.view) if chosen is None else chosen)]
        _keep_for_relay(session, letters)
        ids = tuple(letter.message.id for letter in letters)
        acking = engine.submit(
            cmd.Ack(alias, ids), lambda _: sum(not engine.view.find_mail(alias, id) for id in ids)
        )
    removed: int = yield from acking
    return removed


def _keep_for_relay(session: SessionOperations, letters: Iterable[Letter]) -> None:
    if not (fresh := {letter.message.id: letter for letter in letters if letter.group}):
        return
    kept = _recently_acked.setdefault(session.handle, {})
    kept.update(fresh)
    size = sum(letter.size for letter in kept.values())
    while len(kept) > len(fresh) and (len(kept) > _MOST_KEPT_MESSAGES or size > _MOST_KEPT_BYTES):
        size -= kept.pop(next(iter(kept))).size


def find_relayable(session: SessionOperations, id: str) -> Operation[Message | None]:
    """A message that is in the mailbox, or was just acknowledged."""
    engine, log = session.engine, session.live.log
    with engine.lock:
        mail = engine.view.find_mail(session.alias, id)
        letter = mail.letter if mail else _recently_acked.get(session.handle, {}).get(id)
        is_shared = engine.is_forwarding()
    if letter is None and is_shared and log:  # another process may have taken the ack
        letter = yield from read_log(engine, log, partial(_delivered, session.alias, id))
    return letter.message if letter else None


def _delivered(alias: str, id: str, log: Reader) -> Letter | None:
    (pruned, last), number = log.span(), re.match(r"m([0-9]{1,18})", id)
    if not (number and pruned < (n := int(number[1])) <= last):
        return None
    events = (event for record in log.records(n - 1, n) for event in record.events)
    mail = (e.letter for e in events if isinstance(e, Verdict) and e.alias == alias)
    return next((letter for letter in mail if letter.message.id == id and letter.group), None)


def count_unread_steer(session: SessionOperations) -> Operation[int]:
    """0 for a session that has ended, so that the result of its last call is not lost."""
    engine = session.engine

    def count() -> int:
        unread = [] if session.handle.ending else engine.view.unread(session.alias, steer=True)
        own = audience_of(working_on(session)) if unread else ""
        return sum(not own or letter.audience in ("", own) for letter in unread)

    with engine.lock:
        found = count()
    if found and (yield from engine.still_holds(count)):
        yield from engine.flush()
    return found


def close_everywhere(session: SessionOperations) -> Operation[None]:
    with session.engine.lock:
        if not session.handle.ending:
            session.engine.post(cmd.Close(session.alias))
    yield from session.engine.flush()


def charge(live: LiveBoard, alias: str, charges: Iterable[cmd.Charge]) -> Operation[None]:
    """It takes no session, so that a report from a client that has left does not bring it back."""
    engine = live.engine
    with engine.lock:
        cause = engine.view.last_read(alias)
        caused = [evolve(each, cause=cause) for each in charges]
        charging = [engine.submit(each) for each in caused]
    for each, counting in zip(caused, charging, strict=True):
        if (yield from counting):
            live.tracing.charged(each)
