"""A turn of an openai-agents agent."""

import json
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunConfig, Runner, RunResult, RunState, handoff
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.exceptions import ModelBehaviorError, ModelRefusalError

from callboard.actors.errors import BadArgument
from callboard.core.operations.approvals import ToolRequest
from callboard.models.mending import as_json
from callboard.tools.results import failure
from callboard.tools.toolset import AgentTool

from ._approvals import delegates_approval
from ._handler import Framework, check_names
from ._history import HistoryForm
from ._openai_agents_models import LoggedModels, kept_apart
from ._tool_notes import ToolOutcome
from ._turn import FrameworkTurn

_PLAIN_FUNCTION = "__agents_sync_function_tool__"  # the mark that `function_tool` gives one


def framework_of(agent: object) -> Framework:
    if not isinstance(agent, Agent):
        raise BadArgument(f"agent must be an agents.Agent, not {type(agent).__name__}")
    return Framework(partial(_run, agent), _check_options, HistoryForm("openai-agents"))


def _check_options(options: Mapping[str, Any]) -> None:
    history = "session", "conversation_id", "previous_response_id", "auto_previous_response_id"
    check_names(Runner.run, options, "input", *history)


async def _run(
    first: Agent[Any], options: dict[str, Any], turn: FrameworkTurn
) -> tuple[Any, list[Any]]:
    given = options.get("run_config") or RunConfig()
    config = RunConfig(**given) if isinstance(given, dict) else given
    agents = _reached_from(first)
    is_guarded = any(each.output_guardrails for each in (config, *agents.values()))
    models = LoggedModels(config.model_provider, turn, is_guarded=is_guarded)
    config = replace(
        config,
        model=models.logged(config.model),
        model_provider=models,
        input_guardrails=kept_apart(config.input_guardrails),
        output_guardrails=kept_apart(config.output_guardrails),
    )
    agent = _logged_agent(turn, models, agents.get(turn.agent or first.name, first))
    # Only the agent that starts a run has its input checked, and every message is to be.
    others = [each for each in agent.input_guardrails if each not in first.input_guardrails]
    agent.input_guardrails = kept_apart([*first.input_guardrails, *others])
    options = options | {"run_config": config}
    try:
        result = await Runner.run(agent, [*turn.history, *_input_of(turn.prompt)], **options)
        while result.interruptions:
            options.pop("context", None)  # the state has it, along with the answers
            result = await Runner.run(agent, await _answered(turn, result), **options)
    except (ModelBehaviorError, ModelRefusalError):
        await turn.discard_response()
        raise
    if not turn.message.conversation:
        return result.final_output, as_json(result.to_input_list())
    turn.agent = None if result.last_agent.name == first.name else result.last_agent.name
    # As a handoff's filter left it, since the agent that it was filtered for goes on.
    return result.final_output, as_json(result.to_input_list(mode="normalized"))


