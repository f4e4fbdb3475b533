"""A scripted model for `service.py`, so that it runs with no key."""

import asyncio
import json
import re
from collections.abc import AsyncIterator

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel

PRICES = {"stand-in": {"input": 3, "output": 15}}


def stand_in() -> FunctionModel:
    return FunctionModel(_digest, stream_function=_chat, model_name="stand-in")


async def pause(word: str) -> None:
    """Before each word, as a real model takes its time."""
    await asyncio.sleep(0.1)


async def _chat(
    messages: list[ModelMessage], info: AgentInfo
) -> AsyncIterator[str | dict[int, DeltaToolCall]]:
    parts = [part for message in messages for part in message.parts]
    prompts = [str(part.content) for part in parts if isinstance(part, UserPromptPart)]
    order = None
    if isinstance(parts[-1], ToolReturnPart):
        outcome = json.loads(str(parts[-1].content))
        text = outcome.get("result") or f"I am sorry. {outcome['error']}"
    elif order := re.search(r"refund\D*(\d+)", prompts[-1], re.IGNORECASE):
        text = "I will ask for that refund."
    else:
        text = f"That is your message number {len(prompts)}. You can ask me to refund order 7."
    for word in text.split():
        await pause(word)
        yield f"{word} "
    if order:
        arguments = json.dumps({"order": f"order {order[1]}", "dollars": 30})
        yield {0: DeltaToolCall("refund", arguments)}


def _digest(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    (prompt,) = (part for part in messages[-1].parts if isinstance(part, UserPromptPart))
    costs = json.loads(str(prompt.content))
    digest = {
        "busiest_tenant": max(costs, key=costs.get, default="none"),
        "summary": f"Tenants with spending: {len(costs)}.",
    }
    return ModelResponse([ToolCallPart(info.output_tools[0].name, digest)])
