"""Answers the interrupts that ask for approval, as `HumanInTheLoopMiddleware` makes them."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from callboard.actors.errors import BadArgument
from callboard.core.operations.approvals import ToolRequest, digest

from ._turn import FrameworkTurn


class _Unserialized:
    """So that an agent's state may hold any object, as it may with no checkpointer."""

    def dumps_typed(self, value: Any) -> tuple[str, Any]:
        return "object", value

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]


def turns_checkpointer() -> InMemorySaver:
    """A graph cannot be resumed without one. It lasts for one run of a turn."""
    return InMemorySaver(serde=_Unserialized())


def _actions_in(value: object) -> list[Any]:
    """The calls that an interrupt asks about, if it does: a batch has several."""
    if not isinstance(value, Mapping):
        return []
    return [value] if value.get("type") == "tool_approval" else value.get("action_requests", [])


def is_from_delegate(interrupt: GraphInterrupt, tool: str) -> bool:
    actions = (action for each in interrupt.args[0] for action in _actions_in(each.value))
    return any(action["name"] != tool for action in actions)


async def answers_to(state: Mapping[str, Any], turn: FrameworkTurn) -> Command[Any]:
    latest = next((m for m in reversed(state["messages"]) if isinstance(m, AIMessage)), None)
    calls, interrupts = list(latest.tool_calls) if latest else [], state["__interrupt__"]
    requests: list[ToolRequest] = []
    for each in interrupts:
        if not (actions := _actions_in(each.value)):
            raise BadArgument(
                "the agent called interrupt() with what is no request for approval, so nothing "
                "here can resume it: use HumanInTheLoopMiddleware, or ask with session.ask"
            )
        for action in actions:
            name, arguments = action["name"], action["args"]
            same = (c for c in calls if (c["name"], c["args"]) == (name, arguments))
            if call := next(same, None):  # a batch does not name its calls
                calls.remove(call)
            id = action.get("tool_call_id") or (call and call["id"])
            requests.append(
                ToolRequest(name, arguments, id or digest(name, arguments, len(requests)))
            )
    refusals, resume = iter(await turn.approvals.ask(requests)), {}
    for each in interrupts:
        decisions = [_decision(next(refusals)) for _ in _actions_in(each.value)]
        is_batch = "action_requests" in each.value
        resume[each.id] = {"decisions": decisions} if is_batch else decisions[0]
    return Command(resume=resume)


def _decision(refusal: str | None) -> dict[str, str]:
    return {"type": "reject", "message": refusal} if refusal else {"type": "approve"}
