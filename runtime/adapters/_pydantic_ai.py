"""A turn of a pydantic-ai agent."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import takewhile
from typing import Any, cast

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    PendingModelResponse,
    RunContext,
    Tool,
    ToolDenied,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import (
    ModelAPIError,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
    UnexpectedModelBehavior,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import CompletedStreamedResponse, Model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import DynamicToolset, FunctionToolset

from callboard.actors.errors import BadArgument, Halted, RetryLater
from callboard.core.operations.approvals import ToolRequest
from callboard.models.loops import in_task
from callboard.models.mending import as_json, mended_json
from callboard.tools.toolset import AgentTool

from ._handler import Framework, check_names
from ._history import HistoryForm, Items
from ._hooked_step import HookedStep
from ._speech import Speech
from ._tool_notes import ToolOutcome
from ._turn import FrameworkTurn

_RESULTS = ("tool-return", "retry-prompt")


def framework_of(agent: object) -> Framework:
    if not isinstance(agent, AbstractAgent):
        raise BadArgument(f"agent must be a pydantic_ai.Agent, not {type(agent).__name__}")
    return Framework(partial(_run, agent), _check_options, _History("pydantic-ai"))


def _check_options(options: Mapping[str, Any]) -> None:
    check_names(Agent.run, options, "user_prompt", "message_history", "conversation")


class _History(HistoryForm):
    """Its system prompt is the first parts of the first request."""

    def starts_turn(self, item: Any) -> bool:
        kinds = {part["part_kind"] for part in item["parts"]}
        return "user-prompt" in kinds and kinds.isdisjoint(_RESULTS)

    def turns_in(self, items: Items, known: list[Items]) -> list[Items]:
        """A tool's result that ends one run is merged into the next run's first request."""
        apart = items[:1]
        for before, item, after in zip(items, items[1:], [*items[2:], None], strict=False):
            results = list(takewhile(lambda part: part["part_kind"] in _RESULTS, item["parts"]))
            rest = item["parts"][len(results) :]
            if results and rest and after and before.get("run_id") != after.get("run_id"):
                apart += [{"kind": "request", "parts": results}, item | {"parts": rest}]
            else:
                apart.append(item)
        return super().turns_in(apart, known)

    def split_system_prompt(self, history: Items) -> tuple[Items, Items]:
        parts = history[0]["parts"] if history else []
        found = list(takewhile(lambda part: part["part_kind"] == "system-prompt", parts))
        return found, [first | {"parts": parts[len(found) :]} for first in history[:1]] + history[
            1:
        ]

    def with_system_prompt(self, system_prompt: Items, rest: Items) -> Items:
        return [rest[0] | {"parts": [*system_prompt, *rest[0]["parts"]]}, *rest[1:]]


async def _run(
    agent: AbstractAgent[Any, Any], options: dict[str, Any], turn: FrameworkTurn
) -> tuple[Any, list[Any]]:
    async def tools(_: RunContext[Any]) -> FunctionToolset[Any]:
        at_hand = [_tool(turn, each) for each in await turn.tools()]
        return FunctionToolset(at_hand, metadata={"callboard": True})

    logged = _Logged(turn, is_guarded=bool(getattr(agent, "_output_validators", None)))
    own = [logged, _Streamed(logged)] if turn.streams else [logged]
    options = options | {
        "message_history": Messages.validate_python(turn.history),
        "toolsets": [*(options.get("toolsets") or ()), DynamicToolset(tools)],
        "capabilities": [*(options.get("capabilities") or ()), *own],
    }
    try:
        result = await agent.run(turn.prompt, **options)
    except UnexpectedModelBehavior:
        await turn.discard_response()
        raise
    if isinstance(result.output, DeferredToolRequests | PendingModelResponse):
        raise BadArgument(
            f"the agent ended with {type(result.output).__name__}, which is no answer, and which "
            "nothing here would take up: leave that out of its output_type"
        )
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


def _text_of(logged: Any) -> str:
    return "".join(part["content"] for part in logged[0]["parts"] if part["part_kind"] == "text")


def _request_of(call: ToolCallPart) -> ToolRequest:
    return ToolRequest(call.tool_name, call.args_as_dict(), call.tool_call_id)


def _as_written(call: ToolCallPart) -> ToolRequest:
    """Its arguments may be no JSON."""
    try:
        arguments = json.loads(call.args) if isinstance(call.args, str) else call.args
    except ValueError:
        arguments = call.args
    return ToolRequest(call.tool_name, arguments, call.tool_call_id)


def _outcome_of(logged: Any) -> ToolOutcome | None:
    if "approval" in logged:
        return None
    if "messages" not in logged:
        return ToolOutcome(logged.get("retry", logged.get("failed")), failed=True)
    value, more = (part["content"] for part in logged["messages"][0]["parts"])
    return ToolOutcome([value, more] if more else value, failed=False)


def _requesting(model: Model, **methods: Any) -> Model:
    wrapper = WrapperModel(model)
    vars(wrapper).update(methods)  # on a class each would be metered, as a request of its own
    return wrapper


class _Streamed(AbstractCapability[Any]):
    """Has each request made as a stream, which is read to its end inside the model's step."""

    def __init__(self, logged: "_Logged") -> None:
        self._logged = logged

    def get_wrapper_model(self, model: Model) -> Model:
        async def request(*args: Any, **options: Any) -> ModelResponse:
            if (speech := self._logged.speech) is None:
                return await model.request(*args, **options)
            speech.start_again()
            async with model.request_stream(*args, **options) as stream:
                async for event in stream:
                    match event:
                        case (
                            PartStartEvent(part=TextPart(content=text))
                            | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                        ):
                            speech.add(text)
            return stream.get()

        return _requesting(model, request=request)


