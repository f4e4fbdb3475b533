"""pydantic-ai's message history, as `all_messages_json()` writes it."""

from collections.abc import Iterator

from callboard.actors.plain_json import Json

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of, objects_in
from .chat_items import has_items, items_of
from .chat_tools import answered, asked, result_text
from .entries import Entry, Member, Message, Skipped, time_of, unreadable_counts
from .input_file import InputFile
from .program_files import USER, digest
from .totals import uncounted

_AGENT = "agent"
_OUTPUT_TOOL = "final_result"
_SKIPPED = {"system-prompt": chat.SYSTEM_PROMPTS, "thinking": chat.THOUGHTS}


def sniff(file: InputFile) -> bool:
    return has_items(file, _is_message)


def _is_message(fields: Json) -> bool:
    return fields.get("kind") in ("request", "response") and isinstance(fields.get("parts"), list)


def read(file: InputFile) -> Iterator[Entry]:
    yield Member(name=USER, is_model=False)
    seen: set[bytes] = set()
    for item in items_of(file, _is_message):
        if isinstance(item, Skipped):
            yield item
        # A history that is saved after each run has all the earlier messages again.
        elif (key := digest(item.fields)) in seen and _time_of(item.fields):
            yield Skipped("second copies of messages")
        else:
            seen.add(key)
            yield from _entries(item.fields)


def _time_of(message: Json) -> float | None:
    times = (time_of(each.get("timestamp")) for each in (message, *objects_in(message["parts"])))
    return next(filter(None, times), None)


def _entries(message: Json) -> Iterator[Entry]:
    at = _time_of(message)
    if message["kind"] == "response":
        yield from unreadable_counts(message.get("usage"))
        yield _call(message, at)
    parts = objects_in(message["parts"])
    texts = [result_text(part.get("content")) for part in parts if part.get("part_kind") == "text"]
    if text := "\n".join(filter(None, texts)):
        yield Message(sender=_AGENT, to=(USER,), body=text, at=at)
    for part in parts:
        yield from _part(part, time_of(part.get("timestamp")) or at)


def _call(response: Json, at: float | None) -> Entry:
    given, details = object_of(response.get("usage")), object_of(response.get("provider_details"))
    # Its `details` are the provider's own counts again. The first two had other names before 0.8.
    usage = {key: value for key, value in given.items() if key != "details"} | {
        "prompt_tokens": first_of(given, "input_tokens", "request_tokens"),
        "completion_tokens": first_of(given, "output_tokens", "response_tokens"),
        "speed": details.get("speed"),
    }
    about = {
        "model": response.get("model_name"),
        "provider": response.get("provider_name"),
        "service_tier": details.get("service_tier"),
    }
    return chat.call_of(_AGENT, usage, about, at) or uncounted(_AGENT, name_in(about, "model"), at)


def _part(part: Json, at: float | None) -> Iterator[Entry]:
    kind = name_in(part, "part_kind")
    if kind == "user-prompt":
        content = part.get("content")
        items = content if isinstance(content, list) else [content]
        texts = (each if isinstance(each, str) else _attachment(each) for each in items)
        yield Message(sender=USER, to=(_AGENT,), body="\n".join(texts), at=at)
    elif kind.endswith("tool-call"):
        if name_in(part, "tool_name").startswith(_OUTPUT_TOOL):
            yield Message(sender=_AGENT, to=(USER,), body=result_text(part.get("args")), at=at)
        yield asked(_AGENT, part, at)
    elif kind.endswith("tool-return"):
        yield answered(part, at, failed=False)
    elif kind == "retry-prompt" and part.get("tool_name"):
        yield answered(part, at, failed=True)
    elif kind != "text":
        yield Skipped(_SKIPPED.get(kind, "other parts of messages"))


def _attachment(part: object) -> str:
    about = name_in(object_of(part), "media_type", "kind")
    return "[image]" if about.startswith("image") else "[file]"
