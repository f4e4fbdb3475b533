"""AutoGen AgentChat: a task's result, a stream of its messages, or a saved team or agent."""

from collections.abc import Iterable, Iterator

from callboard.actors.plain_json import Json

from . import chat_fields as chat
from .chat_fields import name_in, object_of, objects_in
from .chat_items import has_items, items_of
from .chat_tools import answered, asked
from .entries import Entry, Member, Message, NoUsage, Skipped, time_of, unreadable_counts
from .input_file import InputFile

# The second of each had that name before 0.4.0. An agent's own state has the third.
_CALLS = ("ToolCallRequestEvent", "ToolCallMessage")
_RESULTS = ("ToolCallExecutionEvent", "ToolCallResultMessage", "FunctionExecutionResultMessage")
_NOT_SENT = {
    "ThoughtEvent": chat.THOUGHTS,
    "ModelClientStreamingChunkEvent": "streamed chunks",
    "SystemMessage": chat.SYSTEM_PROMPTS,
}


def sniff(file: InputFile) -> bool:
    return any(map(_team_in, file.head)) or has_items(file, _has_source)


def read(file: InputFile) -> Iterator[Entry]:
    seen: set[str] = set()
    if any(map(_team_in, file.head)):
        for _, value in file.objects():
            team = _team_in(value)
            yield from _members(team)
            yield from _entries(_thread(team), seen)
        yield Skipped("agents' own copies of the messages", _copies(file))
        return
    for item in items_of(file, _is_message):
        yield from [item] if isinstance(item, Skipped) else _entries([item.fields], seen)


def _has_source(fields: Json) -> bool:
    return "source" in fields and _is_message(fields)


def _is_message(fields: Json) -> bool:
    kind = name_in(fields, "type")
    if "source" not in fields:
        return kind in (*_CALLS, *_RESULTS, *_NOT_SENT)
    return "models_usage" in fields or ("content" in fields and kind.endswith(("Message", "Event")))


def _team_in(value: Json) -> Json:
    """The states of a team's agents, also when the team's state is saved under a key."""
    states = (object_of(object_of(each).get("agent_states")) for each in (value, *value.values()))
    return next(filter(None, states), {})


def _inner_team(state: object) -> Json:
    return _team_in(object_of(object_of(state).get("agent_state")))


def _members(team: Json) -> Iterator[Member]:
    for key, state in team.items():
        if inner := _inner_team(state):
            yield from _members(inner)
        elif "agent_state" in object_of(state):
            yield Member(name=key.partition("/")[0])


def _thread(team: Json) -> list[Json]:
    """The manager's thread, with what only an inner team's manager saw put in its place."""
    states = [object_of(state) for state in team.values()]
    thread = [item for state in states for item in objects_in(state.get("message_thread"))]
    for state in states:
        known = set(map(_identity, thread))
        inner = [item for item in _thread(_inner_team(state)) if _identity(item) not in known]
        if inner:
            thread += inner
            if all(time_of(item.get("created_at")) for item in thread):
                thread.sort(key=lambda item: time_of(item["created_at"]) or 0.0)
    return thread


def _identity(item: Json) -> str:
    return name_in(item, "id") or chat.json_text(item)


def _copies(file: InputFile) -> int:
    states = [object_of(state) for value in file.head for state in _team_in(value).values()]
    contexts = [object_of(object_of(s.get("agent_state")).get("llm_context")) for s in states]
    lists = [s.get("message_buffer") for s in states] + [c.get("messages") for c in contexts]
    return sum(len(objects_in(each)) for each in lists)


def _entries(items: Iterable[Json], seen: set[str]) -> Iterator[Entry]:
    for item in items:
        # A stream ends with a result that has all of its messages again.
        if "created_at" in item or "id" in item:
            if (identity := _identity(item)) in seen:
                yield Skipped("second copies of messages")
                continue
            seen.add(identity)
        yield from _entry(item)


def _entry(item: Json) -> Iterator[Entry]:
    kind, sender = name_in(item, "type"), name_in(item, "source") or "assistant"
    at, value = time_of(item.get("created_at")), item.get("content")
    yield from unreadable_counts(item.get("models_usage"))
    if call := chat.call_of(sender, item.get("models_usage"), at=at):
        yield call
    elif kind in ("TextMessage", *_CALLS):
        yield NoUsage(sender)
    if kind == "UserInputRequestedEvent":
        yield Member(name=sender, is_model=False)
    parts = objects_in(value)
    if kind in _RESULTS or any("call_id" in part for part in parts):
        yield from (answered(part, at) for part in parts)
    elif kind in _CALLS or any("arguments" in part for part in parts):
        yield from (asked(sender, part, at) for part in parts)
    elif kind in _NOT_SENT or kind.endswith("Event"):
        yield Skipped(_NOT_SENT.get(kind, "other events"))
    else:
        content = chat.content_of(chat.json_text(value) if isinstance(value, dict) else value)
        target = name_in(item, "target")
        yield from content.skipped()
        yield from () if call else chat.no_model(sender)
        yield Message(sender=sender, body=content.text, to=(target,) if target else (), at=at)
