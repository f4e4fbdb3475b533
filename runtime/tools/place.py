"""The path in the catalog at which a model's tools run.

It is the session's, unless its handler's message has an account or a conversation. A path can hold
a customer's words, so a model's moves then leave the session where it is. They last until the
handler returns or, for a program that remembers them, for as long as its conversation.
"""

from weakref import WeakKeyDictionary

from callboard.actors.oracle.catalog import Catalog
from callboard.actors.oracle.execute.run import Execution
from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.execute import execute, kept_path
from callboard.core.operations.live_session import HandlerCall
from callboard.core.operations.session import SessionOperations

_KEY = "callboard.path"  # of `session.conversation`
_moves = WeakKeyDictionary[HandlerCall, tuple[str, str]]()  # the session's path then, and its own


def place_of(view: BoardView, session: SessionOperations) -> tuple[Catalog, str]:
    if kept := kept_path(session):
        return view.catalog, kept.path
    shared = _sessions_path(view, session)
    if (call := _call_with_own_path(session)) is None:
        return view.catalog, shared
    if call.is_turn:
        return view.catalog, agent.stored_for(session, call.message, _KEY) or shared
    left, own = _moves.get(call, (shared, shared))
    return view.catalog, own if left == shared else shared  # its handler may have navigated since


def has_own_path(session: SessionOperations) -> bool:
    return _call_with_own_path(session) is not None


def execute_in_place(
    session: SessionOperations, refs: object, args: object, **wording: str
) -> Operation[Execution]:
    if (call := _call_with_own_path(session)) is None:
        return (yield from execute(session, refs, args, **wording))
    shared, (_, before) = yield from agent.query(
        session, lambda view: (_sessions_path(view, session), place_of(view, session))
    )
    run = yield from execute(session, refs, args, before, **wording)
    if run.path != before and call.is_turn:
        yield from agent.store_for(session, call.message, _KEY, run.path)
    elif run.path != before:
        _moves[call] = shared, run.path
    return run


def _sessions_path(view: BoardView, session: SessionOperations) -> str:
    status = view.session(session.alias)
    return (status and status.path) or view.catalog.start


def _call_with_own_path(session: SessionOperations) -> HandlerCall | None:
    call = session.calling_handler()
    return call if call and agent.audience_of(call.message) and not kept_path(session) else None
