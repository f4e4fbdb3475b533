"""A tool call and its result, in the shapes of the providers and the chat frameworks."""

from callboard.actors.plain_json import Json

from .chat_fields import content_of, first_of, json_text, name_in, object_of
from .entries import ToolAnswered, ToolAsked

_ID_KEYS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id", "callId")
_STATUSES = {"success": False} | dict.fromkeys(("error", "failed", "denied", "retried"), True)


def asked(speaker: str, call: Json, at: float | None = None) -> ToolAsked:
    inner = object_of(call.get("function")) or call
    return ToolAsked(
        speaker=speaker,
        name=name_in(inner, "name", "tool_name", "function_name") or name_in(call, "type"),
        arguments=first_of(inner, "arguments", "args", "input", "action"),
        id=name_in(call, *_ID_KEYS, "id"),
        at=at,
    )


def answered(result: Json, at: float | None = None, *, failed: bool | None = None) -> ToolAnswered:
    """`failed` is for a result that does not say."""
    if isinstance(is_error := result.get("is_error"), bool):
        failed = is_error
    elif "tool_use_id" in result:  # Anthropic marks only a failure
        failed = False
    return ToolAnswered(
        id=name_in(result, *_ID_KEYS) or ("" if "content" in result else name_in(result, "id")),
        result=result_text(first_of(result, "content", "output", "response", "result")),
        failed=_STATUSES.get(name_in(result, "status", "outcome"), failed),
        at=at,
    )


def result_text(value: object) -> str:
    return json_text(value) if isinstance(value, dict) else content_of(value).text
