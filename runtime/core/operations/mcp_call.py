"""A call of an MCP server's tool, which is cancelled there once nobody wants its result."""

from typing import Any

from callboard.actors.oracle.execute.run import CallTool
from callboard.core.engine.effects import Operation
from callboard.core.engine.timers import NEVER
from callboard.core.views.mcp_tools import McpTool

from .calling_session import CallingSession
from .interruption import halt_if_interrupted, is_interrupted
from .live_session import Wait, handling


def call_mcp_tool(session: CallingSession, tool: McpTool, request: CallTool) -> Operation[Any]:
    """Raises `Halted` if the calling handler's job ends, or the handler times out."""
    engine = session.engine
    # Not `handling_in`: a thread that the handler started may get here after it was stopped.
    call = each if (each := handling.get()) and each.engine is engine else None
    with Wait(engine, (call and call.handle) or session.handle, call, None) as wait:

        def wake(_: object) -> None:
            with engine.lock:
                wait.signal.fire()

        with engine.lock:
            engine.catch_up()  # its deadline may have passed
            halt_if_interrupted(call)
        running = tool(session, request.step, request.args)
        try:
            running.add_done_callback(wake)
            yield from engine.until(
                lambda: running.done() or is_interrupted(call), wait.signal, NEVER
            )
            if not running.done():
                halt_if_interrupted(call)
        finally:
            running.cancel()  # also for a cancelled task, Ctrl-C or the board's close
    return tool.servers.result(running)
