"""A turn of an openai-agents agent."""

import json
from copy import copy
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    ModelResponse,
    RunConfig,
    Runner,
    Usage,
    handoff,
)
from agents.exceptions import ModelBehaviorError, ModelRefusalError
from agents.items import TResponseOutputItem
from pydantic import TypeAdapter

from callboard.actors.errors import BadArgument
from callboard.models.mending import as_json, mended_json
from callboard.tools.results import failure
from callboard.tools.toolset import AgentTool

from ._openai_agents_meter import metered
from ._turn import FrameworkTurn, check_options

_OUTPUT = TypeAdapter(list[TResponseOutputItem])
_PLAIN_FUNCTION = "__agents_sync_function_tool__"  # the mark that `function_tool` gives one


def check(agent: object, options: dict[str, Any]) -> None:
    if not isinstance(agent, Agent):
        raise BadArgument(f"agent must be an agents.Agent, not {type(agent).__name__}")
    history = "session", "conversation_id", "previous_response_id", "auto_previous_response_id"
    check_options(Runner.run, options, "input", *history)


async def run(
    agent: Agent[Any], options: dict[str, Any], turn: FrameworkTurn
) -> tuple[Any, list[Any]]:
    given = options.get("run_config") or RunConfig()
    config = RunConfig(**given) if isinstance(given, dict) else given
    provider = _LoggedProvider(config.model_provider, turn)
    config = replace(config, model=_logged_model(turn, config.model), model_provider=provider)
    items: list[Any] = [*turn.history, {"role": "user", "content": turn.prompt}]
    options = options | {"run_config": config}
    try:
        result = await Runner.run(_logged_agent(turn, agent), items, **options)
    except (ModelBehaviorError, ModelRefusalError):
        await turn.discard_response()
        raise
    if result.interruptions:
        raise BadArgument(
            "a turn cannot be resumed after a tool with needs_approval: ask with peer_send instead"
        )
    return result.final_output, as_json(result.to_input_list())


def _logged_agent(turn: FrameworkTurn, agent: Agent[Any]) -> Any:
    async def get_all_tools(context: Any) -> list[Any]:
        own = [_own_tool(turn, each) for each in await agent.get_all_tools(context)]
        return [*own, *(_board_tool(turn, each) for each in await turn.tools())]

    logged: Any = copy(agent)
    logged.model = _logged_model(turn, agent.model)
    logged.handoffs = [_logged_handoff(turn, each) for each in agent.handoffs]
    logged.get_all_tools = get_all_tools
    return logged


def _logged_handoff(turn: FrameworkTurn, target: Any) -> Any:
    original = target if isinstance(target, Handoff) else handoff(target)

    async def invoke(context: Any, arguments: str) -> Any:
        return _logged_agent(turn, await original.on_invoke_handoff(context, arguments))

    logged = copy(original)
    logged.on_invoke_handoff = invoke
    return logged


def _own_tool(turn: FrameworkTurn, tool: Any) -> Any:
    if not isinstance(tool, FunctionTool):
        return tool
    is_plain = getattr(tool.on_invoke_tool, _PLAIN_FUNCTION, False)

    async def invoke(context: Any, arguments: str) -> Any:
        async def call() -> Any:
            return as_json(await tool.on_invoke_tool(context, arguments), fallback=str)

        return await turn.call_own_tool(context.tool_call_id, call, on_a_thread=is_plain)

    logged = copy(tool)
    logged.on_invoke_tool = invoke
    return logged


def _board_tool(turn: FrameworkTurn, tool: AgentTool) -> FunctionTool:
    async def invoke(context: Any, text: str) -> str:
        try:
            arguments = dict(json.loads(text or "{}"))
        except (ValueError, TypeError):
            return json.dumps(failure("bad_arguments", "Give the arguments as a JSON object."))
        return await turn.call_board_tool(context.tool_call_id, tool, arguments)

    schema = dict(tool.input_schema)
    return FunctionTool(tool.name, tool.description, schema, invoke, strict_json_schema=False)


class _LoggedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider, turn: FrameworkTurn) -> None:
        self._provider, self._turn = provider, turn

    def get_model(self, model_name: str | None) -> Any:
        return _logged_model(self._turn, self._provider.get_model(model_name))


def _mend(output: list[Any], *, is_structured: bool) -> None:
    for item in output:
        if item.type == "function_call":
            item.arguments = mended_json(item.arguments)
        elif item.type == "message" and is_structured:
            for part in (each for each in item.content if each.type == "output_text"):
                part.text = mended_json(part.text)


def _logged_model(turn: FrameworkTurn, model: Any) -> Any:
    """A copy and not a wrapper, since the runner takes default settings from the model's class."""
    if not isinstance(model, Model):
        return model  # a name, which comes back through `_LoggedProvider`

    async def get_response(*args: Any, **options: Any) -> ModelResponse:
        async def call() -> Any:
            # Metered here too, as `get_response` may be the object's own and not its class's.
            response = await metered(lambda _: model.get_response(*args, **options))(model)
            return [each.model_dump(mode="json", exclude_unset=True) for each in response.output]

        logged, calls = await turn.call_model(call)
        usage = Usage(
            requests=1,
            input_tokens=sum(each.whole_input for each in calls),
            output_tokens=sum(each.output for each in calls),
            total_tokens=sum(each.tokens for each in calls),
        )
        output = _OUTPUT.validate_python(logged)
        _mend(output, is_structured=options.get("output_schema") is not None)
        return ModelResponse(output, usage, response_id=None)

    logged: Any = copy(model)
    logged.get_response = get_response
    return logged
