"""Which path in the catalog a caller is at.

It is the session's, unless the caller keeps its own. A path can hold a customer's words, so a
handler whose message has an account or a conversation does: it starts at the session's path, and
its moves last until it returns. A step logs its move, for a run that does not repeat the step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from callboard.actors import commands as cmd
from callboard.actors.view import BoardView

from .calling_session import CallingSession
from .live_session import HandlerCall, KeptPath, SessionHandle, handling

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
        return _of_calling_tool(session.handle)
    with session.engine.lock:
        if call.path is None:
            call.path = KeptPath(session.handle, _sessions_path(session.engine.view, session))
        return call.path


def call_with_own_path(session: CallingSession) -> HandlerCall | None:
    return None if _of_calling_tool(session.handle) else call_for_customer(session)


def call_for_customer(session: CallingSession) -> HandlerCall | None:
    """The caller's, if its message has an account or a conversation. It may have ended."""
    call = handling.get()
    message = call.message if call and call.handle is session.handle else None
    return call if message and (message.account or message.conversation) else None


def path_in(call: HandlerCall) -> KeptPath | None:
    """Where the caller's moves are noted, for a step to log them."""
    return _of_calling_tool(call.handle) or call.path


def repeat_move(call: HandlerCall, path: str) -> None:
    """That of a step which is not run again, if it made one."""
    if not (path and call.handle and call.message):
        return
    with call.engine.lock:
        if kept := _of_calling_tool(call.handle):
            kept.move(path)
            return
        call.move(path)
        if call.current and not (call.message.account or call.message.conversation):
            call.engine.execute(cmd.Navigate(call.handle.alias, path))


def _of_calling_tool(handle: SessionHandle | None) -> KeptPath | None:
    kept = tool_path.get()
    return kept if kept and kept.active and kept.handle is handle else None


def _sessions_path(view: BoardView, session: CallingSession) -> str:
    status = view.session(session.alias)
    return (status and status.path) or view.catalog.start
