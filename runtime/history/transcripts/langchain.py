"""LangChain's messages in each of their wrappings, alone or in a LangGraph state or stream."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from attrs import evolve

from callboard.actors.plain_json import Json
from callboard.models.usage import count_of

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of
from .chat_items import Item, has_items, items_of
from .chat_tools import answered, asked
from .entries import Entry, Inferred, Member, Message, NoUsage, Skipped, unreadable_counts
from .input_file import InputFile

_NOT_SENT = {
    "system": chat.SYSTEM_PROMPTS,
    "developer": chat.SYSTEM_PROMPTS,
    "remove": "removals of messages",
}
_KINDS = frozenset(("human", "ai", "chat", "generic", "tool", "function", *_NOT_SENT))
# In a stream, a key around `messages` is the name of a node, unless it is one of these.
_STATE_KEY = re.compile(r"(.*_)?(values|state|data|payload|inputs?|outputs?|results?|response)")
_AS_TEXT = re.compile(r"content=.* additional_kwargs=\{", re.DOTALL)


def sniff(file: InputFile) -> bool:
    is_own = has_items(file, lambda fields: _unwrap(fields)[0] in ("human", "ai", "chat"))
    return is_own or _is_saved_as_text(file)


def read(file: InputFile) -> Iterator[Entry]:
    if _is_saved_as_text(file):
        raise file.error(
            "its LangChain messages were saved with str(), which leaves out their types. "
            "Save them with langchain_core.messages.messages_to_dict."
        )
    seen: set[tuple[str, int]] = set()
    is_stream = not isinstance(file.document, dict)
    items = items_of(file, lambda fields: _unwrap(fields)[0] in _KINDS)
    for chunk_id, group in groupby(items, key=_chunk_id):
        for item in [_joined(group)] if chunk_id else group:
            if isinstance(item, Skipped):
                yield item
                continue
            kind, fields = _unwrap(item.fields)
            # Each state of a stream or a history has all the earlier messages again.
            if message_id := name_in(fields, "id"):
                identity = message_id, hash((kind, chat.content_of(fields["content"]).text))
                if identity in seen:
                    yield Skipped("second copies of messages")
                    continue
                seen.add(identity)
            yield from _entries(kind, fields, _node_of(item) if is_stream else "")


def _is_saved_as_text(file: InputFile) -> bool:
    lists = (file.document, *(value.get("messages") for value in file.head))
    firsts = (each[0] for each in lists if each and isinstance(each, list))
    return any(isinstance(first, str) and _AS_TEXT.match(first) for first in firsts)


def _chunk_id(item: Item | Skipped) -> str:
    if isinstance(item, Skipped):
        return ""
    fields = object_of(item.fields.get("kwargs")) or item.fields
    return name_in(_unwrap(fields)[1], "id") if fields.get("type") == "AIMessageChunk" else ""


def _joined(chunks: Iterable[Item | Skipped]) -> Item:
    """The message that was streamed in these chunks."""
    items = [chunk for chunk in chunks if isinstance(chunk, Item)]
    parts = [_unwrap(item.fields)[1] for item in items]
    fields = {key: value for part in parts for key, value in part.items() if value}
    fields["content"] = "".join(chat.content_of(part["content"]).text for part in parts)
    if calls := _joined_calls(parts):
        fields["tool_calls"] = calls
    usages = [object_of(part.get("usage_metadata")) for part in parts]
    if any(usages):
        fields["usage_metadata"] = fields["usage_metadata"] | {
            key: sum(count_of(usage.get(key)) for usage in usages)
            for key in ("input_tokens", "output_tokens", "total_tokens")
        }
        # Each chunk's own usage stays within the sum, so that what is unreadable in it is noted.
        fields["usage_metadata"]["chunks"] = {str(n): usage for n, usage in enumerate(usages)}
    return evolve(items[0], fields=fields)


def _joined_calls(parts: list[Json]) -> list[Json]:
    calls: dict[str, Json] = {}
    for chunk in (each for part in parts for each in chat.objects_in(part.get("tool_call_chunks"))):
        call = calls.setdefault(name_in(chunk, "index", "id"), {"name": "", "args": "", "id": ""})
        for key in call:
            call[key] += text if isinstance(text := chunk.get(key), str) else ""
    return list(calls.values())


def _node_of(item: Item) -> str:
    if place := name_in(item.holder, "langgraph_checkpoint_ns", "langgraph_node"):
        return place.partition(":")[0]
    return item.path[-2] if len(item.path) > 1 and not _STATE_KEY.fullmatch(item.path[-2]) else ""


def _unwrap(item: Json) -> tuple[str, Json]:
    """The kind of message, such as "ai", and its fields."""
    kind, fields, path = name_in(item, "type"), item, item.get("id")
    if "lc" in item and isinstance(path, list) and path:
        kind, fields = str(path[-1]), object_of(item.get("kwargs"))
    elif isinstance(item.get("data"), dict):
        fields = item["data"]
    if "content" not in fields:
        return "", fields
    return kind.removesuffix("Chunk").removesuffix("Message").lower(), fields


def _entries(kind: str, fields: Json, node: str) -> Iterator[Entry]:
    kind = name_in(fields, "role") or kind if kind in ("chat", "generic") else kind
    if kind in ("tool", "function"):
        yield answered(fields)
        return
    if kind in _NOT_SENT:
        yield Skipped(_NOT_SENT[kind])
        return
    extra = object_of(fields.get("additional_kwargs"))
    metadata = object_of(fields.get("response_metadata"))
    sender = name_in(fields, "name") or name_in(extra, "name")
    if not sender and kind == "ai" and node:
        sender = node
        yield Inferred("the names of unnamed speakers, from the nodes that wrote their messages")
    # Graphs pass one agent's answer to the next as a named human message.
    if not sender and kind in ("human", "user"):
        yield Member(name=kind, is_model=False)
    sender = sender or kind
    usage = fields.get("usage_metadata") or first_of(
        metadata, "token_usage", "tokenUsage", "usage", "usage_metadata"
    )
    yield from unreadable_counts(usage)
    if call := chat.call_of(sender, usage, metadata):
        yield call
    elif kind == "ai" and not metadata.get("__is_handoff_back"):  # which a supervisor's code writes
        yield NoUsage(sender)
    content = chat.content_of(fields["content"])
    yield from content.skipped()
    calls = chat.objects_in(fields.get("tool_calls") or extra.get("tool_calls"))
    if content.text:
        yield Message(sender=sender, body=content.text)
    elif not calls and not content.has_other_parts:
        yield Skipped("messages with no content")
    yield from (asked(sender, call) for call in calls or content.calls)
    yield from map(answered, content.results)
