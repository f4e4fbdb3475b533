"""The models of an openai-agents turn, with each response as a step."""

from collections.abc import Iterable
from contextlib import aclosing
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any

from agents import Model, ModelProvider, ModelResponse, Usage
from agents.exceptions import ModelBehaviorError
from agents.items import TResponseOutputItem
from pydantic import TypeAdapter

from callboard.models.mending import mended_json

from ._meter import setting
from ._openai_agents_meter import metered, metered_stream
from ._speech import Speech
from ._turn import FrameworkTurn

_OUTPUT = TypeAdapter(list[TResponseOutputItem])
_in_guardrail = ContextVar("callboard_in_guardrail", default=False)


def kept_apart(guardrails: Iterable[Any] | None) -> list[Any]:
    """One may borrow its agent's model. Its call would then race with the agent's for a step."""

    def apart(guardrail: Any) -> Any:
        async def run(*args: Any, **options: Any) -> Any:
            with setting(_in_guardrail, True):
                return await guardrail.run(*args, **options)

        marked = copy(guardrail)
        marked.run = run
        return marked

    return [*map(apart, guardrails or ())]


class LoggedModels(ModelProvider):
    def __init__(self, provider: ModelProvider, turn: FrameworkTurn, *, is_guarded: bool) -> None:
        self._provider, self._turn, self._is_guarded = provider, turn, is_guarded

    def get_model(self, model_name: str | None) -> Any:
        return self.logged(self._provider.get_model(model_name))

    def logged(self, model: Any) -> Any:
        """A copy and not a wrapper, since the runner takes default settings from its class."""
        if not isinstance(model, Model):
            return model  # a name, which comes back through `get_model`

        async def get_response(**options: Any) -> ModelResponse:
            if _in_guardrail.get() and self._turn.keeps_guards_apart:
                return await model.get_response(**options)

            async def call(speech: Speech) -> Any:
                if speech.is_live:
                    output = await _streamed(model, options, speech)
                else:
                    # Metered here too, as the method may be the object's own and not its class's.
                    output = (await metered(lambda _: model.get_response(**options))(model)).output
                return [each.model_dump(mode="json", exclude_unset=True) for each in output]

            is_structured = options.get("output_schema") is not None
            logged, calls = await self._turn.call_model(
                call, _text_of, is_structured=is_structured, is_guarded=self._is_guarded
            )
            usage = Usage(
                requests=1,
                input_tokens=sum(each.whole_input for each in calls),
                output_tokens=sum(each.output for each in calls),
                total_tokens=sum(each.tokens for each in calls),
            )
            output = _OUTPUT.validate_python(logged)
            _mend(output, is_structured=is_structured)
            return ModelResponse(output, usage, response_id=None)

        logged: Any = copy(model)
        logged.get_response = get_response
        return logged


async def _streamed(model: Model, options: dict[str, Any], speech: Speech) -> list[Any]:
    settings = options["model_settings"]
    if settings.include_usage is None:  # by default it is asked only of OpenAI itself
        options = options | {"model_settings": replace(settings, include_usage=True)}
    items, last = [], None
    async with aclosing(
        metered_stream(lambda _: model.stream_response(**options))(model)
    ) as events:
        async for event in events:
            if event.type == "response.output_text.delta":
                speech.add(event.delta)
            elif event.type == "response.output_item.done":
                items.append(event.item)
            elif event.type == "response.completed":
                last = event.response
            elif event.type in ("response.incomplete", "response.failed"):
                why = event.response.error or event.response.incomplete_details
                raise ModelBehaviorError(f"the model's stream ended with {event.type}: {why}")
    if last is None:
        raise ModelBehaviorError("the model's stream was broken off before its end")
    return last.output or items


def _text_of(logged: Any) -> str:
    parts = (part for item in logged if item.get("type") == "message" for part in item["content"])
    return "".join(part.get("text") or "" for part in parts)


def _mend(output: list[Any], *, is_structured: bool) -> None:
    for item in output:
        if item.type == "function_call":
            item.arguments = mended_json(item.arguments)
        elif item.type == "message" and is_structured:
            for part in (each for each in item.content if each.type == "output_text"):
                part.text = mended_json(part.text)
