"""The OpenAI Agents SDK: a list of input items, or a run's saved state."""

from collections import deque
from collections.abc import Iterator

from attrs import evolve

from callboard.actors.plain_json import Json
from callboard.models.usage import remainder

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of, objects_in
from .chat_items import has_items, items_of
from .chat_tools import answered, asked
from .entries import Entry, Inferred, Member, Message, Skipped, Spent, unreadable_counts
from .input_file import InputFile

_UNNAMED = "assistant"
_FAILURE = "An error occurred while "  # what the model is told, unless the tool has its own text


def sniff(file: InputFile) -> bool:
    return any(map(_is_state, file.head)) or has_items(file, _is_own_item)


def read(file: InputFile) -> Iterator[Entry]:
    speakers = _Speakers()
    if any(map(_is_state, file.head)):
        for _, state in file.objects():
            yield from _state(state)
        return
    for item in items_of(file, lambda fields: "role" in fields or _is_own_item(fields)):
        yield from [item] if isinstance(item, Skipped) else speakers.entries(item.fields)


def _is_state(fields: Json) -> bool:
    return "$schemaVersion" in fields and (
        "generated_items" in fields or "generatedItems" in fields
    )


def _is_own_item(fields: Json) -> bool:
    """False for a plain `role` and `content`, which any chat list has."""
    kind = name_in(fields, "type")
    if "role" in fields:
        return any(part.get("type") == "output_text" for part in objects_in(fields.get("content")))
    if kind == "reasoning":
        return "summary" in fields
    has_id = "call_id" in fields or "callId" in fields or "status" in fields
    return has_id and kind.endswith(("_call", "_call_output", "_call_result"))


class _Speakers:
    """Items name no agent, so this follows the handoffs."""

    def __init__(self) -> None:
        self._agent = ""
        self._handoffs: set[str] = set()

    def entries(self, item: Json, agent: str = "") -> Iterator[Entry]:
        kind, role = name_in(item, "type"), name_in(item, "role")
        call_id = name_in(item, "call_id", "callId")
        if role in ("system", "developer"):
            yield Skipped(chat.SYSTEM_PROMPTS)
        elif role:
            yield from self._message(item, role, agent or self._agent)
        elif kind.endswith(("_output", "_result")):
            output = item.get("output")
            target = object_of(chat.parsed(object_of(output).get("text", output)))
            # A handoff's tool may have any name, but its output is always this one key.
            if name_in(target, "assistant") and (call_id in self._handoffs or len(target) == 1):
                self._agent = name_in(target, "assistant")
                yield Member(name=self._agent)
            is_failure = isinstance(output, str) and output.startswith(_FAILURE)
            yield answered(item, failed=is_failure or None)
        elif kind == "reasoning":
            yield Skipped(chat.THOUGHTS)
        else:
            if name_in(item, "name").startswith("transfer_to_"):
                self._handoffs.add(call_id)
            yield asked(agent or self._agent or _UNNAMED, item)

    def _message(self, item: Json, role: str, agent: str) -> Iterator[Entry]:
        if role != "assistant":
            yield from chat.no_model(role)
        elif not agent:
            yield Inferred(f"the name {_UNNAMED!r} for the first agent, which the items never name")
        sender = agent or _UNNAMED if role == "assistant" else role
        yield from unreadable_counts(item.get("usage"))
        if call := chat.call_of(sender, item.get("usage"), item):
            yield call
        content = chat.content_of(item.get("content"))
        yield from content.skipped()
        yield Message(sender=sender, body=content.text)


def _state(state: Json) -> Iterator[Entry]:
    speakers = _Speakers()
    given = first_of(state, "original_input", "originalInput")
    for item in (
        [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)
    ):
        yield from speakers.entries(item)
    # A handoff's input filter takes items out of `generated_items`, but not out of the session.
    lists = (state.get(key) for key in ("generated_items", "generatedItems", "session_items"))
    items = max(map(objects_in, lists), key=len)
    responses = deque(objects_in(first_of(state, "model_responses", "modelResponses")))
    agent = name_in(state, "current_agent", "currentAgent") or _UNNAMED
    for holder in (*responses, object_of(state.get("context"))):
        yield from unreadable_counts(holder.get("usage"))
    calls: list[Spent | None] = []
    for item in items:
        raw = object_of(first_of(item, "raw_item", "rawItem"))
        speaker = name_in(item, "agent", "sourceAgent") or agent
        for _ in range(_responses_up_to(raw, responses)):
            calls.append(call := chat.call_of(speaker, responses.popleft().get("usage")))
            yield from [call] if call else []
        yield from speakers.entries(raw, speaker)
    last = [chat.call_of(agent, response.get("usage")) for response in responses]
    yield from filter(None, last)
    total = chat.call_of(agent, object_of(state.get("context")).get("usage"))
    yield from _remainder(total, list(filter(None, calls + last))) if total else ()


def _responses_up_to(raw: Json, responses: deque[Json]) -> int:
    """How many responses there are up to the one that begins with this item, or 0."""
    for count, response in enumerate(responses, 1):
        if output := objects_in(response.get("output")):
            return count if _identity(output[0]) == _identity(raw) else 0
    return 0


def _identity(raw: Json) -> tuple[str, ...]:
    # Models behind Chat Completions give every item the same `id`.
    text = chat.content_of(raw.get("content")).text
    return name_in(raw, "type"), name_in(raw, "call_id", "callId", "id"), text


def _remainder(total: Spent, calls: list[Spent]) -> Iterator[Entry]:
    """An agent that runs as a tool adds to the run's total, and leaves no response."""
    left = remainder(total.call, *(each.call for each in calls))
    if left.whole_input or left.output:
        yield Inferred("that the last agent spent the tokens which only the run's total has")
        yield evolve(total, call=left)
