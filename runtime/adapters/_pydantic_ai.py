"""A turn of a pydantic-ai agent."""

import json
from typing import Any

from pydantic_ai import Agent, ModelRetry, RunContext, Tool
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import (
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
    UnexpectedModelBehavior,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.toolsets import DynamicToolset, FunctionToolset

from callboard.actors.errors import BadArgument
from callboard.models.mending import mended_json
from callboard.tools.toolset import AgentTool

from ._turn import FrameworkTurn, check_options


def check(agent: object, options: dict[str, Any]) -> None:
    if not isinstance(agent, AbstractAgent):
        raise BadArgument(f"agent must be a pydantic_ai.Agent, not {type(agent).__name__}")
    check_options(Agent.run, options, "user_prompt", "message_history")


async def run(
    agent: Agent[Any, Any], options: dict[str, Any], turn: FrameworkTurn
) -> tuple[Any, list[Any]]:
    async def tools(_: RunContext[Any]) -> FunctionToolset[Any]:
        at_hand = [_tool(turn, each) for each in await turn.tools()]
        return FunctionToolset(at_hand, metadata={"callboard": True})

    options = options | {
        "message_history": Messages.validate_python(turn.history),
        "toolsets": [*(options.get("toolsets") or ()), DynamicToolset(tools)],
        "capabilities": [*(options.get("capabilities") or ()), _Logged(turn)],
    }
    try:
        result = await agent.run(turn.prompt, **options)
    except UnexpectedModelBehavior:
        await turn.discard_response()
        raise
    return result.output, Messages.dump_python(result.all_messages(), mode="json")


def _tool(turn: FrameworkTurn, tool: AgentTool) -> Tool[Any]:
    async def call(context: RunContext[Any], /, **arguments: Any) -> str:
        return await turn.call_board_tool(context.tool_call_id or "", tool, arguments)

    schema = dict(tool.input_schema)
    return Tool.from_schema(
        call, tool.name, tool.description, schema, takes_ctx=True, sequential=True
    )


def _keep_nan(response: ModelResponse) -> None:
    """Arguments with NaN are logged as text. It would be null otherwise, which is no number."""
    for call in response.tool_calls:
        try:
            json.dumps(call.args, allow_nan=False, default=str)
        except ValueError:
            call.args = json.dumps(call.args, default=str)


def _is_plain_function(context: Any, name: str) -> bool:
    tool: Any = ((context.tool_manager and context.tool_manager.tools) or {}).get(name)
    while hasattr(tool, "source_tool"):  # each combining of toolsets wraps it
        tool = tool.source_tool
    return not getattr(tool, "is_async", True)


class _Logged(AbstractCapability[Any]):
    def __init__(self, turn: FrameworkTurn) -> None:
        self._turn = turn

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        async def call() -> Any:
            response: ModelResponse = await handler(request_context)
            if response.state in ("incomplete", "interrupted"):  # so it is no step to keep
                raise RuntimeError("the model's stream was broken off before its end")
            _keep_nan(response)
            return Messages.dump_python([response], mode="json")

        logged, _ = await self._turn.call_model(call)
        (response,) = Messages.validate_python(logged)
        mode = request_context.model_request_parameters.output_mode
        for part in response.parts:
            if isinstance(part, ToolCallPart) and isinstance(part.args, str):
                part.args = mended_json(part.args)
            elif isinstance(part, TextPart) and mode in ("native", "prompted"):
                part.content = mended_json(part.content)
        return response

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if (tool_def.metadata or {}).get("callboard"):
            return await handler(args)

        async def execute() -> Any:
            try:
                value = await handler(args)
            except (ModelRetry, ToolFailed, ToolRetryError, ToolFailedError) as error:
                # The model reads these as the tool's answer, so they are logged like one.
                told = error if isinstance(error, ModelRetry | ToolFailed) else error.__cause__
                if not isinstance(told, ModelRetry | ToolFailed):
                    raise
                return {"retry" if isinstance(told, ModelRetry) else "failed": told.message}
            rich = value if isinstance(value, ToolReturn) else ToolReturn(value)
            # As a message, which is the form in which images and files survive JSON.
            returned = ToolReturnPart(call.tool_name, rich.return_value, metadata=rich.metadata)
            request = ModelRequest([returned, UserPromptPart(rich.content or "")])
            return {"messages": Messages.dump_python([request], mode="json")}

        is_plain = _is_plain_function(ctx, call.tool_name)
        logged = await self._turn.call_own_tool(call.tool_call_id, execute, on_a_thread=is_plain)
        if "retry" in logged:
            raise ModelRetry(logged["retry"])
        if "failed" in logged:
            raise ToolFailed(logged["failed"])
        parts: Any = Messages.validate_python(logged["messages"])[0].parts
        return ToolReturn(
            parts[0].content, content=parts[1].content or None, metadata=parts[0].metadata
        )
