"""`session.state` and `session.conversation`: a handler's changes, and the read-only form."""

import json
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import Any, TypeVar

from callboard.actors.errors import BadArgument, LogError
from callboard.actors.jobs import StateChange
from callboard.core.base import validation
from callboard.core.engine.drivers.asyncio_loop import running_loop
from callboard.core.engine.drivers.threads import drive
from callboard.core.engine.effects import Request, Waiter
from callboard.core.engine.engine import Engine

_T = TypeVar("_T")
_ABSENT = object()
_NO_VERSION = -1  # no key has it, so a change that has read it conflicts
_LOOP_PATIENCE_SECONDS = 5.0  # of one absence of the database, however many reads meet it


def _wait_briefly(until: float, waiter: Request) -> None:
    assert isinstance(waiter, Waiter)
    woken = threading.Event()
    waiter.on_wake = woken.set
    if not (waiter.woken or woken.wait(until - time.monotonic())):
        raise LogError(
            "the database is away, and waiting for `state` would hold up this event loop. To wait "
            "for longer, read it in a thread: await asyncio.to_thread(dict, session.state)"
        )


class ReadOnlyState(MutableMapping[str, Any]):
    """Each value is a copy."""

    def __init__(self, engine: Engine, alias: str) -> None:
        self._engine, self._alias = engine, alias

    def __getitem__(self, key: str) -> Any:
        text = self._committed(lambda: self._engine.view.state_text(self._alias, key)[0])
        if text is None:
            raise KeyError(key)
        return json.loads(text)

    def __iter__(self) -> Iterator[str]:
        return iter(self._committed(lambda: self._engine.view.state_keys(self._alias)))

    def _committed(self, look: Callable[[], _T]) -> _T:
        """It blocks, even on an event loop, since a mapping cannot be awaited."""
        engine = self._engine
        if engine.is_forwarding() and not engine.stopped:
            assert engine.sharing
            if not running_loop():
                return drive(engine.read(look))
            until = time.monotonic() + _LOOP_PATIENCE_SECONDS - engine.sharing.seconds_away()
            return drive(engine.read(look), partial(_wait_briefly, until))
        with engine.lock:
            found = look()
        engine.commit()
        return found

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __setitem__(self, key: str, value: Any) -> None:
        raise _ReadOnly("state is read-only outside its session's handler: send that a message")

    def __delitem__(self, key: str) -> None:
        self[key] = None

    def __repr__(self) -> str:
        return repr(dict(self))


class _ReadOnly(BadArgument, TypeError):
    pass


class StateTransaction(ReadOnlyState):
    """Values may be changed in place. They are compared with what was read when the call ends."""

    def __init__(self, engine: Engine, alias: str, conversation: str = "") -> None:
        """With a `conversation_id`, it is `session.conversation`."""
        super().__init__(engine, alias)
        self._conversation = conversation
        self._name = "conversation" if conversation else "state"
        self._values: dict[str, Any] = {}
        self._read: dict[str, tuple[str | None, int]] = {}  # each text, with its version

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            with self._engine.lock:
                found = self._engine.view.state_text(self._alias, key, self._conversation)
                text, _ = self._read[key] = found
            self._values.setdefault(key, _ABSENT if text is None else json.loads(text))
        if self._values[key] is _ABSENT:
            raise KeyError(key)
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        key = validation.text(f"a key of {self._name}", key, validation.MOST_NAME_CHARACTERS)
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        self[key]  # raises if there is none
        self._values[key] = _ABSENT

    def __iter__(self) -> Iterator[str]:
        with self._engine.lock:
            stored = self._engine.view.state_keys(self._alias, self._conversation)
        keys = dict.fromkeys([*stored, *self._values])
        return iter([key for key in keys if self._values.get(key) is not _ABSENT])

    def changed_texts(self) -> dict[str, str | None]:
        """Raises `BadArgument` for a value that is not JSON."""
        texts = {}
        for key, value in self._values.items():
            name = f"{self._name}[{key!r}]"
            text = None if value is _ABSENT else validation.json_text(name, value)
            if key not in self._read or text != self._read[key][0]:
                texts[key] = text
        return texts

    def excess(self, texts: dict[str, str | None]) -> str | None:
        """Under the lock: what it would have too much of with these texts, if anything."""
        return self._engine.view.state_excess(self._alias, texts, self._conversation)

    def changes(self, texts: dict[str, str | None]) -> tuple[StateChange, ...]:
        """Edits of the texts as they are now, so hold the lock until they are applied.

        Raises `BadArgument` if the state would be too large.
        """
        view, alias = self._engine.view, self._alias
        if excess := self.excess(texts):
            raise BadArgument(
                f"{self._name} would have {excess}: delete keys, or keep it in a file"
            )
        if self._conversation and self._is_out_of_date(texts):
            return (StateChange("", read=_NO_VERSION, conversation=self._conversation),)
        versions = {key: version for key, (_, version) in self._read.items()}
        return tuple(
            view.state_change(alias, key, text, versions.get(key), self._conversation)
            for key, text in texts.items()
        )

    def _is_out_of_date(self, texts: dict[str, str | None]) -> bool:
        """Then it must conflict, and log no text: what it read may have been forgotten since.

        Versions cannot tell, as a forgotten memory's start again.
        """
        for key, (read, _) in self._read.items() if texts else ():
            now, _ = self._engine.view.state_text(self._alias, key, self._conversation)
            if now != read and (key in texts or now is None):
                return True
        return False