class _Logged(AbstractCapability[Any]):
    def __init__(self, turn: FrameworkTurn, *, is_guarded: bool) -> None:
        self._turn, self._is_guarded = turn, is_guarded
        self.speech: Speech | None = None  # of the latest request
        self._hooked = HookedStep()  # likewise
        self._is_replayed = False

    def get_wrapper_model(self, model: Model) -> Model | None:
        """The framework calls this once the hooks before a request have run."""
        hooked, calls = self._hooked, self._turn.side_calls
        hooked.is_requesting, hooked.unlogged_response, hooked.latest = True, None, ""
        self._is_replayed = calls.has_own_response(hooked)
        if not self._is_replayed:
            return None

        async def request(*_: Any, **__: Any) -> Any:
            return Messages.validate_python(await in_task(calls.own_response(hooked)))[0]

        @asynccontextmanager
        async def request_stream(
            messages: Any, model_settings: Any, model_request_parameters: Any, *_: Any, **__: Any
        ) -> AsyncIterator[Any]:
            parameters = model.prepare_request(None, model_request_parameters)[1]
            yield CompletedStreamedResponse(
                await request(), model_request_parameters=parameters, replay_events=True
            )

        return _requesting(model, request=request, request_stream=request_stream)

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        """The first of the hooks after a request."""
        self._hooked.is_requesting = False
        if response.state == "complete" and not self._is_replayed:
            _keep_nan(response)
            self._hooked.unlogged_response = Messages.dump_python([response], mode="json")
        return response

    async def handle_deferred_tool_calls(
        self, ctx: Any, *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        if requests.calls:
            raise BadArgument(
                f"the call of {requests.calls[0].tool_name} was deferred, and nothing here would "
                "give its result: let the tool do the work, or ask for it with session.ask"
            )
        asked = [_request_of(call) for call in requests.approvals]
        answers = zip(asked, await self._turn.approvals.ask(asked), strict=True)
        return requests.build_results(
            approvals={each.id: ToolDenied(why) if why else True for each, why in answers}
        )

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        self._hooked = hooked = HookedStep()
        self._turn.side_calls.own_run = ctx.run_id

        async def call(speech: Speech) -> Any:
            self.speech = speech
            with hooked.entered():
                response: ModelResponse = await handler(request_context)
            if response.state in ("incomplete", "interrupted"):  # so it is no step to keep
                raise RuntimeError("the model's stream was broken off before its end")
            _keep_nan(response)
            return Messages.dump_python([response], mode="json")

        parameters = request_context.model_request_parameters
        is_structured = bool(parameters.output_object or parameters.output_tools)
        try:
            logged, _ = await self._turn.call_model(
                call, _text_of, is_structured=is_structured, is_guarded=self._is_guarded
            )
        except (Halted, RetryLater, ModelAPIError):
            raise
        except Exception as error:  # a hook has failed over what it was given
            is_unparsed = isinstance(error, UnexpectedModelBehavior | ValueError)
            await self._turn.discard(*hooked.responses, hooked.latest if is_unparsed else "")
            raise
        response = cast(ModelResponse, Messages.validate_python(logged)[0])
        mode = request_context.model_request_parameters.output_mode
        for part in response.parts:
            if isinstance(part, ToolCallPart) and isinstance(part.args, str):
                part.args = mended_json(part.args)
            elif isinstance(part, TextPart) and mode in ("native", "prompted"):
                part.content = mended_json(part.content)
        known = {*parameters.tool_defs, *(getattr(ctx.tool_manager, "tools", None) or ())}
        for each in response.tool_calls:
            if each.tool_name not in known:
                self._turn.note_rejected(_as_written(each), f"Unknown tool: {each.tool_name}")
        return response

    async def on_tool_validate_error(self, ctx: Any, *, call: Any, error: Any, **_: Any) -> Any:
        self._turn.note_rejected(_as_written(call), str(error))
        raise error

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if (tool_def.metadata or {}).get("callboard"):
            return await handler(args)

        async def execute() -> Any:
            try:
                value = await handler(args)
            except ApprovalRequired as required:  # so that what it did first is not done again
                return {"approval": as_json(required.metadata, fallback=str)}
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

        logged = await self._turn.call_own_tool(
            _request_of(call),
            execute,
            lambda why: {"failed": why},
            _outcome_of,
            on_a_thread=_is_plain_function(ctx, call.tool_name),
        )
        if "approval" in logged:
            raise ApprovalRequired(logged["approval"])
        if "retry" in logged:
            raise ModelRetry(logged["retry"])
        if "failed" in logged:
            raise ToolFailed(logged["failed"])
        parts: Any = Messages.validate_python(logged["messages"])[0].parts
        return ToolReturn(
            parts[0].content, content=parts[1].content or None, metadata=parts[0].metadata
        )
