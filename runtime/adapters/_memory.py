"""Where an agent's history and view are kept between turns, and what goes when that is full.

The log has each change of a value as one edit of its text. In a single list, a window that moves on
would change both ends, and be logged whole. So one memory has several keys:

    NAME          {"first": 7, "count": 50, "path": "/orders", ...}
    NAME#system   the system prompt, if the history has one
    NAME#7        a turn, and so on to NAME#56

Every turn changes `NAME`, so of two that ran side by side the second is run again, from its steps,
on top of the first. Formats 1 and 2 have only `NAME`, with the whole history in it.
"""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, cast

from attrs import Factory, frozen

from callboard.actors.messages import Message, conversation_id
from callboard.actors.view import BoardView
from callboard.api.session import Session, operations_of, run_as
from callboard.core.base.logger import logger
from callboard.core.base.validation import json_text
from callboard.core.operations.agent import query
from callboard.core.operations.session_state import StateTransaction
from callboard.core.operations.turn import account_state, discard_job

from ._history import HistoryForm, Items

Memory = Literal["job", "session"] | None

_ANY = "callboard.memory."
_OF_JOB = _ANY + "job."  # `job_of_key` knows this form
_SPARE_PART = 16  # so much of a full store is left free, for turns that end at the same moment


@frozen
class Remembered:
    history: Items = Factory(list)
    path: str | None = None
    pins: list[str] = Factory(list)  # the ids of those that the model has been shown
    agent: str | None = None  # the one that was handed the conversation


class KeptMemory:
    """That of one message's turn. What it writes is committed with the handler's result."""

    def __init__(
        self, session: Session, message: Message, memory: Memory, form: HistoryForm
    ) -> None:
        self._session, self._form = session, form
        self._store: StateTransaction | None = None
        if memory:
            self._store, self._name = _place(session, message, memory)
        is_own = memory and self._store is not session.state
        self._store_id = conversation_id(message.account, message.conversation) if is_own else ""
        self._turns: list[Items] = []
        self._next = 0  # the number of the turn after those

    def read(self, keep_turns: int | None) -> Remembered:
        if self._store is None or not (head := self._store.get(self._name)):
            return Remembered()
        if head.get("framework", self._form.framework) != self._form.framework:
            logger.warning("memory_forgotten", alias=self._session.alias, key=self._name)
            return Remembered()
        if "history" in head:
            system_prompt, rest = self._form.split_system_prompt(head["history"])
            turns = self._form.turns_in(rest, [])
        else:
            system_prompt = self._store.get(f"{self._name}#system", [])
            self._next = head["first"] + head["count"]
            keys = (f"{self._name}#{n}" for n in range(head["first"], self._next))
            turns = [self._store.get(key, []) for key in keys]
        self._turns = _latest(turns, keep_turns)
        items = [item for turn in self._turns for item in turn]
        history = self._form.with_system_prompt(system_prompt, items) if items else []
        # A copy, since a framework may change its input in place.
        history = json.loads(json.dumps(history))
        return Remembered(history, head.get("path"), head.get("pins", []), head.get("agent"))

    def write(self, new: Remembered, keep_turns: int | None) -> None:
        """A job's memory stays while the job may go on. Others' goes when the room is needed."""
        if (state := self._store) is None:
            return
        history = json.loads(json_text("the agent's history", new.history, nan_as_null=True))
        system_prompt, rest = self._form.split_system_prompt(history)
        turns = self._form.turns_in(rest, self._turns)
        end = self._first_number(turns) + len(turns)
        turns = _latest(turns, keep_turns)

        def values(count: int) -> dict[str, Any]:
            head = {"path": new.path, "pins": new.pins, "agent": new.agent}
            head["framework"] = self._form.framework
            numbered = enumerate(_latest(turns, count), end - count)
            return {
                self._name: head | {"first": end - count, "count": count},
                **({f"{self._name}#system": system_prompt} if system_prompt and count else {}),
                **{f"{self._name}#{n}": turn for n, turn in numbered},
            }

        room = _Room(self._session, state, self._store_id, self._name)
        count = len(turns)
        if not room.has(values(count)):
            if not room.could_have(values(min(count, 1))):
                logger.warning("memory_forgotten", alias=self._session.alias, key=self._name)
                return  # the earlier turns stay, since dropping them would not help
            room.make(values(count))
            while count and not room.has(values(count)):
                count -= 1
        room.put(values(count))

    def _first_number(self, turns: list[Items]) -> int:
        """Such that the turns that are already stored keep their keys."""
        places = (n for n in reversed(range(len(turns) - 1)) if [turns[n]] == self._turns[-1:])
        return self._next - 1 - next(places, len(turns) - 2) if self._next else 0


