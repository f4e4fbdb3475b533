"""Any list of messages with a `name` or a `role`: AG2, Magentic-One, OpenAI, Anthropic."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, groupby, pairwise

from callboard.actors.plain_json import Json

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of, objects_in
from .chat_items import USUAL_KEYS, Item, first_items, items_of
from .chat_tools import answered, asked
from .entries import (
    Entry,
    Inferred,
    Member,
    Message,
    NoUsage,
    Remark,
    Skipped,
    Spent,
    time_of,
    unreadable_counts,
)
from .input_file import InputFile
from .totals import equal_share

_NAME_KEYS = ("name", "speaker", "agent", "agent_name", "sender", "author", "source")
_TEXT_KEYS = ("content", "text", "message", "parts")
_TIME_KEYS = ("timestamp", "created_at", "createdAt", "time", "ts", "at", "created")
_CHAT_KEYS = frozenset(("from", "speaker", "sender", "agent_name", "to", "recipient", "receiver"))
_ROLES = frozenset(("user", "human", "assistant", "ai", "model", "agent", "bot", "system", "tool"))
_RECORD_KEYS = frozenset(("level", "severity", "line", "commit", "sha"))  # of a program's output
_CHAT_PATHS = [(key,) for key in (*USUAL_KEYS, "chat", "transcript", "turns") if key != "items"]
_BARE_KEYS = {*_NAME_KEYS, *_TEXT_KEYS, *_TIME_KEYS, "id", "turn", "round", "step"} - {"parts"}
_FILE_NAME = re.compile(r"/|\.[a-z]{1,4}$")
# Magentic-One writes "Orchestrator (-> WebSurfer)" and "Orchestrator (thought)".
_ROLE = re.compile(r"(.+?) \((?:(?:->|→) ?(.+)|(thought|termination condition))\)")
_CONSOLE_END = "SCENARIO.PY COMPLETE !#!#"


def sniff(file: InputFile) -> bool:
    """A name and a text are not enough: a list of files, or of a program's log lines, has them."""
    items = first_items(file, _is_message)
    if any(_has_chat_fields(item.fields) or _is_under_chat_key(item) for item in items):
        return True
    if isinstance(file.document, dict):  # one object with a name and a text may be anything
        return False
    is_bare = all(not item.path and _keys_of(item.fields) <= _BARE_KEYS for item in items)
    names = (name_in(item.fields, *_NAME_KEYS) for item in items)
    return bool(items) and is_bare and not any(map(_FILE_NAME.search, names))


def _has_chat_fields(fields: Json) -> bool:
    """A `role` beside a name may be a job, a `target` a graph's node, and `tokens` a length."""
    role = name_in(fields, "role").lower()
    if role and (role in _ROLES or "content" in fields or not name_in(fields, *_NAME_KEYS)):
        return True
    is_mail = "target" in fields and ("content" in fields or first_of(fields, *_TIME_KEYS))
    has_usage = _usage(fields | {"tokens": None}) or isinstance(fields.get("tokens"), dict)
    return bool(has_usage or is_mail or fields.keys() & _CHAT_KEYS)


def _keys_of(fields: Json) -> set[str]:
    return fields.keys() - (() if "source" in fields else ("tokens", "model", "cost"))


def _is_under_chat_key(item: Item) -> bool:
    return item.path[-1:] in _CHAT_PATHS and not item.fields.keys() & _RECORD_KEYS


def read(file: InputFile) -> Iterator[Entry]:
    @cache
    def names() -> set[str]:
        found = (item for item in items_of(file, _is_message) if isinstance(item, Item))
        return {name_in(item.fields, *_NAME_KEYS) for item in found} - {""}

    skipped: dict[str, int] = {}

    def items() -> Iterator[Item]:
        for item in items_of(file, _is_message):
            if isinstance(item, Item):
                yield item
            else:
                skipped[item.what] = skipped.get(item.what, 0) + item.count

    for _, group in groupby(items(), key=lambda item: id(item.holder)):
        yield from _holder_entries(group, names)
    yield from (Skipped(what, count) for what, count in skipped.items())


def _holder_entries(items: Iterator[Item], names: Callable[[], set[str]]) -> Iterator[Entry]:
    """One chat, with what the object around it says."""
    first = next(items)
    entries = _chat(chain([first.fields], (item.fields for item in items)), names)
    yield from _with_totals(entries, first.holder)
    yield from (Member(name=name) for name in object_of(first.holder.get("system_prompt")))


def _is_message(fields: Json) -> bool:
    if "from" in fields:
        return "value" in fields  # ShareGPT. Without `value` it is the plain form.
    if "role" in fields and ("tool_calls" in fields or "function_call" in fields):
        return True
    return any(key in fields for key in _TEXT_KEYS) and bool(name_in(fields, "role", *_NAME_KEYS))


