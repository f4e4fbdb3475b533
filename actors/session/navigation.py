"""Where a session is in the catalog. The oracle says what is offered there."""

from .. import commands as cmd
from .. import events as ev
from .context import SessionContext, receives


@receives(cmd.Navigate)
def _navigate(session: SessionContext, navigate: cmd.Navigate, now: float) -> None:
    if navigate.path != session.state.path:
        session.emit(ev.Navigated, path=navigate.path)
    session.oracle.tell(cmd.Look(navigate.alias, navigate.path))


@receives(cmd.Look)
def _look(session: SessionContext, look: cmd.Look, now: float) -> None:
    session.oracle.tell(look if look.path else cmd.Look(look.alias, session.state.path))
