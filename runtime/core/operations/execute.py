"""Running a catalog's tools for a session: the effects that the oracle's `execution` asks for."""

import json
from typing import Any

from callboard.actors import commands as cmd
from callboard.actors.errors import Halted, RetryLater
from callboard.actors.oracle.catalog import index_of
from callboard.actors.oracle.execute import run
from callboard.core.base.jsonable import jsonable
from callboard.core.engine.effects import CallUserCode, Operation
from callboard.core.engine.timers import NEVER
from callboard.core.views.functions import message_in_hand
from callboard.core.views.mcp_errors import McpStartError
from callboard.core.views.mcp_tools import McpTool

from .approvals import ToolRequest, ask_approvals, keeping_approvals, run_approved
from .calling_session import CallingSession
from .interruption import halt_if_interrupted, is_interrupted
from .live_session import HandlerCall, KeptPath, Wait, handling
from .paths import keeping, kept_path
from .tool_waits import until_runnable
from .toolbox import Binding

MOST_LOGGED_CHARACTERS = 262_144  # of one execution's arguments and results


def execute(
    session: CallingSession, refs: object, args: object, at: str | None = None, **wording: str
) -> Operation[run.Execution]:
    """With `at`, it runs at that path, and a change of view does not move the session."""
    if at is None:
        return (yield from _execute(session, refs, args, wording))
    with keeping(KeptPath(session.handle, at)):
        return (yield from _execute(session, refs, args, wording))


def _execute(
    session: CallingSession, refs: object, args: object, wording: dict[str, str]
) -> Operation[run.Execution]:
    engine, kept = session.engine, kept_path(session)
    yield from until_runnable(session, refs, args)
    with engine.lock:
        session.handle.check()
        engine.check()
        catalog = keeping_approvals(session, engine.view.catalog)
        bound = dict(session.live.tools.bound)
    steps, began = run.execution(catalog, refs, args, bound, **wording), engine.timers.clock()
    path = ""  # where the tool that is running began
    made: list[bool] = []  # for each call of that tool, false if an earlier run made it
    try:
        request = next(steps)
        while True:
            if isinstance(request, run.GetPath):
                status = yield from engine.read(lambda: engine.view.session(session.alias))
                here = kept.path if kept else (status and status.path) or catalog.start
                path = path or here
                request = steps.send(here)
            elif isinstance(request, run.SetPath):
                if kept:
                    kept.move(request.path)
                else:
                    yield from session.navigate(request.path)
                request = steps.send(None)
            elif isinstance(request, run.Ran):
                if any(made) or not made:  # or the log would show one refund as several
                    began = _log(session, request, began, with_values=catalog.log_values)
                path, made, request = "", [], steps.send(None)
            elif isinstance(request, run.Approve):
                asked = [ToolRequest(*use, in_catalog=True) for use in request.uses]
                refusal = next(filter(None, (yield from ask_approvals(session, asked))), None)
                began, request = engine.timers.clock(), steps.send(refusal)
            else:
                session.handle.check()
                engine.check()
                if (call := session.calling_handler()) and (call.approvals or call.broke_off):
                    call.check()
                function, is_async = binding = bound[request.name]
                given = session.given_session(is_async), request.step, request.args
                message_in_hand.set(session.message_in_hand)
                try:
                    if call and index_of(catalog).tools[request.step.tool].approve:
                        value = yield from _call_once(session, call, binding, request, made)
                    else:
                        if not made:
                            session.note_tool(request.step.tool, request.args)
                        made.append(True)
                        if isinstance(function, McpTool):
                            value = yield from _call_mcp_tool(session, function, request)
                        else:
                            value = yield CallUserCode(function, given, is_async)
                except (Halted, RetryLater) as error:
                    if session.in_handler():  # these are for whoever runs the handler
                        failed = run.ExecutionReason.FAILED
                        ran = run.Ran(request.step.tool, path, request.args, [], failed)
                        _log(session, ran, began, with_values=catalog.log_values)
                        raise
                    request = steps.throw(error)
                except McpStartError as error:  # the tool has called `mount`
                    request = steps.throw(error.brief)
                except Exception as error:
                    request = steps.throw(error)
                except SystemExit as error:  # a tool must not exit the whole process
                    request = steps.throw(RuntimeError(repr(error)))
                else:
                    request = steps.send(value)
    except StopIteration as end:
        result: run.Execution = end.value
    yield from engine.flush()
    return result


def _call_once(
    session: CallingSession,
    call: HandlerCall,
    binding: Binding,
    request: run.CallTool,
    made: list[bool],
) -> Operation[Any]:
    """For a tool that has been approved. Even an MCP server's is left to finish."""
    (function, is_async), step = binding, request.step
    made.append(False)

    def announced() -> Any:
        made[-1] = True
        if len(made) == 1:
            session.note_tool(step.tool, request.args)
        value = function(session.given_session(is_async), step, request.args)
        return function.servers.result(value) if isinstance(function, McpTool) else value

    use = ToolRequest(step.tool, request.args, step.id)
    return (yield from run_approved(session, call, use, announced, is_async=is_async))


def _log(session: CallingSession, ran: run.Ran, began: float, *, with_values: bool) -> float:
    """Gives the time at which the next tool begins."""
    values: Any = None
    if with_values:
        values = {"args": ran.args, "results": [jsonable(each) for each in ran.results]}
        if (size := len(json.dumps(values))) > MOST_LOGGED_CHARACTERS:
            values = {"withheld": size}
    now = session.engine.timers.clock()
    command = cmd.Execute(
        session.alias,
        tool=ran.tool,
        path=ran.path,
        seconds=round(now - began, 6),
        reason=ran.reason,
        cause=session.cause(),
        values=values,
    )
    with session.engine.lock:
        if not session.engine.stopped:  # the tool has run, so its result must still be returned
            session.engine.post(command)
    return now


def _call_mcp_tool(session: CallingSession, tool: McpTool, request: run.CallTool) -> Operation[Any]:
    """The call is cancelled at the server once nobody wants its result.

    Raises `Halted` if the calling handler's job ends, or the handler times out.
    """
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
