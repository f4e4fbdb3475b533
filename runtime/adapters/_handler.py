"""The handler that every adapter gives: it prepares a turn, runs it, and keeps its history."""

import inspect
import json
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from attrs import frozen

from callboard.actors.errors import BadArgument, RetryLater
from callboard.actors.messages import Message
from callboard.actors.outcomes import FinalText
from callboard.api.session import Session, operations_of
from callboard.core.base import validation
from callboard.core.operations.interruption import until_interrupted
from callboard.models.loops import cancelled_by, on_frameworks_loop

from ._frameworks import metering_frameworks
from ._history import HistoryForm
from ._memory import KeptMemory, Memory
from ._rate_limits import retry_delay
from ._turn import FrameworkTurn

Handler = Callable[[Session, Message], object]
Prepare = Callable[[Message], Any]


@frozen
class Framework:
    """What an adapter knows of its framework and its agent."""

    # From the options, it gives the agent's output, and its whole history as JSON.
    run: Callable[[dict[str, Any], FrameworkTurn], Coroutine[Any, Any, tuple[Any, list[Any]]]]
    check_options: Callable[[Mapping[str, Any]], None]
    history_form: HistoryForm


def check_names(function: Callable[..., Any], options: Mapping[str, Any], *taken: str) -> None:
    """`taken` are the options that the adapter replaces."""
    for name in options:
        if name in taken:
            raise BadArgument(
                f"the handler gives the agent its mail and its history: leave out {name}. Choose "
                "what it remembers with memory=, and give a prompt with prepare="
            )
        if name not in inspect.signature(function).parameters:
            raise BadArgument(f"{name} is not an option of the handler or {function.__qualname__}")


def make_handler(
    framework: Framework,
    options: dict[str, Any],
    *,
    memory: Memory,
    keep_turns: int | None,
    peer_tools: bool,
    prepare: Prepare | None,
    stream: bool,
) -> Handler:
    framework.check_options(options)
    if memory not in ("job", "session", None):
        raise BadArgument(f'memory must be "job", "session" or None, not {memory!r}')
    if keep_turns is not None:
        validation.whole("keep_turns", keep_turns)
    if prepare is not None and not callable(prepare):
        raise validation.wrong("prepare", prepare, "a function, to call with each message")
    validation.flag("stream", stream)

    async def run(turn: FrameworkTurn, prepared: Any) -> tuple[Any, list[Any]]:
        if inspect.isawaitable(prepared):
            with turn.choosing_path():
                prepared = await prepared
        prompt, own = _read_prepared(prepared)
        framework.check_options(own)
        if prompt is not None:
            turn.replace_prompt(prompt)
        try:
            output, history = await framework.run(options | own, turn)
        except ValueError as error:  # as JSON's, pydantic's and LangChain's parsers raise
            if not isinstance(error, BadArgument):
                await turn.discard_side_response()
            raise
        turn.say_if_unsaid(output)
        return output, history

    def handle(session: Session, message: Message) -> FinalText | None:
        kept = KeptMemory(session, message, memory, framework.history_form)
        turn = FrameworkTurn(session, message, kept.read(keep_turns), peer_tools, stream)
        try:
            with turn.meter.entered(), turn.side_calls.entered(), metering_frameworks():
                with turn.choosing_path():
                    running = run(turn, prepare(message) if prepare else None)
                result = on_frameworks_loop(
                    cancelled_by(until_interrupted(operations_of(session)), running)
                )
        except Exception as error:  # it may come from the model of a delegate or a guardrail
            if turn.meter.was_rate_limited and (seconds := retry_delay(error)) is not None:
                raise RetryLater(seconds) from error
            raise
        finally:  # a framework may have caught these, or wrapped them in its own error
            if why := turn.why_stopped or turn.operations.halt_for_approval():
                raise why from None
        if result is None:
            return None
        output, history = result
        kept.write(turn.remembered(history), keep_turns)
        return turn.final_text(output) if isinstance(output, str) else _structured(turn, output)

    return handle


def _read_prepared(prepared: object) -> tuple[Any, dict[str, Any]]:
    """The prompt, if it has one, and the framework's options."""
    if not isinstance(prepared, Mapping | None):
        raise validation.wrong("what prepare gives", prepared, 'a dict, such as {"prompt": text}')
    options = dict(prepared or {})
    prompt = options.pop("prompt", None)
    if not isinstance(prompt, str | list | tuple | None):
        raise validation.wrong("prompt", prompt, "text, or a list of the framework's content")
    return list(prompt) if isinstance(prompt, tuple) else prompt, options


def _structured(turn: FrameworkTurn, output: object) -> FinalText:
    """It has been paid for, so where a message has no room for it twice, it is only the body."""
    from callboard.models.mending import as_json  # pydantic comes with each adapter's extra

    text = validation.json_text("the agent's output", as_json(output), nan_as_null=True)
    data, most = json.loads(text), turn.session.engine.view.config.limits.body_bytes
    size = len(text.encode()) + len(json.dumps(data, ensure_ascii=False).encode())
    return turn.final_text(text, data if most is None or size <= most else None)