def _latest(turns: list[Items], count: int | None) -> list[Items]:
    return turns if count is None else turns[max(len(turns) - count, 0) :]


def _place(session: Session, message: Message, memory: Memory) -> tuple[StateTransaction, str]:
    """The store and the name. An account's memory is either one job's, or in its own store."""
    if message.conversation:
        return cast(StateTransaction, session.conversation), _ANY + "conversation"
    if memory == "job" and message.job:
        return cast(StateTransaction, session.state), _OF_JOB + message.job
    state = account_state(operations_of(session)) if message.account else session.state
    name = "session" if memory == "session" else f"thread.{message.thread}"
    return cast(StateTransaction, state), _ANY + name


class _Room:
    """The room that a store has for one memory, once those of jobs that are over have gone."""

    def __init__(self, session: Session, state: StateTransaction, id: str, name: str) -> None:
        self._session, self._state = session, state
        size = query(operations_of(session), partial(_size_of, session.alias, id))
        self._padding = " " * (run_as(session, size) // _SPARE_PART)
        self._keys: dict[str, list[str]] = {}  # of the other memories, by name
        for key in state:
            if key.startswith(_ANY):
                self._keys.setdefault(key.partition("#")[0], []).append(key)
        self._own = self._keys.pop(name, [])
        ended = query(operations_of(session), partial(_ended_jobs, list(self._keys)))
        over, self._stopped = run_as(session, ended)
        for each in over:
            self._forget(each)
        self._spare = [*self._stopped, *(n for n in self._keys if not n.startswith(_OF_JOB))]
        self._others = state.changed_texts()
        self._texts: dict[str, str] = {}  # of its turns, which are measured many times

    def has(self, values: dict[str, Any], without: Iterable[str] = ()) -> bool:
        for key, value in values.items():
            if "#" not in key or key not in self._texts:
                self._texts[key] = json_text("the agent's history", value)
        texts = self._others | dict.fromkeys([*self._own, *without])
        texts |= {key: self._texts[key] for key in values}
        texts[_ANY] = self._padding
        excess = query(operations_of(self._session), lambda _: self._state.excess(texts))
        return not run_as(self._session, excess)

    def could_have(self, values: dict[str, Any]) -> bool:
        return self.has(values, (key for name in self._spare for key in self._keys[name]))

    def make(self, values: dict[str, Any]) -> None:
        """Forget stopped jobs' memories, and then other threads', until these fit."""
        session = self._session
        for name in self._spare:
            if self.has(values):
                return
            # A job must not be retried without its memory.
            discarding = discard_job(operations_of(session), name.removeprefix(_OF_JOB))
            if name not in self._stopped or run_as(session, discarding):
                logger.warning("memory_forgotten", alias=session.alias, key=name)
                self._others |= dict.fromkeys(self._keys[name])
                self._forget(name)

    def put(self, values: dict[str, Any]) -> None:
        for key in self._own:
            if key not in values:
                self._state.pop(key, None)
        self._state.update(values)

    def _forget(self, name: str) -> None:
        for key in self._keys.pop(name):
            self._state.pop(key, None)


def _size_of(alias: str, id: str, view: BoardView) -> int:
    return sum(len(view.state_text(alias, key, id)[0] or "") for key in view.state_keys(alias, id))


def _ended_jobs(names: list[str], view: BoardView) -> tuple[list[str], list[str]]:
    """The memories of the jobs that are over for good, and of those that may yet be retried."""
    jobs = {name: name.removeprefix(_OF_JOB) for name in names if name.startswith(_OF_JOB)}
    ended = {name: view.job_may_go_on(id) for name, id in jobs.items() if not view.job_terms(id)}
    return [name for name in ended if not ended[name]], [name for name in ended if ended[name]]
