"""What chat frameworks write alike: names, content in parts, and token usage."""

import json
import re
from collections.abc import Iterator
from typing import Any

from attrs import Factory, define

from callboard.actors.plain_json import Json

from .entries import Entry, Member, ModelCall, Skipped, count_of

TOOL_CALLS = "tool calls"
TOOL_RESULTS = "tool results"
THOUGHTS = "thoughts"
SYSTEM_PROMPTS = "system prompts"

_NO_MODEL = re.compile(
    r"user|human|user[ _-]?proxy([ _-]?agent)?|computer[ _-]?terminal", re.IGNORECASE
)
# The first pattern that is found in a part's type says what the part is.
_PART_KINDS = (
    (re.compile(r"_result|_response|_call_output|toolResult|functionResponse"), TOOL_RESULTS),
    (re.compile(r"tool[_-]?(use|call)|_call$|functionCall", re.IGNORECASE), TOOL_CALLS),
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
    left_out: list[str] = Factory(list)  # what each of the other parts is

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
    if what or part.get("thought") is True:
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


def cost_of(value: object) -> float | None:
    try:
        cost = float(value) if isinstance(value, int | float | str) else -1.0
    except (ValueError, OverflowError):
        return None
    return cost if 0 <= cost < float("inf") else None


def call_of(
    speaker: str, usage: object, *, model: str = "", cost: object = None, at: float | None = None
) -> ModelCall | None:
    """Reads the usage of OpenAI, Anthropic, Gemini and LangChain. None if there is none."""
    counts = object_of(usage)
    price = cost_of(first_of(counts, "cost", "total_cost") if cost is None else cost)
    if not counts and price is None:
        return None
    given = _count(counts, "input_tokens", "prompt_tokens", "inputTokens", "promptTokens")
    given = given or _count(counts, "prompt_token_count", "promptTokenCount")
    output = _count(counts, "output_tokens", "completion_tokens", "outputTokens")
    output = output or _count(
        counts, "completionTokens", "candidates_token_count", "candidatesTokenCount"
    )
    output += _count(counts, "thoughts_token_count", "thoughtsTokenCount")  # apart in Gemini
    read = _count(counts, "cache_read_input_tokens", "cacheReadInputTokens")
    written = _count(counts, "cache_creation_input_tokens", "cacheWriteInputTokens")
    if "prompt_tokens" not in counts:
        given += read + written  # Anthropic and Bedrock count cached input apart.
    total = _count(counts, "total_tokens", "totalTokens")
    unsplit = 0 if given else max(total - output, 0)
    if not (given or output or unsplit or price):
        return None
    found = first_of(counts, "input_token_details", "input_tokens_details", "prompt_tokens_details")
    details = next(iter(objects_in(found)), object_of(found)) if found else {}
    return ModelCall(
        speaker=speaker,
        input=given,
        output=output,
        unsplit=unsplit,
        cache_read=read or _count(details, "cache_read", "cached_tokens"),
        cache_write=written or _count(details, "cache_creation", "cache_write_tokens"),
        model=model or None,
        cost=price,
        at=at,
    )


def _count(counts: Json, *keys: str) -> int:
    for key in keys:
        if (value := counts.get(key)) is not None:
            return count_of(value)
    return 0
