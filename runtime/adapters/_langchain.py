"""A turn of a LangChain agent."""

from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy
from langchain_core.messages import (
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from langgraph.types import Command

from callboard.actors.errors import BadArgument
from callboard.models.mending import as_json
from callboard.tools.toolset import AgentTool

from ._strict_schemas import as_meant, strict
from ._turn import FrameworkTurn, check_options


def check(model: object, options: dict[str, Any]) -> None:
    if isinstance(model, Pregel):
        raise BadArgument("give handler the arguments of create_agent, and not its result")
    check_options(create_agent, options, "checkpointer")


async def run(
    model: Any, options: dict[str, Any], context: Any, config: Any, turn: FrameworkTurn
) -> tuple[Any, list[Any]]:
    middleware = [*options.get("middleware", ()), _Logged(turn)]
    options = {**options, "middleware": middleware}
    agent: Any = create_agent(model, **options)
    messages = [*messages_from_dict(turn.history), HumanMessage(turn.prompt)]
    state = await agent.ainvoke({"messages": messages}, config, context=context)
    if state.get("__interrupt__"):
        raise BadArgument("a turn cannot be resumed after interrupt(): ask with peer_send instead")
    output = state.get("structured_response")
    return str(state["messages"][-1].text) if output is None else output, _dump(state["messages"])


def _dump(messages: list[Any]) -> list[Any]:
    return list(as_json(messages_to_dict(messages)))


def _dump_result(name: str, result: Any) -> Any:
    if isinstance(result, list):
        return [_dump_result(name, each) for each in result]
    if isinstance(result, ToolMessage):
        return {"messages": _dump([result])}
    update = result.update or {}
    if result.graph or not isinstance(update, dict) or not isinstance(result.goto or "", str):
        raise BadArgument(
            f"{name} returned a Command that cannot be logged: "
            "give it only a dict as update, and one node's name as goto"
        )
    return {
        "messages": _dump(convert_to_messages(update.get("messages", []))),
        "update": as_json({k: v for k, v in update.items() if k != "messages"}),
        "goto": result.goto or None,
    }


def _load_result(logged: Any) -> Any:
    if isinstance(logged, list):
        return [_load_result(each) for each in logged]
    messages = messages_from_dict(logged["messages"])
    if "update" not in logged:
        return messages[0]
    return Command(update=logged["update"] | {"messages": messages}, goto=logged["goto"] or ())


def _is_plain_function(tool: Any) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is None
    return isinstance(tool, BaseTool) and type(tool)._arun is BaseTool._arun


def _was_cut_off(message: Any) -> bool:
    if message.text or getattr(message, "tool_calls", None):
        return False
    about = message.response_metadata
    reasons = (about.get(name) for name in ("finish_reason", "stop_reason", "stopReason", "status"))
    return any(str(each).lower() in ("length", "max_tokens", "incomplete") for each in reasons)


def _needs_strict_tools(request: Any) -> bool:
    """OpenAI's client parses structured output from Chat Completions only beside strict tools."""
    is_chat = not getattr(request.model, "use_responses_api", True)
    return is_chat and isinstance(request.response_format, ProviderStrategy | AutoStrategy)


class _Logged(AgentMiddleware[Any, Any, Any]):
    def __init__(self, turn: FrameworkTurn) -> None:
        self._turn = turn
        self._offered: dict[str, AgentTool] = {}
        self._is_strict = False

    def _definition(self, tool: AgentTool) -> dict[str, Any]:
        function = {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.input_schema,
        }
        if self._is_strict and (schema := strict(tool.input_schema)):
            return {
                "type": "function",
                "function": function | {"parameters": schema, "strict": True},
            }
        return {"type": "function", "function": function}

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        self._offered = {tool.name: tool for tool in await self._turn.tools()}
        self._is_strict = _needs_strict_tools(request)
        tools = [*request.tools, *map(self._definition, self._offered.values())]

        async def call() -> Any:
            response = await handler(request.override(tools=tools))
            if _was_cut_off(response.result[0]):  # LangChain would take it for an empty answer
                raise RuntimeError("the model reached its limit of output before it said anything")
            return [_dump(response.result), as_json(response.structured_response)]

        (messages, structured), _ = await self._turn.call_model(call)
        return ModelResponse(messages_from_dict(messages), structured)

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        id, name, arguments = (request.tool_call[key] for key in ("id", "name", "args"))
        if tool := self._offered.get(name):
            if self._is_strict:
                arguments = as_meant(arguments, tool.input_schema)
            text = await self._turn.call_board_tool(id, tool, arguments)
            return ToolMessage(text, tool_call_id=id, name=name)

        async def call() -> Any:
            return _dump_result(name, await handler(request))

        is_plain = _is_plain_function(request.tool)
        return _load_result(await self._turn.call_own_tool(id, call, on_a_thread=is_plain))
