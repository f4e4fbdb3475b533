"""Which path in the catalog a caller is at.

It is the session's, unless the caller keeps its own. A path can hold a customer's words, so a
handler whose message has an account or a conversation does: it starts at the session's path, and
its moves last until it returns. A step logs its move, for a run that does not repeat the step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from callboard.actors.view import BoardView

from .calling_session import CallingSession
from .live_session import HandlerCall, KeptPath, handling

tool_path: ContextVar[KeptPath | None] = ContextVar("callboard_tool_path", default=None)


@contextmanager
def keeping(kept: KeptPath) -> Iterator[None]:
    """Inside it, the caller is at this path, and its moves change only that."""
    outer = tool_path.get()
    tool_path.set(kept)
    try:
        yield
    finally:
        kept.active = False
        tool_path.set(outer)


def path_of(view: BoardView, session: CallingSession) -> str:
    kept = kept_path(session)
    return kept.path if kept else _sessions_path(view, session)


def kept_path(session: CallingSession) -> KeptPath | None:
    """That of the tool that is calling if it runs at one, or else that of its handler."""
    if (call := call_with_own_path(session)) is None:
        return _of_calling_tool(session)
    with session.engine.lock:
        if call.path is None:
            call.path = KeptPath(session.handle, _sessions_path(session.engine.view, session))
        return call.path


def call_with_own_path(session: CallingSession) -> HandlerCall | None:
    return None if _of_calling_tool(session) else call_for_customer(session)


def call_for_customer(session: CallingSession) -> HandlerCall | None:
    """The caller's, if its message has an account or a conversation. It may have ended."""
    call = handling.get()
    message = call.message if call and call.handle is session.handle else None
    return call if message and (message.account or message.conversation) else None


def _of_calling_tool(session: CallingSession) -> KeptPath | None:
    kept = tool_path.get()
    return kept if kept and kept.active and kept.handle is session.handle else None


def _sessions_path(view: BoardView, session: CallingSession) -> str:
    status = view.session(session.alias)
    return (status and status.path) or view.catalog.start
