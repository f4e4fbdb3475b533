"""What the log's steps and handlers said, for the streams of a rerun."""

from contextvars import Context

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.core.operations.live_board import LiveBoard
from callboard.core.operations.live_session import HandlerCall, SessionHandle, inside_once


def say_again(live: LiveBoard, command: cmd.Command, said: ev.Said) -> None:
    """The code that said it does not run, so nothing else would put it in its job's feed."""
    assert isinstance(command, cmd.Remember | cmd.Finish)
    call, context = (
        HandlerCall(live.engine, SessionHandle(said.alias), said.id, said.job),
        Context(),
    )
    context.run(inside_once.set, said.step)
    for piece in command.said:
        context.run(live.feeds.say, call, piece)
