"""A view's tools, each as a tool of its own that a model can call."""

from collections.abc import Callable, Mapping
from typing import Any

from callboard.actors.oracle.catalog import Catalog, index_of
from callboard.actors.oracle.definitions import Tool
from callboard.actors.oracle.execute.conditions import RETURNS, declared
from callboard.actors.oracle.execute.run import Execution
from callboard.actors.oracle.routes import checked_path
from callboard.actors.oracle.scope import ScopedTool
from callboard.actors.oracle.steps import NAVIGATE
from callboard.core.base.jsonable import jsonable
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.execute import execute
from callboard.core.operations.session import SessionOperations
from callboard.core.operations.tool_waits import until_mounted, until_runnable

from .catalog_tools import within
from .place import execute_in_place, place_of
from .remarks import remarks
from .results import MOST_BYTES, ToolResult, failure
from .schemas import ToolDefinition
from .toolset import AgentTool, agent_tool

_Caller = Callable[[str, Mapping[str, Any], str | None], Any]


def scoped_tools(
    session: SessionOperations, call: _Caller, path: str | None
) -> Operation[list[AgentTool]]:
    """`call` is the session's `call_scoped` method, which either blocks or is awaited."""
    path = None if path is None else checked_path(path) or "/"
    yield from until_mounted(session)
    catalog, here = yield from agent.query(session, lambda view: place_of(view, session))
    shown = catalog.scope(path or here).tools
    horizon = {tool.name: tool for tool in shown if tool.distance}
    definitions = [
        ToolDefinition(
            name=tool.name,
            description=f"{tool.description} {_leads_to(catalog, tool, horizon)}".strip(),
            input_schema=tool.input_schema,
        )
        for tool in shown
        if not tool.distance
    ]
    return [agent_tool(each, call, path) for each in definitions]


def _leads_to(catalog: Catalog, tool: ScopedTool, horizon: Mapping[str, ScopedTool]) -> str:
    guidance = index_of(catalog).tools[tool.name].guidance
    beyond = [
        f"{each.tool} (in {horizon[each.tool].view})" for each in guidance if each.tool in horizon
    ]
    return f"Leads to: {', '.join(dict.fromkeys(beyond))}." if beyond else ""


def call_scoped(
    session: SessionOperations, name: str, arguments: Mapping[str, Any], path: str | None
) -> Operation[ToolResult]:
    """With `path`, it runs there and does not move the session."""
    agent.halt_if_job_ended(session)
    # As the ref's own, so that another tool's argument is a fault here, and not passed over.
    ref = {"ref": name, "args": dict(arguments)}
    yield from until_runnable(session, [ref], None)  # first, since the catalog may change meanwhile
    catalog, before = yield from agent.query(session, lambda view: place_of(view, session))
    if path is None:
        run = yield from execute_in_place(session, [ref], None, resume="call it again")
    else:
        run = yield from execute(session, [ref], None, path, resume="call it again")
    result: ToolResult = {"ok": True} if run.done else failure(str(run.reason), run.error or "")
    if run.done:
        result |= _data(index_of(catalog).tools[name], run)
    result |= remarks(run)
    if run.path != (path or before):
        result["path"] = run.path
        at_hand = [tool.name for tool in catalog.scope(run.path).tools if not tool.distance]
        if result.get("result") != at_hand:  # as `go_to` gives
            result["tools"] = at_hand
    return result


def _data(tool: Tool, run: Execution) -> ToolResult:
    """A tool with `returns` gives that or nothing: its steps' values must not pass for it."""
    by_id = dict(zip(run.ran, run.results, strict=True))
    has_returns = declared(tool, RETURNS) is not None
    steps = [index for index, step in enumerate(tool.steps) if step["op"] != NAVIGATE]
    ids = [f"{tool.name}.{each}" for each in ([RETURNS] if has_returns else steps)]
    values = list(within([jsonable(by_id[each]) for each in ids if each in by_id], MOST_BYTES // 2))
    if has_returns and not values:
        return {}
    return {"result": values[0] if len(values) == 1 else values or None}
