"""A model's request is logged before it is made, so that a kill cannot hide that it was."""

from .. import commands as cmd
from .. import events as ev
from .context import SessionContext, receives


@receives(cmd.BeginRequest)
def _begin(session: SessionContext, begin: cmd.BeginRequest, now: float) -> None:
    session.emit(ev.RequestBegan, key=begin.key, model=begin.model, cause=begin.cause)


@receives(cmd.DropRequest)
def _drop(session: SessionContext, drop: cmd.DropRequest, now: float) -> None:
    if drop.key in session.state.requests:
        session.emit(ev.RequestDropped, key=drop.key)
