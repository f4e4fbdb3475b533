"""The path in the catalog at which a model's tools run.

It is its caller's. But a program that remembers its moves, in a job with an account or a
conversation, keeps them for as long as that conversation.
"""

from callboard.actors.oracle.catalog import Catalog
from callboard.actors.oracle.execute.run import Execution
from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.execute import execute
from callboard.core.operations.paths import call_with_own_path, path_of
from callboard.core.operations.session import SessionOperations

_KEY = "callboard.path"  # of `session.conversation`


def place_of(view: BoardView, session: SessionOperations) -> tuple[Catalog, str]:
    call = call_with_own_path(session)
    stored = agent.stored_for(session, call.message, _KEY) if call and call.is_turn else None
    return view.catalog, stored or path_of(view, session)


def has_own_path(session: SessionOperations) -> bool:
    return call_with_own_path(session) is not None


def execute_in_place(
    session: SessionOperations, refs: object, args: object, **wording: str
) -> Operation[Execution]:
    if (call := call_with_own_path(session)) is None or not call.is_turn:
        return (yield from execute(session, refs, args, **wording))
    _, before = yield from agent.query(session, lambda view: place_of(view, session))
    run = yield from execute(session, refs, args, before, **wording)
    if run.path != before:
        yield from agent.store_for(session, call.message, _KEY, run.path)
    return run
