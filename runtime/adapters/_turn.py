"""One turn of a framework's agent: its steps are logged, and its history is kept."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from attrs import evolve

from callboard.actors.errors import BadArgument, RetryLater
from callboard.actors.messages import Message
from callboard.actors.model_call import TOKEN_KINDS, ModelCall
from callboard.actors.outcomes import FinalText
from callboard.actors.view import BoardView
from callboard.api.session import Session, operations_of, run_as
from callboard.core.base.validation import json_text
from callboard.core.operations.agent import query
from callboard.core.operations.interruption import until_interrupted
from callboard.core.operations.tool_waits import before_repeating
from callboard.models.final_text import HOW_TO_ANSWER, WHO_GETS_IT
from callboard.models.loops import cancelled_by, in_task, on_frameworks_loop, on_thread, to_its_end
from callboard.models.turn import Turn
from callboard.models.usage import read_usage
from callboard.tools.schemas import IN_A_TURN
from callboard.tools.toolset import AgentTool

from ._counted import Counted
from ._frameworks import metering_frameworks
from ._memory import Memory, keep, memory_key
from ._rate_limits import retry_delay

if TYPE_CHECKING:
    from ._meter import Step

Handler = Callable[[Session, Message], object]
Run = Callable[["FrameworkTurn"], Coroutine[Any, Any, tuple[Any, list[Any]]]]


def check_options(function: Callable[..., Any], options: Mapping[str, Any], *taken: str) -> None:
    """Refuse now what would fail every message. `taken` are those that the adapter replaces."""
    for name in options:
        if name in taken:
            raise BadArgument(
                f"the handler gives the agent its mail and its history: leave out {name}, "
                "and choose what it remembers with memory="
            )
        if name not in inspect.signature(function).parameters:
            raise BadArgument(f"{name} is not an option of the handler or {function.__qualname__}")


def make_handler(run: Run, memory: Memory, peer_tools: bool) -> Handler:
    """`run` gives the agent's output and its whole history as JSON."""
    if memory not in ("job", "session", None):
        raise BadArgument(f'memory must be "job", "session" or None, not {memory!r}')

    def handle(session: Session, message: Message) -> FinalText | None:
        key = memory_key(memory, message)
        turn = FrameworkTurn(
            session, message, session.state.get(key, {}) if key else {}, peer_tools
        )
        try:
            with turn.meter.entered(), metering_frameworks():
                result = on_frameworks_loop(
                    cancelled_by(until_interrupted(operations_of(session)), run(turn))
                )
        except Exception as error:  # it may come from the model of a delegate or a guardrail
            if turn.meter.was_rate_limited and (seconds := retry_delay(error)) is not None:
                raise RetryLater(seconds) from error
            raise
        finally:
            if turn.why_stopped:  # a framework may have caught it, or wrapped it in its own error
                raise turn.why_stopped from None
        if result is None:
            return None
        output, history = result
        if key:
            history = json.loads(json_text("the agent's history", history, nan_as_null=True))
            keep(session, key, {"history": history, "path": turn.path, "pins": turn.pins})
        text = output if isinstance(output, str) else _as_text(output)
        return turn.final_text(text)

    return handle


def _as_text(output: object) -> str:
    from callboard.models.mending import as_json  # pydantic comes with each adapter's extra

    return json_text("the agent's output", as_json(output), nan_as_null=True)


def _path_of(alias: str, view: BoardView) -> str:
    state = view.session(alias)
    return (state and state.path) or view.catalog.start


def _pins_in(history: list[Any], ids: list[str]) -> set[str]:
    """Those that it was given, but for any that its agent has trimmed from the history."""
    text = json.dumps(history) if ids else ""
    return {id for id in ids if json.dumps(f'"id":"{id}"')[1:-1] in text}


