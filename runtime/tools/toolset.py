"""Binds the definitions to a session, and turns a model's mistakes into results."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from attrs import asdict, frozen

from callboard.actors.errors import BadArgument, GroupNotAllowed, WouldDeadlock
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.session import SessionOperations
from callboard.core.operations.tool_waits import until_mounted

from .catalog_tools import exec_actions, get_fragments
from .peer_inbox import peer_inbox
from .peer_list import peer_card, peer_list
from .peer_send import peer_send
from .results import EMBEDDED_SIZES, Sizes, ToolResult, failure
from .schemas import ToolDefinition, definitions
from .validation import checked

_Caller = Callable[[str, Mapping[str, Any]], Any]
_Operations = dict[str, Callable[..., Operation[ToolResult]]]
_UNPAGED: _Operations = {"peer_send": peer_send, "exec_actions": exec_actions}
_PAGED: _Operations = {
    "peer_inbox": peer_inbox,
    "peer_list": peer_list,
    "peer_card": peer_card,
    "get_fragments": get_fragments,
}


@frozen(kw_only=True)
class AgentTool(ToolDefinition):
    """A tool of one session. Call it, or `function`, with keyword arguments for a `ToolResult`.

    For an `AsyncSession`, `function` is an `async def`.
    """

    function: Callable[..., Any]

    def __call__(self, /, **arguments: Any) -> Any:
        return self.function(**arguments)


def call_tool(
    session: SessionOperations,
    name: str,
    arguments: Mapping[str, Any],
    sizes: Sizes = EMBEDDED_SIZES,
) -> Operation[ToolResult]:
    """A closed session, a failed log or `Halted` still raises: it is for the host to deal with."""
    agent.halt_if_job_ended(session)
    result = yield from _run(session, name, arguments, sizes)
    if count := (yield from agent.count_unread_steer(session)):
        # Near the start, where a client that cuts a long result still shows it.
        return {"ok": result["ok"], "steer_waiting": _steer_notice(session, count)} | result
    return result


def _steer_notice(session: SessionOperations, count: int) -> str:
    """A model in the middle of a turn has no other way to learn that `steer` mail has come."""
    messages = "message is" if count == 1 else "messages are"
    in_handler = session.handle.handler is not None
    advice = "end your turn to get your mail" if in_handler else "call peer_inbox before you go on"
    return f"{count} urgent (steer) {messages} unread: {advice}."


def _run(
    session: SessionOperations, name: str, arguments: Mapping[str, Any], sizes: Sizes
) -> Operation[ToolResult]:
    try:
        given = checked(name, arguments)
        if name in _PAGED:
            return (yield from _PAGED[name](session, sizes, **given))
        return (yield from _UNPAGED[name](session, **given))
    except (BadArgument, WouldDeadlock) as error:
        return failure("bad_arguments", f"{error}. Nothing was changed.")
    except GroupNotAllowed as error:
        return failure("group_not_allowed", f"{error} Nothing was changed.")


def bind_tools(session: SessionOperations, call: _Caller) -> Operation[list[AgentTool]]:
    """`call` is the session's `call_tool` method, which either blocks or is awaited."""
    yield from until_mounted(session)
    has_catalog = yield from agent.query(session, lambda view: view.config.catalog is not None)
    session.handle.follow = True
    return [agent_tool(tool, call) for tool in definitions(has_catalog)]


def agent_tool(tool: ToolDefinition, call: Callable[..., Any], *more: object) -> AgentTool:
    """Calling it calls `call(name, arguments, *more)`."""

    def blocking(**arguments: Any) -> Any:
        return call(tool.name, arguments, *more)

    async def awaited(**arguments: Any) -> Any:
        return await call(tool.name, arguments, *more)

    function = awaited if inspect.iscoroutinefunction(call) else blocking
    function.__name__ = function.__qualname__ = tool.name
    function.__doc__ = tool.description
    return AgentTool(**asdict(tool, recurse=False), function=function)
