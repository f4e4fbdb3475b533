"""One turn of a framework's agent: its prompt, and its calls of models and tools as steps."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from attrs import evolve

from callboard.actors.errors import Halted, RetryLater
from callboard.actors.messages import Message
from callboard.actors.model_call import TOKEN_KINDS, ModelCall
from callboard.api.session import Session, run_as
from callboard.core.operations.agent import query
from callboard.core.operations.approvals import ToolRequest
from callboard.core.operations.live_session import KeptPath, inside_once
from callboard.core.operations.paths import keeping, path_of
from callboard.core.operations.tool_waits import before_repeating
from callboard.models.final_text import HOW_TO_ANSWER, WHO_GETS_IT
from callboard.models.loops import in_task, on_thread, to_its_end
from callboard.models.turn import Turn
from callboard.models.usage import read_usage
from callboard.tools.results import failure
from callboard.tools.schemas import IN_A_TURN
from callboard.tools.toolset import AgentTool

from ._approvals import Approvals, step_of
from ._counted import Counted
from ._memory import Remembered
from ._rate_limits import retry_delay
from ._shown_mail import as_shown
from ._speech import Speech
from ._steps import Steps
from ._tool_notes import ToolOutcome, note_call


def _pins_in(history: list[Any], ids: list[str]) -> set[str]:
    """Those that it was given, but for any that have been trimmed from the history."""
    text = json.dumps(history) if ids else ""
    return {id for id in ids if json.dumps(f'"id":"{id}"')[1:-1] in text}


class FrameworkTurn(Turn):
    """Each call of a model or a tool is a step, so a turn that runs again repeats none."""

    def __init__(
        self, session: Session, message: Message, kept: Remembered, peer_tools: bool, stream: bool
    ) -> None:
        from ._meter import Meter  # genai-prices comes with each adapter's extra
        from ._side_calls import SideCalls

        super().__init__(session, message)
        self._peer_tools = [
            evolve(tool, description=IN_A_TURN[tool.name])
            for tool in session.toolset()
            if peer_tools and tool.name in IN_A_TURN
        ]
        self._one_at_a_time = asyncio.Lock()  # a call may change the view of the next
        self.streams = stream
        self.meter = Meter(self)
        self._steps = Steps(self, self.meter)
        self.side_calls = SideCalls(self, self.meter, self._steps.finished)
        self.approvals = Approvals(self, self._steps, self.meter, "")
        path = kept.path or run_as(
            session, query(self.session, partial(path_of, session=self.session))
        )
        # A turn that an earlier release began may have a guardrail's call among its `model` steps.
        apart = not self._steps.has_result("model")
        logged = self._logged_start()
        self._has_begun = logged is not None
        self._start = logged or {"path": path, "agent": kept.agent, "apart": apart}
        self.keeps_guards_apart = bool(self._start.get("apart"))
        self.path: str = self._start["path"]
        self.agent: str | None = self._start["agent"]
        self.history = kept.history
        self._known_pins = _pins_in(self.history, kept.pins)
        rules = HOW_TO_ANSWER if peer_tools else WHO_GETS_IT
        opening = self.opening_prompt([as_shown(message)], self._known_pins, rules=rules)
        self.prompt: str | list[Any] = run_as(session, opening)
        self._latest_response = ""  # its step, unless a tool has been called since
        self._was_latest_said = False
        self._is_latest_fresh = False  # that response was made in this run
        self.pauses: tuple[type[Exception], ...] = ()  # raised by a tool that is to be called again

    def _logged_start(self) -> dict[str, Any] | None:
        """Other turns may have moved the memory on since. Its steps only fit where it began."""
        if not self._steps.has_result("model"):
            return None
        first = self.operations.step_result(self._steps.next_use("model"))
        start: dict[str, Any] | None = run_as(self._public_session, first).get("start")
        return start

    @contextmanager
    def choosing_path(self) -> Iterator[None]:
        """A move inside it moves only this turn, unless an earlier run has called the model."""
        with keeping(kept := KeptPath(self.session.handle, self.path)):
            yield
        if not self._has_begun:
            self.path = self._start["path"] = kept.path

    def replace_prompt(self, prompt: str | list[Any]) -> None:
        self.prompt, self.pins = prompt, sorted(self._known_pins)

    def remembered(self, history: list[Any]) -> Remembered:
        return Remembered(history, self.path, self.pins, self.agent)

    def say_if_unsaid(self, output: object) -> None:
        """For an answer that was held back for a guard, or that a tool gave."""
        if isinstance(output, str) and not self._was_latest_said:
            self.operations.say(output)

    async def tools(self) -> list[AgentTool]:
        scoped = await on_thread(lambda: self._public_session.scoped_tools(path=self.path))
        return [*self._peer_tools, *scoped]

    async def call_model(
        self,
        call: Callable[[Speech], Awaitable[Any]],
        text_of: Callable[[Any], str],
        *,
        is_structured: bool,
        is_guarded: bool,
    ) -> tuple[Any, list[ModelCall]]:
        """The response as JSON, from `call` or from the log, and the requests that it took.

        `is_guarded` says that the framework may yet reject or change the text.
        """
        is_own = not inside_once.get()  # and not a delegate's, inside a tool
        is_heard = is_own and (self.streams or not is_guarded)
        speech = Speech(
            self.operations, is_heard=is_heard, is_live=self.streams, is_structured=is_structured
        )
        self._latest_response = ""
        while True:
            use = self._steps.next_use("model")
            try:
                response, calls = await self._model_step(use, call, speech, text_of)
            finally:
                self.side_calls.latest = ""
            if f"{use}/unusable#1" not in self._steps.finished:
                break
        if is_own:
            self._latest_response = use
            self._was_latest_said = speech.is_for_readers(text_of(response))
            self.approvals = Approvals(self, self._steps, self.meter, use)
        return response, calls

    async def _model_step(
        self,
        use: str,
        call: Callable[[Speech], Awaitable[Any]],
        speech: Speech,
        text_of: Callable[[Any], str],
    ) -> tuple[Any, list[ModelCall]]:
        step, is_fresh = self.meter.step(), False

        async def made() -> dict[str, Any]:
            nonlocal is_fresh
            is_fresh = True
            try:
                response = await call(speech)
            except Exception as error:
                if (seconds := retry_delay(error)) is not None:
                    raise RetryLater(seconds) from error
                raise
            speech.finish(text_of(response))
            return {"response": response, "calls": step.logged_calls(), "start": self._start}

        logged = await to_its_end(self._steps.run("model", made, step))
        response, calls = _read_step(logged)
        self._is_latest_fresh = is_fresh
        if not is_fresh:
            # A rerun, or a log of format 2, may lack the charge. This board's own step never does,
            # and its key may be forgotten by now.
            if not ("calls" in logged and use in self._steps.finished):
                for key, each in calls.items():
                    await in_task(self.meter.charge(each, key))
            if f"{use}/unusable#1" not in self._steps.finished:
                await in_task(self.meter.stopping(before_repeating(self.session, response)))
        return response, [each.call for each in calls.values()]

    async def discard_response(self) -> None:
        """The framework failed over the latest response, so a retry is to ask the model again."""
        await self.discard(self._latest_response)
        await self.discard_side_response()

    async def discard_side_response(self) -> None:
        """Likewise for a side call's, if the turn has made no other step since."""
        use, self.side_calls.latest = self.side_calls.latest, ""
        await self.discard(use)

    async def discard(self, *uses: str) -> None:
        for use in filter(None, uses):  # the mark is inside the response's step, and goes with it
            await self._steps.mark(f"{use}/unusable")

    def note_rejected(self, request: ToolRequest, why: object) -> None:
        """For a call that reaches no tool, and so is no step."""
        if self._is_latest_fresh:
            note_call(self, request, ToolOutcome(why, failed=True))

    async def call_own_tool(
        self,
        request: ToolRequest,
        call: Callable[[], Awaitable[Any]],
        refused: Callable[[str], Any],
        outcome_of: Callable[[Any], ToolOutcome | None],
        *,
        on_a_thread: bool,
    ) -> Any:
        """Run one of the agent's own tools. `call` gives JSON, and so does `refused`, from words.

        `outcome_of` reads that JSON, and gives `None` if the call is yet to be made.
        Nothing can stop one that is `on_a_thread`, so its step outlasts a turn that is cut short.
        """

        async def announced() -> Any:
            self.session.note_tool(request.tool, request.arguments)
            return await call()

        return await self._call_tool(request, announced, refused, outcome_of, outlasts=on_a_thread)

    async def call_board_tool(self, id: str, tool: AgentTool, arguments: Mapping[str, Any]) -> str:
        def call() -> Any:
            if tool in self._peer_tools:
                return tool(**arguments)
            return self.run_scoped_tool(tool.name, arguments, self.path)

        def outcome_of(result: Any) -> ToolOutcome:
            return ToolOutcome(result, failed=result.get("ok") is False)

        request, refused = ToolRequest(tool.name, arguments, id), partial(failure, "refused")
        async with self._one_at_a_time:
            result = await self._call_tool(
                request, lambda: on_thread(call), refused, outcome_of, outlasts=True
            )
            self.path = result.get("path", self.path)
        self.sends.note_result(arguments, result)
        return json.dumps(result, ensure_ascii=False)

    async def _call_tool(
        self,
        request: ToolRequest,
        call: Callable[[], Awaitable[Any]],
        refused: Callable[[str], Any],
        outcome_of: Callable[[Any], ToolOutcome | None],
        *,
        outlasts: bool,
    ) -> Any:
        self.sends.note_call()
        self._latest_response, self._was_latest_said = "", False
        self.side_calls.latest = ""
        approvals, making = self.approvals, self.meter.step()

        async def noted() -> Any:
            try:
                result = await call()
            except (Halted, RetryLater):
                raise
            except Exception as error:
                if not (making.why_stopped or isinstance(error, self.pauses)):
                    note_call(self, request, ToolOutcome(repr(error), failed=True))
                raise
            if not making.why_stopped and (outcome := outcome_of(result)):
                note_call(self, request, outcome)
            return result

        async def step() -> Any:
            try:
                return await self._steps.run(step_of(request.id), noted, making)
            except (Halted, RetryLater):
                raise
            except Exception:
                await approvals.note_failure(request.id)
                raise

        async with self._steps.beside_other_tools():
            if refusal := await approvals.refusal_of(request):
                return refused(refusal)
            outlasts |= approvals.was_given(request.id)  # or one yes could start it twice
            return await (to_its_end(step()) if outlasts else step())


def _read_step(logged: Mapping[str, Any]) -> tuple[Any, dict[str, Counted]]:
    """A model's response, and its calls by the keys of their charges."""
    if "calls" in logged:
        return logged["response"], {e["key"]: Counted.from_json(e) for e in logged["calls"]}
    old = logged["call"]  # formats 1 and 2 kept one call, whose input included the cached tokens
    usage = {f"{kind}_tokens": old.get(kind) for kind in TOKEN_KINDS}
    return old["response"], {logged["key"]: Counted(read_usage(usage, model=old["model"]))}
