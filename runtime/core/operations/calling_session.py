"""What the modules that `SessionOperations` calls need of it, so that they need not import it."""

from typing import Any, Protocol

from callboard.actors.messages import Message
from callboard.actors.oracle.scope import Scope
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine

from .live_board import LiveBoard
from .live_session import HandlerCall, SessionHandle


class CallingSession(Protocol):
    live: LiveBoard
    handle: SessionHandle
    engine: Engine
    alias: str

    def given_session(self, is_async: bool) -> Any: ...

    def navigate(self, path: str) -> Operation[Scope]: ...

    def ask(
        self, to: str, body: str, *, data: Any, timeout: float | None, new_thread: bool
    ) -> Operation[Message]: ...

    def calling_handler(self) -> HandlerCall | None: ...

    def in_handler(self) -> bool: ...

    def message_in_hand(self) -> Message | None: ...

    def note_tool(self, name: str, arguments: Any) -> None: ...

    def cause(self) -> str | None: ...