def _input_of(prompt: str | list[Any]) -> list[Any]:
    """A list is of whole messages, or of one message's parts."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if all(isinstance(each, Mapping) and "role" in each for each in prompt):
        return prompt
    parts = [{"type": "input_text", "text": p} if isinstance(p, str) else p for p in prompt]
    return [{"role": "user", "content": parts}]


def _reached_from(first: Agent[Any]) -> dict[str, Agent[Any]]:
    """By name, the agents that a conversation may be handed to. Of two, the nearer has the name."""
    found, queue = {first.name: first}, [first]
    for agent in queue:
        for each in agent.handoffs:
            target: Any = each
            if isinstance(each, Handoff):
                reference = getattr(each, "_agent_ref", None)  # which `handoff()` leaves
                target = reference() if reference and each.is_enabled else None
            if target and target.name not in found:
                found[target.name] = target
                queue.append(target)
    return found


async def _answered(turn: FrameworkTurn, result: RunResult) -> RunState[Any]:
    state, requests = result.to_state(), []
    for item in result.interruptions:
        raw = as_json(item.raw_item)
        if raw.get("type") not in ("function_call", "mcp_approval_request"):
            raise BadArgument(
                f"{item.name} needs approval, but its calls are not logged, so one yes could run "
                "it twice: make it a function tool"
            )
        requests.append(_request_of(raw["name"], raw["arguments"], raw.get("call_id") or raw["id"]))
    for item, refusal in zip(result.interruptions, await turn.approvals.ask(requests), strict=True):
        if refusal:
            state.reject(item, rejection_message=refusal)
        else:
            state.approve(item)
    return state


def _request_of(name: str, arguments: str, id: str) -> ToolRequest:
    try:
        return ToolRequest(name, json.loads(arguments or "{}"), id)
    except ValueError:
        return ToolRequest(name, arguments, id)


def _logged_agent(turn: FrameworkTurn, models: LoggedModels, agent: Agent[Any]) -> Any:
    async def get_all_tools(context: Any) -> list[Any]:
        own = [_own_tool(turn, each) for each in await agent.get_all_tools(context)]
        return [*own, *(_board_tool(turn, each) for each in await turn.tools())]

    logged: Any = copy(agent)
    logged.model = models.logged(agent.model)
    logged.handoffs = [_logged_handoff(turn, models, each) for each in agent.handoffs]
    logged.output_guardrails = kept_apart(agent.output_guardrails)
    logged.get_all_tools = get_all_tools
    return logged


def _logged_handoff(turn: FrameworkTurn, models: LoggedModels, target: Any) -> Any:
    original = target if isinstance(target, Handoff) else handoff(target)

    async def invoke(context: Any, arguments: str) -> Any:
        return _logged_agent(turn, models, await original.on_invoke_handoff(context, arguments))

    logged = copy(original)
    logged.on_invoke_handoff = invoke
    return logged


def _own_tool(turn: FrameworkTurn, tool: Any) -> Any:
    if not isinstance(tool, FunctionTool):
        return tool
    is_plain = getattr(tool.on_invoke_tool, _PLAIN_FUNCTION, False)
    is_mcp = getattr(getattr(tool, "_tool_origin", None), "type", None) == "mcp"

    async def invoke(context: Any, arguments: str) -> Any:
        errors: list[Exception] = []

        def outcome_of(result: Any) -> ToolOutcome:
            # An MCP server's own mark of failure is not passed on.
            return ToolOutcome(result, failed=bool(errors) or (None if is_mcp else False))

        async def call() -> Any:
            result = await _telling_errors(tool.on_invoke_tool, errors)(context, arguments)
            if result is None and _has_waiting_delegate(context):
                turn.stop(delegates_approval(tool.name))
                turn.raise_if_stopped()
            return as_json(result, fallback=str)

        request = _request_of(tool.name, arguments, context.tool_call_id)
        return await turn.call_own_tool(request, call, str, outcome_of, on_a_thread=is_plain)

    logged = copy(tool)
    logged.on_invoke_tool = invoke
    return logged


def _telling_errors(invoker: Any, errors: list[Exception]) -> Any:
    """The framework turns a tool's exception into text, which looks like any result."""
    if (handle := getattr(invoker, "_on_handled_error", None)) is None:
        return invoker

    def on_error(tool: FunctionTool, error: Exception, *rest: Any) -> None:
        errors.append(error)
        handle(tool, error, *rest)

    telling = copy(invoker)
    telling._on_handled_error = on_error
    return telling


def _has_waiting_delegate(context: Any) -> bool:
    scope = get_agent_tool_state_scope(context)
    run = context.tool_call and peek_agent_tool_run_result(context.tool_call, scope_id=scope)
    return bool(getattr(run, "interruptions", None))


def _board_tool(turn: FrameworkTurn, tool: AgentTool) -> FunctionTool:
    async def invoke(context: Any, text: str) -> str:
        try:
            arguments = dict(json.loads(text or "{}"))
        except (ValueError, TypeError):
            refusal = failure("bad_arguments", "Give the arguments as a JSON object.")
            turn.note_rejected(_request_of(tool.name, text, context.tool_call_id), refusal)
            return json.dumps(refusal)
        return await turn.call_board_tool(context.tool_call_id, tool, arguments)

    schema = dict(tool.input_schema)
    return FunctionTool(tool.name, tool.description, schema, invoke, strict_json_schema=False)
