"""Bringing a session online. In a standby, a handler is only made ready."""

from collections.abc import Callable
from functools import partial
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.board import Board
from callboard.actors.config import Config
from callboard.actors.errors import AliasTaken, GroupNotAllowed
from callboard.actors.messages import CALLBOARD
from callboard.actors.revisions import LATEST
from callboard.core.engine.effects import Operation

from .live_board import LiveBoard
from .live_session import Handler, SessionHandle
from .session import SessionOperations


class JoinAware:
    """A handler of callboard's own that has work to do as it joins, even with no mail."""

    def after_join(self, session: SessionOperations) -> Operation[None]:
        raise NotImplementedError


def join_session(
    live: LiveBoard, join: cmd.Join, handler: Handler | None, follow: bool
) -> Operation[Any]:
    made: list[SessionHandle] = []
    joining = _join_here(live, join, handler, follow, made.append)
    try:
        return (yield from live.network.with_alias_claimed(join.alias, joining))
    except BaseException:
        # The caller was cancelled and will never get the session, so close it here.
        with live.engine.lock:
            for handle in made:
                live.close_session(handle)
        raise


def _join_here(
    live: LiveBoard,
    join: cmd.Join,
    handler: Handler | None,
    follow: bool,
    note: Callable[[SessionHandle], None],
) -> Operation[Any]:
    engine = live.engine

    def install(_: object) -> SessionOperations:
        handle = SessionHandle(join.alias, follow, handler, join=join)
        handle.stands_by = handler is not None and not engine.active
        session = SessionOperations(live, handle)
        if handler:
            handle.give_session = partial(session.given_session, handler.is_async)
        if replaced := live.handles.get(join.alias):
            replaced.end("was taken over by a later join")
        live.handles[join.alias] = handle
        note(handle)
        live.handlers.start_if_mail(handle)
        return session

    if engine.sharing and join.alias in live.handles and not join.takeover:
        raise AliasTaken(
            f"{join.alias} is online. Choose another alias, or pass takeover=True to replace it."
        )
    if handler is None:
        session = yield from _join_without_handler(live, join, install)
    else:
        session = yield from _join_with_handler(live, join, install)
        if isinstance(handler.function, JoinAware) and not session.handle.stands_by:
            yield from handler.function.after_join(session)
    return session.public_session(True)


def _join_without_handler(
    live: LiveBoard, join: cmd.Join, install: Callable[[object], SessionOperations]
) -> Operation[SessionOperations]:
    engine = live.engine

    def submit(command: cmd.Join) -> Operation[SessionOperations]:
        with engine.lock:
            return engine.submit(
                evolve(command, process=engine.process),
                install,
                lambda session: live.close_session(session.handle),
            )

    try:
        return (yield from submit(join))
    except GroupNotAllowed:
        if engine.active or live.own_config is None:
            raise
    # In a deploy, the new code must start although the old config is still in force.
    _check_against(live.own_config, join)
    session = yield from submit(evolve(join, groups=None))
    session.handle.groups_wait = True
    return session


def _join_with_handler(
    live: LiveBoard, join: cmd.Join, install: Callable[[object], SessionOperations]
) -> Operation[SessionOperations]:
    """This is never sent to another process: a handler is in force only where it was given."""
    engine, view = live.engine, live.engine.view
    with engine.lock:
        if engine.active:
            engine.execute(join)
        else:
            engine.check()
            _check_against(live.own_config or view.config, join)
        session = install(None)
        if engine.sharing:
            engine.sharing.offer_handlers()
        if join.alias not in view.aliases():
            engine.post(cmd.Join(join.alias, offline=True))
    if engine.active:
        yield from engine.read(lambda: None)
    yield from engine.flush()
    return session


def _check_against(config: Config, join: cmd.Join) -> None:
    """Raise what the join would, on a board with this config."""
    board = Board()
    board.execute(cmd.Configure(CALLBOARD, evolve(config, catalog=None), LATEST), 0)
    if error := board.execute(join, 0)[0]:
        raise error