def _chat(items: Iterable[Json], names: Callable[[], set[str]]) -> Iterator[Entry]:
    asked_by: dict[str, str] = {}
    leader = ""
    for place, (item, following) in enumerate(pairwise(chain(items, [object_of(None)]))):
        role, name = name_in(item, "role", "from"), name_in(item, *_NAME_KEYS)
        value = first_of(item, *_TEXT_KEYS, "value", "refusal")
        value = object_of(value).get("content", value)  # AG2's logs put a message in `message`.
        # In AG2 one agent sends a tool call, and another runs it and sends the result.
        sends_call, sends_result = "tool_responses" in following, "tool_responses" in item
        if role in ("tool", "function") and not sends_result:
            yield answered(item, time_of(first_of(item, *_TIME_KEYS)))
            continue
        if role in ("system", "developer") and not name:
            yield Skipped(chat.SYSTEM_PROMPTS)
            continue
        if sends_call and not name and len(others := names() - {name_in(following, "name")}) == 1:
            [name] = others
            yield Inferred("who made the unnamed tool calls: the one who did not run them")
        sender, to, aside = name or role, _recipients(item), None
        if found := _ROLE.fullmatch(sender):
            leader = sender = found[1]
            aside = found[3]
            to = (found[2],) if found[2] else to
            asked_by.update(dict.fromkeys(to, sender))
        elif sender in asked_by and not to:
            to = (asked_by.pop(sender),)
            yield Inferred("that an answer goes to the orchestrator that asked for it")
        at = time_of(first_of(item, *_TIME_KEYS))
        yield from unreadable_counts(_usage(item))
        if call := _call(sender, item, at):
            yield call
        else:
            yield from chat.no_model(sender)
        is_task = place == 0 and (name or role in ("user", "human"))
        if not (is_task or sends_result or aside or (call and call.call.tokens)):
            yield NoUsage(sender)
        content, ending = chat.content_of(value), ""
        body = content.text
        if not following and _CONSOLE_END in body:
            body, ending = _without_console(body)
            yield Skipped("console outputs after the last message")
        tools = objects_in(item.get("tool_calls") or [item.get("function_call")])
        if sends_call:
            body = body or "\n".join(map(_call_text, tools))
        yield from (answered(each, at) for each in objects_in(item.get("tool_responses")))
        yield from content.skipped()
        if aside:
            is_thought = aside == "thought"
            yield Skipped("thoughts, which can be model calls" if is_thought else "stop notices")
        elif body or not (tools or content.has_other_parts):
            yield Message(sender=sender, body=body, to=to, at=at)
        yield from (asked(sender, each, at) for each in tools or content.calls)
        yield from (answered(each, at) for each in content.results)
        if ending:
            yield Remark(speaker=leader or sender, kind="text", text=ending, at=at)


def _recipients(item: Json) -> tuple[str, ...]:
    value = first_of(item, "to", "recipient", "receiver", "target")
    names = (
        name_in({"to": each}, "to") for each in (value if isinstance(value, list) else [value])
    )
    return tuple(name for name in names if name.lower() not in ("", "all", "*"))


def _usage(item: Json) -> object:
    usage = first_of(
        item, "usage", "token_usage", "usage_metadata", "usageMetadata", "models_usage", "tokens"
    )
    if not isinstance(usage, dict):
        has_counts = "input_tokens" in item or "prompt_tokens" in item
        usage = item if has_counts else usage and {"total_tokens": usage}
    return usage


def _call(sender: str, item: Json, at: float | None) -> Spent | None:
    return chat.call_of(sender, _usage(item), item, at)


def _call_text(call: Json) -> str:
    function = object_of(call.get("function", call))
    return f"{name_in(function, 'name')}({function.get('arguments', '')})"


def _without_console(body: str) -> tuple[str, str]:
    """Magentic-One's benchmark prints the final answer, and its logs join that to the last text."""
    text, label, answer = body.partition(_CONSOLE_END)[0].rpartition("FINAL ANSWER:")
    return (text.rstrip(), label + answer.rstrip()) if label else (answer.rstrip(), "")


def _with_totals(entries: Iterator[Entry], holder: Json) -> Iterator[Entry]:
    """Shares out the totals of a whole chat, such as the `cost` of AG2's ChatResult."""
    cost = object_of(holder.get("cost"))
    models = object_of(cost.get("usage_including_cached_inference", cost))
    by_model = (chat.call_of("", usage, {"model": model}) for model, usage in models.items())
    totals = list(filter(None, by_model)) or list(filter(None, [_call("", holder, None)]))
    yield from unreadable_counts(models or _usage(holder))
    if not totals:
        yield from entries
        return
    listed = list(entries)
    people = {each.name for each in listed if isinstance(each, Member) and not each.is_model}
    sends = [(place, each) for place, each in enumerate(listed) if isinstance(each, Message)]
    if any(isinstance(each, Spent) for each in listed):
        yield from listed
        return
    yield Inferred("each message's tokens and cost, as an equal share of the chat's total")
    # The first message is the task, which no model wrote.
    written = [send for send in sends[1:] if send[1].sender not in people] or sends
    ranks = {place: rank for rank, (place, _) in enumerate(written)}
    for place, entry in enumerate(listed):
        if isinstance(entry, Message) and place in ranks:
            yield equal_share(totals, entry.sender, entry.at, ranks[place], len(ranks))
        if not isinstance(entry, NoUsage):
            yield entry