class FrameworkTurn(Turn):
    """Each call of a model or a tool is a step, so a turn that runs again repeats none."""

    def __init__(
        self, session: Session, message: Message, kept: Mapping[str, Any], peer_tools: bool
    ) -> None:
        from ._meter import Meter  # genai-prices comes with each adapter's extra

        super().__init__(session, message)
        self._peer_tools = [
            evolve(tool, description=IN_A_TURN[tool.name])
            for tool in session.toolset()
            if peer_tools and tool.name in IN_A_TURN
        ]
        self._one_at_a_time = asyncio.Lock()  # a call may change the view of the next
        start = run_as(session, query(self.session, partial(_path_of, session.alias)))
        self.path: str = kept.get("path", start)
        self.history: list[Any] = list(kept.get("history", []))
        known_pins = _pins_in(self.history, kept.get("pins", []))
        rules = HOW_TO_ANSWER if peer_tools else WHO_GETS_IT
        self.prompt = run_as(session, self.opening_prompt([message], known_pins, rules=rules))
        self.meter = Meter(self)
        finished = query(self.session, lambda view: view.finished_steps(session.alias, message.id))
        self._finished = run_as(session, finished).marks
        self._model_steps = 0
        self._was_model_last = False  # no tool has been called since its latest response

    async def tools(self) -> list[AgentTool]:
        scoped = await on_thread(lambda: self._public_session.scoped_tools(path=self.path))
        return [*self._peer_tools, *scoped]

    async def call_model(self, call: Callable[[], Awaitable[Any]]) -> tuple[Any, list[ModelCall]]:
        """The response as JSON, from `call` or from the log, and the requests that it took."""
        step, is_fresh = self.meter.step(), False
        self._model_steps += 1
        self._was_model_last = False

        async def made() -> dict[str, Any]:
            nonlocal is_fresh
            is_fresh = True
            try:
                response = await call()
            except Exception as error:
                if (seconds := retry_delay(error)) is not None:
                    raise RetryLater(seconds) from error
                raise
            calls = [{"key": key, **each.as_json()} for key, each in step.calls.items()]
            return {"response": response, "calls": calls}

        logged = await to_its_end(self._once("model", made, step))
        response, calls = _read_step(logged)
        if not is_fresh:
            # A rerun, or a log of format 2, may lack the charge. This board's own step never does,
            # and its key may be forgotten by now.
            if not ("calls" in logged and f"model#{self._model_steps}" in self._finished):
                for key, each in calls.items():
                    await in_task(self.meter.charge(each, key))
            if f"{self._unusable()}#1" in self._finished:
                return await self.call_model(call)
            waiting = before_repeating(self.session, response)
            await in_task(self.meter.stopping(waiting))
        self._was_model_last = True
        return response, [each.call for each in calls.values()]

    async def discard_response(self) -> None:
        """The framework failed over the latest response, so a retry is to ask the model again."""
        if self._was_model_last:
            await self._once(self._unusable(), lambda: asyncio.sleep(0), self.meter.step())

    def _unusable(self) -> str:
        """The name of the step that marks it so. It is inside the response's, and goes with it."""
        return f"model#{self._model_steps}/unusable"

    async def call_own_tool(
        self, id: str, call: Callable[[], Awaitable[Any]], *, on_a_thread: bool
    ) -> Any:
        """Run one of the agent's own tools. `call` gives JSON.

        Nothing can stop one that is `on_a_thread`, so its step outlasts a turn that is cut short.
        """
        self.sends.note_call()
        self._was_model_last = False
        step = self._once(f"tool {id[-64:]}", call, self.meter.step())
        return await (to_its_end(step) if on_a_thread else step)

    async def call_board_tool(self, id: str, tool: AgentTool, arguments: Mapping[str, Any]) -> str:
        def call() -> Any:
            if tool in self._peer_tools:
                return tool(**arguments)
            return self.run_scoped_tool(tool.name, arguments, self.path)

        async with self._one_at_a_time:
            result = await self.call_own_tool(id, lambda: on_thread(call), on_a_thread=True)
            self.path = result.get("path", self.path)
        self.sends.note_result(arguments, result)
        return json.dumps(result, ensure_ascii=False)

    async def _once(self, name: str, call: Callable[[], Awaitable[Any]], step: "Step") -> Any:
        async def whole() -> Any:
            with step.entered():
                result = await call()
            # A framework may turn a delegate's stop into text, which is no result to log.
            if step.was_stopped and self.why_stopped:
                raise self.why_stopped
            return result

        once = self.session.once_in_order(name, lambda: whole())
        return await in_task(self.meter.stopping(once))


def _read_step(logged: Mapping[str, Any]) -> tuple[Any, dict[str, Counted]]:
    """A model's response, and its calls by the keys of their charges."""
    if "calls" in logged:
        return logged["response"], {e["key"]: Counted.from_json(e) for e in logged["calls"]}
    old = logged["call"]  # formats 1 and 2 kept one call, whose input included the cached tokens
    usage = {f"{kind}_tokens": old.get(kind) for kind in TOKEN_KINDS}
    return old["response"], {logged["key"]: Counted(read_usage(usage, model=old["model"]))}
