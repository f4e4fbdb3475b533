"""One turn of a framework's agent: everything that the adapters share."""

import asyncio
import inspect
import json
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import uuid4

from attrs import asdict, evolve, frozen

from callboard.actors.errors import BadArgument, Halted, RetryLater
from callboard.actors.messages import Message
from callboard.actors.outcomes import FinalText
from callboard.actors.view import BoardView
from callboard.api.session import Session
from callboard.core.base.logger import logger
from callboard.core.base.validation import json_text
from callboard.core.engine.effects import Operation
from callboard.core.operations.agent import query
from callboard.core.operations.interruption import until_interrupted
from callboard.core.operations.tool_waits import before_repeating
from callboard.core.operations.turn import TurnOperations
from callboard.tools.peer_inbox import PEERS_WORDS
from callboard.tools.schemas import IN_A_TURN
from callboard.tools.toolset import AgentTool

from ._final_text import HOW_TO_ANSWER, WHO_GETS_IT, Sends, shown_mail
from ._loop import cancelled_by, in_task, on_loop, on_thread, to_its_end
from ._memory import Memory, keep, memory_key
from ._rate_limits import retry_delay

Handler = Callable[[Session, Message], object]
Run = Callable[["Turn"], Coroutine[Any, Any, tuple[Any, list[Any]]]]


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. This adapter needs: pip install 'callboard[{extra}]'", name=error.name
        ) from error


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


@frozen(kw_only=True)
class ModelCall:
    """A model's response as JSON, and what it used. `input` includes the cached tokens."""

    response: Any
    model: str
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


def make_handler(run: Run, memory: Memory, peer_tools: bool) -> Handler:
    """`run` gives the agent's output and its whole history as JSON."""
    if memory not in ("job", "session", None):
        raise BadArgument(f'memory must be "job", "session" or None, not {memory!r}')

    def handle(session: Session, message: Message) -> FinalText | None:
        key = memory_key(memory, message)
        turn = Turn(session, message, session.state.get(key, {}) if key else {}, peer_tools)
        try:
            result = on_loop(cancelled_by(until_interrupted(session._operations), run(turn)))
        finally:
            if turn.stopped:  # a framework may have caught it, or wrapped it in its own error
                raise turn.stopped from None
        if result is None:
            return None
        output, history = result
        if key:
            history = json.loads(json_text("the agent's history", history, nan_as_null=True))
            keep(session, key, {"history": history, "path": turn.path})
        text = output if isinstance(output, str) else _as_text(output)
        return FinalText(text, turn.sends.wrote_to)

    return handle


def _as_text(output: object) -> str:
    from ._mending import as_json  # pydantic comes with each adapter's extra

    return json_text("the agent's output", as_json(output), nan_as_null=True)


def _path_of(alias: str, view: BoardView) -> str:
    state = view.session(alias)
    return (state and state.path) or view.catalog.start


class Turn:
    def __init__(
        self, session: Session, message: Message, kept: Mapping[str, Any], peer_tools: bool
    ) -> None:
        self._session = session
        operations = TurnOperations(session._operations)
        operations.give_way_to_earlier_turn()
        reaches = operations.final_text_reaches([message])
        self._peer_tools = [
            evolve(tool, description=IN_A_TURN[tool.name])
            for tool in session.toolset()
            if peer_tools and tool.name in IN_A_TURN
        ]
        self._one_at_a_time = asyncio.Lock()  # a call may change the view of the next
        start = session._drive(query(session._operations, partial(_path_of, session.alias)))
        self.path: str = kept.get("path", start)
        self.history: list[Any] = list(kept.get("history", []))
        note = f"{PEERS_WORDS} {HOW_TO_ANSWER if peer_tools else WHO_GETS_IT}"
        mail = shown_mail([message], reaches)
        self.prompt = json.dumps({"note": note, "messages": mail}, ensure_ascii=False)
        self.sends = Sends()
        self.stopped: Exception | None = None

    async def tools(self) -> list[AgentTool]:
        scoped = await on_thread(lambda: self._session.scoped_tools(path=self.path))
        return [*self._peer_tools, *scoped]

    async def call_model(self, call: Callable[[], Awaitable[ModelCall]]) -> ModelCall:
        """The call, from the model or from the log."""
        record: dict[str, Any] = {}
        fresh = record  # it stays empty if the call comes from the log

        async def checked() -> dict[str, Any]:
            await in_task(self._session._operations.check())
            try:
                made = await call()
            except Exception as error:
                if (seconds := retry_delay(error)) is not None:
                    raise RetryLater(seconds) from error
                raise
            # The key is logged with the response, so a crash cannot lose or double the charge.
            record.update(call=asdict(made), key=uuid4().hex)
            return record

        try:
            record = await self._once("model", checked)
        finally:
            if record:  # a response is paid for even if it could not be logged
                await on_thread(lambda: self._charge(ModelCall(**record["call"]), record["key"]))
        if not fresh:
            await self._stopping(before_repeating(self._session._operations, record["call"]))
        return ModelCall(**record["call"])

    async def charge_nested(self, call: ModelCall) -> None:
        """For a model call that a tool or a middleware made, which is not logged by itself."""
        await on_thread(lambda: self._charge(call, None))

    async def call_own_tool(
        self, id: str, call: Callable[[], Awaitable[Any]], *, on_a_thread: bool
    ) -> Any:
        """Run one of the agent's own tools. `call` gives JSON.

        Nothing can stop one that is `on_a_thread`, so its step outlasts a turn that is cut short.
        """
        self.sends.note_call()
        step = self._once(f"tool {id[-64:]}", call)
        return await (to_its_end(step) if on_a_thread else step)

    async def call_board_tool(self, id: str, tool: AgentTool, arguments: Mapping[str, Any]) -> str:
        def call() -> Any:
            if tool in self._peer_tools:
                return tool(**arguments)
            return self._session._call_scoped(tool.name, arguments, self.path)

        async with self._one_at_a_time:
            result = await self.call_own_tool(id, lambda: on_thread(call), on_a_thread=True)
            self.path = result.get("path", self.path)
        self.sends.note_result(arguments, result)
        return json.dumps(result, ensure_ascii=False)

    async def _once(self, name: str, call: Callable[[], Awaitable[Any]]) -> Any:
        if self.stopped:
            raise self.stopped
        return await self._stopping(self._session._operations.once_in_order(name, lambda: call()))

    async def _stopping(self, operation: Operation[Any]) -> Any:
        try:
            return await in_task(operation)
        except (Halted, RetryLater) as error:
            self.stopped = error
            raise

    def _charge(self, call: ModelCall, key: str | None) -> None:
        from .prices import price  # genai-prices comes with each adapter's extra

        cost = price(
            call.model,
            input=call.input,
            output=call.output,
            cache_read=call.cache_read,
            cache_write=call.cache_write,
        )
        self._session.charge(call.input + call.output, cost or 0, model=call.model, key=key)
        if cost is None:
            logger.warning("model_has_no_price", alias=self._session.alias, model=call.model)
            warnings.warn(
                f"{call.model!r} has no known price, so a cost budget cannot stop it: "
                "set a tokens budget, or upgrade genai-prices",
                RuntimeWarning,
                stacklevel=1,
            )
