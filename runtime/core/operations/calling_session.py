"""What the modules that `SessionOperations` calls need of it, so that they need not import it."""

from typing import Any, Protocol

from callboard.actors.oracle.scope import Scope
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine

from .live_board import LiveBoard
from .live_session import SessionHandle


class CallingSession(Protocol):
    live: LiveBoard
    handle: SessionHandle
    engine: Engine
    alias: str

    def public_session(self, is_async: bool) -> Any: ...

    def navigate(self, path: str) -> Operation[Scope]: ...

    def in_handler(self) -> bool: ...

    def cause(self) -> str | None: ...
