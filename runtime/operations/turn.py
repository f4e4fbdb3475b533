"""What a handler needs to give a model several messages in one turn, and to stop it midway."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from callboard.actors import commands as cmd
from callboard.actors.messages import Message, Mode
from callboard.engine.effects import Operation
from callboard.engine.timers import NEVER

from .live_session import handling_in
from .session import SessionOperations
from .wait import Wait

_MOST_JOINED = 50
_MOST_JOINED_BYTES = 200_000


class TurnOperations:
    """Make it in the handler. The mail that it takes ends as the handler's own message does."""

    def __init__(self, session: SessionOperations) -> None:
        call = handling_in(session.engine)
        assert call
        self._session, self._call = session, call
        self._engine, self._alias = session.engine, session.alias

    def limit_time(self, seconds: float) -> None:
        with self._engine.lock:
            self._session.live.handlers.limit_time(self._call, seconds)

    def is_wanted(self) -> bool:
        """False once it has timed out, or another join has taken its place."""
        return self._call.current

    def take_waiting_mail(self) -> Operation[list[Message]]:
        with self._engine.lock:
            taken = self._take(self._joinable())
        yield from self._engine.committed()
        return taken

    def take(self, messages: Iterable[Message]) -> Operation[None]:
        with self._engine.lock:
            self._take(messages)
        yield from self._engine.committed()

    def next_change(self, offered: Collection[str]) -> Operation[list[Message]]:
        """Wait for steer mail, and give it. Gives none if the turn may have to stop."""
        engine, call, handle = self._engine, self._call, self._session.handle

        def steer_mail() -> list[Message]:
            return [m for m in self._joinable() if m.mode is Mode.STEER and m.id not in offered]

        def must_stop() -> object:
            paused = engine.view.is_paused(self._alias)
            return call.ended_job or not call.current or handle.ending or paused

        with Wait(engine, handle, call, None) as wait:
            wait.signal = handle.mail  # so that new mail wakes it too
            yield from engine.until(lambda: must_stop() or steer_mail(), wait.signal, NEVER)
        with engine.lock:
            mail = [] if must_stop() else steer_mail()
        yield from engine.committed()
        return mail

    def _joinable(self) -> list[Message]:
        found: list[Message] = []
        room = _MOST_JOINED_BYTES
        for mail in self._engine.view.may_join_turn(self._alias, self._call.job):
            room -= mail.letter.size
            if len(found) >= _MOST_JOINED or (found and room < 0):
                break
            found.append(mail.message)
        return found

    def _take(self, messages: Iterable[Message]) -> list[Message]:
        taken, call = [], self._call
        for each in messages:
            if call.current and (message := self._engine.execute(cmd.Start(self._alias, each.id))):
                call.joined += (message.id,)
                taken.append(message)
        return taken


def note(session: SessionOperations, kind: str, text: str, cause: str | None) -> Operation[None]:
    with session.engine.lock:
        text = text.encode(errors="replace").decode()
        session.engine.execute(cmd.Note(session.alias, kind, text, cause))
    yield from session.engine.committed()


def charge(session: SessionOperations, command: cmd.Charge) -> Operation[None]:
    """It counts even if the session has ended, since a program may report late."""
    with session.engine.lock:
        counted = session.engine.execute(command)
    if counted:
        session.live.tracing.charged(command)
    yield from session.engine.committed()


def store_now(session: SessionOperations, key: str, value: Any) -> Operation[None]:
    """Set a key of the session's state, without waiting for its handler to return."""
    engine = session.engine
    with engine.lock:
        change = engine.view.state_change(session.alias, key, json.dumps(value), None)
        engine.execute(cmd.ChangeState(session.alias, (change,)))
    yield from engine.committed()


def until_ended(session: SessionOperations, timeout: float | None) -> Operation[bool]:
    """False if the session is still online after `timeout` seconds."""
    handle, engine = session.handle, session.engine
    return engine.until(lambda: handle.ending, handle.mail, engine.timers.after(timeout))
