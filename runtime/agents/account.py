"""Charges the model calls that a turn made but did not report, because it was cut short.

A driver reports each call a moment after the provider has billed it. If callboard or the program
is killed in between, only the program's own files have the call. So each turn has an account in its
session's state: where those files are, when the turn began, and the tokens charged since. A turn
that ends well has reported everything, and its account is dropped. After any other, what the files
have beyond the account is charged, to that turn's job.

An account changes in the same commit as the charges that it counts. So whenever a kill comes,
reading the files again charges nothing twice.

It counts tokens and not calls, since Claude Code reports running totals with no ids. A call
that not even the files have is `uncounted`: see `model_requests`.
"""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self
from uuid import uuid4
from weakref import WeakKeyDictionary

from attrs import Factory, asdict, evolve, frozen

from callboard.actors import commands as cmd
from callboard.actors.model_call import COUNTS, ModelCall
from callboard.actors.view import BoardView
from callboard.core.base.logger import logger
from callboard.core.engine.effects import Operation, RunInThread
from callboard.core.engine.engine import Engine
from callboard.core.operations.agent import query
from callboard.core.operations.session import SessionOperations
from callboard.core.operations.turn import charge_with_state
from callboard.models.conversation_files import ConversationFiles
from callboard.models.usage import remainder

_KEY = "callboard.account"  # of the session's state; if it has several programs, one's name follows
_MOST_BEGUN = 8
_boards = WeakKeyDictionary[Engine, str]()

_Charge = Callable[[cmd.Charge], bool]  # false if its key was charged before


@frozen(kw_only=True)
class _Stored:
    board: str  # one opening of the log
    files: ConversationFiles
    since: float
    cause: str
    charged: ModelCall = Factory(ModelCall)
    # The latest responses as they began, by message id. The files never get one that is cut off.
    begun: dict[str, ModelCall] = Factory(dict)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "files": ConversationFiles(**fields["files"]),
            "charged": ModelCall(**fields["charged"]),
            "begun": {id: ModelCall(**call) for id, call in fields["begun"].items()},
        }
        return cls(**fields | parts)

    def counting(self, call: ModelCall) -> Self:
        return evolve(self, charged=_sum(self.charged, call))


class Account:
    """That of one turn. Once another has replaced it, it only passes charges on."""

    def __init__(self, session: SessionOperations, key: str, opened: _Stored) -> None:
        self._session, self._key, self._opened = session, key, opened

    @classmethod
    def open(
        cls, session: SessionOperations, files: ConversationFiles, cause: str, program: str | None
    ) -> Operation[Self]:
        opened = _Stored(board=_board_of(session), files=files, since=time.time(), cause=cause)
        key = f"{_KEY}:{program}" if program else _KEY
        yield from charge_with_state(session, key, lambda *_: asdict(opened))
        return cls(session, key, opened)

    def note_begun(self, id: str, call: ModelCall) -> Operation[None]:
        def note(stored: _Stored, _: _Charge) -> _Stored:
            return evolve(stored, begun=dict([*stored.begun.items(), (id, call)][-_MOST_BEGUN:]))

        return self._change(note)

    def charge(self, command: cmd.Charge) -> Operation[None]:
        def count(fields: Any, charge: _Charge) -> Any:
            if charge(command) and command.call and (stored := self._own(fields)):
                return asdict(stored.counting(command.call))
            return fields

        return charge_with_state(self._session, self._key, count)

    def drop(self) -> Operation[None]:
        return self._change(lambda *_: None)

    def settle(self, *, for_good: bool) -> Operation[None]:
        """Call it only when the driver has nothing more to report."""
        from callboard.models.charging import charge_for  # `up` may run without genai-prices

        try:
            written = yield RunInThread(partial(self._opened.files.calls_since, self._opened.since))
        except OSError as error:
            logger.warning("usage_unreadable", alias=self._session.alias, error=str(error))
            written = {}

        def charge_missing(stored: _Stored, charge: _Charge) -> _Stored | None:
            calls = written | {id: call for id, call in stored.begun.items() if id not in written}
            alias, config = self._session.alias, self._session.engine.view.config
            billed = _sum(*calls.values())
            for key, call in reversed(calls.items()):  # the unreported ones are the latest
                part = _within(call, remainder(billed, stored.charged))
                if part.tokens and charge(
                    charge_for(alias, part, config, cause=stored.cause, key=key)
                ):
                    stored = stored.counting(part)
            return None if for_good else stored

        yield from self._change(charge_missing)

    def _change(self, change: Callable[[_Stored, _Charge], _Stored | None]) -> Operation[None]:
        def if_own(fields: Any, charge: _Charge) -> Any:
            if (stored := self._own(fields)) is None:
                return fields
            return (changed := change(stored, charge)) and asdict(changed)

        return charge_with_state(self._session, self._key, if_own)

    def _own(self, fields: Any) -> _Stored | None:
        is_own = fields and fields["since"] == self._opened.since
        return _Stored.from_json(fields) if is_own else None


def settle_earlier_run(session: SessionOperations) -> Operation[None]:
    """Settle the accounts left when the board last stopped. A live program does its own."""

    def read(view: BoardView) -> dict[str, str | None]:
        keys = (key for key in view.state_keys(session.alias) if key.partition(":")[0] == _KEY)
        return {key: view.state_text(session.alias, key)[0] for key in keys}

    for key, text in (yield from query(session, read)).items():
        if text and (left := _Stored.from_json(json.loads(text))).board != _board_of(session):
            yield from Account(session, key, left).settle(for_good=True)


def _board_of(session: SessionOperations) -> str:
    return _boards.setdefault(session.engine, uuid4().hex)


def _sum(*calls: ModelCall) -> ModelCall:
    """With both lengths of cache write as one, as in Claude Code's totals."""
    counts: dict[str, Any] = {kind: sum(getattr(call, kind) for call in calls) for kind in COUNTS}
    counts["cache_write"] += counts.pop("cache_write_1h")
    return ModelCall(**counts)


def _within(call: ModelCall, most: ModelCall) -> ModelCall:
    """As much of the call as fits in a `_sum`."""
    long_writes = min(call.cache_write_1h, most.cache_write)
    room = evolve(most, cache_write=most.cache_write - long_writes, cache_write_1h=long_writes)
    return remainder(call, remainder(call, room))
