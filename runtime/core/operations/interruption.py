"""Lets a handler learn, while it works, that its result is no longer wanted."""

from callboard.actors.errors import Halted
from callboard.actors.messages import Reason
from callboard.core.engine.effects import Operation
from callboard.core.engine.timers import NEVER

from .calling_session import CallingSession
from .live_session import HandlerCall, Wait, handling_in


def is_interrupted(call: HandlerCall | None) -> bool:
    """Whether its job has ended, or it has timed out."""
    return call is not None and bool(call.ended_job or call.timed_out)


def halt_if_interrupted(call: HandlerCall | None) -> None:
    if call and is_interrupted(call):
        call.check()
        raise Halted(Reason.TIMEOUT, "the handler has timed out, so its result is not wanted")


def until_interrupted(session: CallingSession) -> Operation[None]:
    """Returns when the calling handler's job has ended, or the handler has timed out."""
    engine, call = session.engine, handling_in(session.engine)
    assert call
    with Wait(engine, session.handle, call, None) as wait:
        yield from engine.until(lambda: call.ended_job or not call.current, wait.signal, NEVER)
