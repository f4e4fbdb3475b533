"""What chat frameworks write alike: names, content in parts, and token usage."""

import json
import re
from collections.abc import Iterator
from typing import Any

from attrs import Factory, define

from callboard.actors.plain_json import Json
from callboard.models.usage import read_usage

from .entries import Entry, Member, Skipped, Spent

_TOOL_CALLS = "tool calls"
_TOOL_RESULTS = "tool results"
THOUGHTS = "thoughts"
SYSTEM_PROMPTS = "system prompts"

_NO_MODEL = re.compile(
    r"user|human|user[ _-]?proxy([ _-]?agent)?|computer[ _-]?terminal", re.IGNORECASE
)
# The first pattern that is found in a part's type says what the part is.
_PART_KINDS = (
    (re.compile(r"_result|_response|_call_output|toolResult|functionResponse"), _TOOL_RESULTS),
    (re.compile(r"tool[_-]?(use|call)|_call$|functionCall", re.IGNORECASE), _TOOL_CALLS),
    (re.compile(r"thinking|reasoning"), THOUGHTS),
)


def object_of(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first_of(fields: Json, *keys: str) -> Any:
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def name_in(fields: Json, *keys: str) -> str:
    """The first name under these keys, or "". An object stands for its own `name`."""
    for key in keys:
        if (value := fields.get(key)) is None:
            continue
        if isinstance(value, dict):
            value = value.get("name")
        if type(value) in (str, int) and (name := str(value).strip()):
            return name
    return ""


def parsed(value: object) -> Any:
    """The object or list that a text holds as JSON, or else the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def no_model(name: str) -> Iterator[Member]:
    """Frameworks give people and code runners these names by default."""
    if _NO_MODEL.fullmatch(name):
        yield Member(name=name, is_model=False)


@define
class Content:
    texts: list[str] = Factory(list)
    calls: list[Json] = Factory(list)  # of tools
    results: list[Json] = Factory(list)
    left_out: list[str] = Factory(list)  # what each of the other parts is

    @property
    def has_other_parts(self) -> bool:
        return bool(self.calls or self.results or self.left_out)

    @property
    def text(self) -> str:
        return "\n".join(text for text in self.texts if text)

    def skipped(self) -> Iterator[Entry]:
        return map(Skipped, self.left_out)


def content_of(value: object) -> Content:
    """An image or a file leaves its type in the text, as in "[image]"."""
    if isinstance(value, str):
        return Content([value])
    content, value = Content(), object_of(value).get("parts", value)  # Gemini nests them.
    for part in value if isinstance(value, list) else [value]:
        if isinstance(part, dict):
            _add_part(content, part, is_whole=part is value)
        elif part is not None:
            content.texts.append(part if isinstance(part, str) else json_text(part))
    return content


def _add_part(content: Content, part: Json, *, is_whole: bool) -> None:
    # Bedrock and Gemini have no `type`: a part's key is its type.
    kind = name_in(part, "type") or ("" if is_whole else next(iter(part), ""))
    text = first_of(part, "text", "refusal", "transcript", *(["content"] * (kind == "text")))
    what = next((what for pattern, what in _PART_KINDS if pattern.search(kind)), None)
    if what in (_TOOL_CALLS, _TOOL_RESULTS):
        tools = content.calls if what == _TOOL_CALLS else content.results
        tools.append(part if "type" in part else object_of(part.get(kind)))
    elif what or part.get("thought") is True:
        content.left_out.append(what or THOUGHTS)
    elif isinstance(text, str):
        content.texts.append(text)
    elif found := re.search("image|audio|video|file|document|blob|data$", kind, re.IGNORECASE):
        content.texts.append(f"[{'file' if found[0].lower() == 'data' else found[0].lower()}]")
        content.left_out.append("images and other attachments")
    else:
        content.texts.append(json_text(part))


def json_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def amount_of(value: object) -> float | None:
    try:
        cost = float(value) if isinstance(value, int | float | str) else -1.0
    except (ValueError, OverflowError):
        return None
    return cost if 0 <= cost < float("inf") else None


def call_of(
    speaker: str, usage: object, response: Json | None = None, at: float | None = None
) -> Spent | None:
    """`response` is what holds the usage, and may name its model, provider, tier and cost."""
    about = response or {}
    call = read_usage(
        usage,
        provider=name_in(about, "model_provider", "provider").lower() or None,
        model=name_in(about, "model_name", "model") or None,
        tier=name_in(about, "service_tier") or None,
    )
    given = about.get("cost")
    cost = amount_of(first_of(object_of(usage), "cost", "total_cost") if given is None else given)
    return Spent(speaker=speaker, call=call, cost=cost, at=at) if call.tokens or cost else None
