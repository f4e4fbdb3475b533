"""A turn of a LangChain agent."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy
from langchain_core.messages import (
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import Command

from callboard.actors.errors import BadArgument
from callboard.core.operations.approvals import ToolRequest
from callboard.models.mending import as_json
from callboard.tools.toolset import AgentTool

from ._approvals import delegates_approval
from ._handler import Framework, check_names
from ._history import HistoryForm
from ._langchain_interrupts import answers_to, is_from_delegate, turns_checkpointer
from ._langchain_stream import streamed
from ._speech import Speech
from ._strict_schemas import as_meant, strict
from ._tool_notes import ToolOutcome
from ._turn import FrameworkTurn


def framework_of(model: object) -> Framework:
    if isinstance(model, Pregel):
        raise BadArgument("give handler the arguments of create_agent, and not its result")
    return Framework(partial(_run, model), _check_options, _History("langchain"))


def _check_options(options: Mapping[str, Any]) -> None:
    own = {name: each for name, each in options.items() if name not in ("context", "config")}
    check_names(create_agent, own, "checkpointer")


class _History(HistoryForm):
    def role_of(self, item: Any) -> str | None:
        kind: str = item["type"]
        return "user" if kind == "human" else kind


async def _run(model: Any, options: dict[str, Any], turn: FrameworkTurn) -> tuple[Any, list[Any]]:
    options = {"model": model, **options}
    turn.pauses = (GraphInterrupt,)
    context, config = options.pop("context"), options.pop("config") or {}
    middleware = list(options.pop("middleware", ()))
    is_guarded = any(getattr(each, "apply_to_output", False) for each in middleware)
    middleware.append(_Logged(turn, is_guarded=is_guarded))
    agent: Any = create_agent(**options, middleware=middleware, checkpointer=turns_checkpointer())
    config = {
        **config,
        "configurable": {"thread_id": uuid4().hex, **config.get("configurable", {})},
    }
    invoke = partial(agent.ainvoke, config=config, context=context, durability="exit")
    state = await invoke({"messages": [*messages_from_dict(turn.history), *_input_of(turn.prompt)]})
    while state.get("__interrupt__"):
        state = await invoke(await answers_to(state, turn))
    output = state.get("structured_response")
    return str(state["messages"][-1].text) if output is None else output, _dump(state["messages"])


def _input_of(prompt: str | list[Any]) -> list[Any]:
    """A list is of whole messages, or of one message's blocks."""
    if isinstance(prompt, str):
        return [HumanMessage(prompt)]
    if all(isinstance(p, BaseMessage) or (isinstance(p, dict) and "role" in p) for p in prompt):
        return convert_to_messages(prompt)
    return [
        HumanMessage([{"type": "text", "text": p} if isinstance(p, str) else p for p in prompt])
    ]


def _text_of(logged: Any) -> str:
    return str(messages_from_dict(logged[0][:1])[0].text)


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


def _outcome_of(logged: Any) -> ToolOutcome:
    results = logged if isinstance(logged, list) else [logged]
    said = [m["data"] for each in results for m in each["messages"] if m["type"] == "tool"]
    contents = [each["content"] for each in said]
    failed = any(each.get("status") == "error" for each in said)
    return ToolOutcome(contents[0] if len(contents) == 1 else contents, failed)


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
    def __init__(self, turn: FrameworkTurn, *, is_guarded: bool) -> None:
        self._turn, self._is_guarded = turn, is_guarded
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

        async def call(speech: Speech) -> Any:
            asked = request.override(tools=tools)
            response = await (
                streamed(handler, asked, speech) if speech.is_live else handler(asked)
            )
            if _was_cut_off(response.result[0]):  # LangChain would take it for an empty answer
                raise RuntimeError("the model reached its limit of output before it said anything")
            return [_dump(response.result), as_json(response.structured_response)]

        (messages, structured), _ = await self._turn.call_model(
            call,
            _text_of,
            is_structured=request.response_format is not None,
            is_guarded=self._is_guarded,
        )
        return ModelResponse(messages_from_dict(messages), structured)

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        id, name, arguments = (request.tool_call[key] for key in ("id", "name", "args"))
        if tool := self._offered.get(name):
            if self._is_strict:
                arguments = as_meant(arguments, tool.input_schema)
            text = await self._turn.call_board_tool(id, tool, arguments)
            return ToolMessage(text, tool_call_id=id, name=name)

        async def call() -> Any:
            try:
                return _dump_result(name, await handler(request))
            except GraphInterrupt as interrupt:
                if is_from_delegate(interrupt, name):
                    self._turn.stop(delegates_approval(name))
                    self._turn.raise_if_stopped()
                raise

        def refused(why: str) -> Any:
            return _dump_result(name, ToolMessage(why, tool_call_id=id, name=name, status="error"))

        asked, is_plain = ToolRequest(name, arguments, id), _is_plain_function(request.tool)
        return _load_result(
            await self._turn.call_own_tool(asked, call, refused, _outcome_of, on_a_thread=is_plain)
        )
