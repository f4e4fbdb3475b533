"""What a handler needs for a model's turn: its mail, who gets its text, and stopping it midway."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar
from uuid import uuid4

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import Halted, RetryLater
from callboard.actors.jobs import Piece
from callboard.actors.messages import Message, Mode, conversation_id
from callboard.actors.tool_call import ToolCall
from callboard.core.base import validation
from callboard.core.engine.effects import Operation
from callboard.core.engine.timers import NEVER

from .feeds import TEXT
from .interruption import is_interrupted
from .live_session import Wait, handling_in, inside_once
from .once import recorded
from .session import SessionOperations
from .session_state import StateTransaction

_T = TypeVar("_T")
_LATE_RESULT = "late tool"
_LEAST_GIVING_WAY, _MOST_GIVING_WAY = 1, 60  # seconds
_MOST_JOINED = 50
_MOST_JOINED_BYTES = 200_000


class TurnOperations:
    """Make it in the handler. The mail that it takes ends as the handler's own message does."""

    def __init__(self, session: SessionOperations) -> None:
        call = handling_in(session.engine)
        assert call
        call.is_turn = True
        self._session, self._call = session, call
        self._engine, self._alias = session.engine, session.alias

    def limit_time(self, seconds: float) -> None:
        with self._engine.lock:
            self._session.live.handlers.limit_time(self._call, seconds)

    def wait_for_approvals_in_place(self) -> None:
        """For a model that goes on with its own conversation, and would not make the call again."""
        self._call.waits_in_place = True

    def halt_for_approval(self) -> Halted | None:
        """What its handler is to raise, if it has asked for one that has no answer."""
        return self._call.halt_for_approval() if self._call.approvals else None

    def finished_steps(self) -> frozenset[str]:
        with self._engine.lock:
            return frozenset(self._engine.view.finished_steps(self._alias, self._call.id).marks)

    def step_result(self, use: str) -> Operation[Any]:
        return recorded(self._session.live, self._alias, self._call.id, use)

    def pass_over_step(self, name: str) -> None:
        """Count a use of this name, and make no step."""
        with self._engine.lock:
            self._call.next_use(name)

    def say(self, text: str) -> None:
        """As `emit`, but once the turn is over it does nothing."""
        with self._engine.lock:
            if text and self._session.live.handlers.may_record(self._call):
                self._session.live.feeds.say(self._call, Piece(TEXT, validation.mended(text)))

    def take_back(self) -> None:
        """What the caller's step has said so far does not hold."""
        step = inside_once.get().removesuffix("/")
        with self._engine.lock:
            self._session.live.feeds.note_failed_step(self._call, step)

    def is_wanted(self) -> bool:
        """False once it has timed out, or another join has taken its place."""
        return self._call.current

    def awaited_tools(self) -> str:
        with self._engine.lock:
            return self._call.awaited_tools()

    def give_way_to_earlier_turn(self) -> None:
        """Raise `RetryLater` for a reply that would overtake an unfinished turn of its job.

        That turn's "I have asked" would otherwise come last. Mail is in order only within a thread.
        """
        view, call = self._engine.view, self._call
        with self._engine.lock:
            own = view.find_mail(self._alias, call.id)
            if not (call.job and own and (own.letter.answer or own.letter.is_notice)):
                return
            if own.letter.ask:  # the earlier turn's tool may be waiting for its asker
                return
            earlier = takewhile(lambda mail: mail.message.id != call.id, view.mail(self._alias))
            begun = (
                m for m in earlier if m.in_handler or (m.letter.wakes and m.message.redelivered)
            )
            if any(m.message.job == call.job for m in begun):
                waited = self._engine.now - own.message.at  # so that a long wait fills no log
                raise RetryLater(min(max(waited / 8, _LEAST_GIVING_WAY), _MOST_GIVING_WAY))

    def final_text_reaches(self, mail: Iterable[Message]) -> dict[str, list[str]]:
        """By the id of each message."""
        with self._engine.lock:
            return {m.id: self._engine.view.final_text_reaches(self._alias, m.id) for m in mail}

    def keeping_late_result(
        self, request: Any, run: Callable[[], _T], is_stopped: Callable[[], bool]
    ) -> _T:
        """Run a tool on this thread. If the turn stops meanwhile, its mail waits for the result.

        It is for a model that goes on with its conversation, and so never gets this call's result
        but from `late_results`.
        """
        call, handlers, use = self._call, self._session.live.handlers, inside_once.get()
        with self._engine.lock:
            call.open_once += (use,)
        try:
            result = run()
            with self._engine.lock:
                if (is_stopped() or is_interrupted(call)) and handlers.may_record(call):
                    kept = validation.plain_json([request, result], mend=True)
                    name, size = f"{_LATE_RESULT}#{uuid4().hex[:8]}", len(json.dumps(kept))
                    self._engine.execute(cmd.Remember(self._alias, call.id, name, kept, size))
            return result
        finally:
            with self._engine.lock:
                index = call.open_once.index(use)
                call.open_once = call.open_once[:index] + call.open_once[index + 1 :]
                handlers.note_step_ended(call)

    def late_results(self, mail: Iterable[Message]) -> Operation[list[list[Any]]]:
        """The request and result of each tool that outlasted an earlier turn on this mail."""
        with self._engine.lock:
            steps = partial(self._engine.view.finished_steps, self._alias)
            uses = [(m.id, use) for m in mail for use in steps(m.id).marks]
        results = []
        for id, use in uses:
            if use.startswith(f"{_LATE_RESULT}#"):
                results.append((yield from recorded(self._session.live, self._alias, id, use)))
        return results

    def take_waiting_mail(self) -> Operation[list[Message]]:
        with self._engine.lock:
            started = [self._take(cmd.Start(self._alias, each.id)) for each in self._joinable()]
        yield from self._engine.committed()
        return [message for message in started if message]

    def take(self, shown: Iterable[Message]) -> Operation[None]:
        """Take what `next_change` gave, once the model has it. Later notes stay in the mailbox."""
        with self._engine.lock:
            for message in shown:
                notes = {note.id for note in self._engine.view.notes_for(self._alias, message.id)}
                unseen = notes - {note.id for note in message.notes}
                self._take(cmd.Start(self._alias, message.id, without_notes=bool(unseen)))
        yield from self._engine.committed()

    def next_change(self, offered: Collection[str]) -> Operation[list[Message]]:
        """Wait for steer mail, and give it with its notes, or none if the turn may have to stop."""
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
            mail = [] if must_stop() else list(self._with_notes(steer_mail()))
        yield from engine.committed()
        return mail

    def _joinable(self) -> list[Message]:
        found: list[Message] = []
        room = _MOST_JOINED_BYTES
        for mail in self._engine.view.may_join_turn(self._alias, self._call.id):
            room -= mail.letter.size
            if len(found) >= _MOST_JOINED or (found and room < 0):
                break
            found.append(mail.message)
        return found

    def _with_notes(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Each note goes with the first message that it fits."""
        given: set[str] = set()
        for message in messages:
            fitting = self._engine.view.notes_for(self._alias, message.id)
            notes = tuple(note for note in fitting if note.id not in given)
            given.update(note.id for note in notes)
            yield evolve(message, notes=notes)

    def _take(self, start: cmd.Start) -> Message | None:
        message: Message | None = self._engine.execute(start) if self._call.current else None
        if message:
            self._call.joined += (message.id,)
        return message


def note(
    session: SessionOperations,
    kind: str,
    text: str,
    cause: str | None,
    tool: ToolCall | None = None,
) -> Operation[None]:
    note_without_waiting(session, kind, text, cause, tool)
    yield from session.engine.committed()


def note_without_waiting(
    session: SessionOperations, kind: str, text: str, cause: str | None, tool: ToolCall | None
) -> None:
    with session.engine.lock:
        text = text.encode(errors="replace").decode()
        session.engine.execute(cmd.Note(session.alias, kind, text, cause, tool))


def charge(session: SessionOperations, command: cmd.Charge) -> Operation[None]:
    """It counts even if the session has ended, since a program may report late."""
    if (yield from session.engine.with_archive(lambda: session.engine.execute(command))):
        session.live.tracing.charged(command)
    yield from session.engine.committed()


def charge_with_state(
    session: SessionOperations, key: str, change: Callable[[Any, Callable[[cmd.Charge], bool]], Any]
) -> Operation[None]:
    """Make charges and change a key of the session's state, all in one commit.

    `change` gets the key's value and a function that charges, and gives the new value. `None` is
    no value. It runs under the lock.
    """
    engine, counted = session.engine, list[cmd.Charge]()

    def count(command: cmd.Charge) -> bool:
        if command not in counted and engine.execute(command):  # or an earlier try has counted it
            counted.append(command)
        return command in counted

    def make() -> None:
        before, _ = engine.view.state_text(session.alias, key)
        value = change(json.loads(before or "null"), count)
        if (text := None if value is None else json.dumps(value)) != before:
            edit = engine.view.state_change(session.alias, key, text, None)
            engine.execute(cmd.ChangeState(session.alias, (edit,)))

    yield from engine.with_archive(make)
    for command in counted:
        session.live.tracing.charged(command)
    yield from engine.committed()


def store_now(session: SessionOperations, key: str, value: Any) -> Operation[None]:
    """Set a key of the session's state, without waiting for its handler to return."""
    engine = session.engine
    with engine.lock:
        change = engine.view.state_change(session.alias, key, json.dumps(value), None)
        engine.execute(cmd.ChangeState(session.alias, (change,)))
    yield from engine.committed()


def account_state(session: SessionOperations) -> StateTransaction:
    """As `session.conversation`, for a handler whose message has an account and no conversation."""
    call = session.calling_handler()
    assert call
    assert call.message
    if call.conversation is None:
        name = conversation_id(call.message.account, None)
        call.conversation = StateTransaction(session.engine, session.alias, name)
    return call.conversation


def discard_job(session: SessionOperations, id: str) -> Operation[bool]:
    """Have any retry of a stopped job refused. False if it is running again."""
    with session.engine.lock:
        session.engine.execute(cmd.DiscardJob(session.alias, id))
        is_over = not session.engine.view.job_may_go_on(id)
    yield from session.engine.committed()
    return is_over


def until_ended(session: SessionOperations, timeout: float | None) -> Operation[bool]:
    """False if the session is still online after `timeout` seconds."""
    handle, engine = session.handle, session.engine
    return engine.until(lambda: handle.ending, handle.mail, engine.timers.after(timeout))
