"""The prompt and the tool calls that a span's attributes record."""

import re
from collections.abc import Iterator

from callboard.actors.plain_json import Json
from callboard.actors.tool_call import ToolCall

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of, objects_in, parsed
from .chat_tools import asked, result_text
from .otel_spans import Span

_USERS_KEY = re.compile(r"((?:llm\.input_messages|gen_ai\.prompt)\.(\d+)\.(?:message\.)?)role")
_CALL_KEY = re.compile(r"((?:llm\.output_messages|gen_ai\.completion)\..*tool_calls\.\d+\..*)name")
_LISTS = ("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages", "input.value")
_ARGUMENT_KEYS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "ai.toolCall.args"),
    *("gcp.vertex.agent.tool_call_args", "traceloop.entity.input", "input.value"),
)
_RESULT_KEYS = (
    *("gen_ai.tool.call.result", "gen_ai.output", "tool_response", "ai.toolCall.result"),
    *("gcp.vertex.agent.tool_response", "traceloop.entity.output", "output.value"),
)


def input_of(span: Span) -> str:
    """The text that an agent or a chain was given. Empty if that was anything else."""
    given = parsed(span.attributes.get("input.value"))
    if isinstance(given, dict):
        given = first_of(given, "input", "task", "query", "question", "prompt")
    return given if isinstance(given, str) else ""


def prompt_of(span: Span) -> str:
    """The last thing that a user said in a model call's input."""
    return next(filter(None, _prompts(span)), "")


def _prompts(span: Span) -> Iterator[str]:
    fields = span.attributes
    roles = filter(None, (_USERS_KEY.fullmatch(k) for k, role in fields.items() if role == "user"))
    for found in sorted(roles, key=lambda found: -int(found[2])):
        keys = (
            key for key in fields if key.startswith(found[1]) and key.endswith(("content", "text"))
        )
        yield "\n".join(_text(fields[key]) for key in keys)
    request = object_of(parsed(fields.get("gcp.vertex.agent.llm_request")))
    holders = (fields, *(event for _, event in span.events))
    for given in (*(each.get(key) for each in holders for key in _LISTS), request.get("contents")):
        for message in reversed(objects_in(parsed(given))):
            if message.get("role") == "user":
                yield chat.content_of(first_of(message, "parts", "content")).text
    for name, event in reversed(span.events):
        if name == "gen_ai.user.message":
            yield _text(first_of(event, "content", "gen_ai.event.content"))
    yield given if isinstance(given := parsed(first_of(fields, *_LISTS)), str) else ""


def _text(value: object) -> str:
    """It may be a list of parts, as JSON."""
    parts = objects_in(parsed(value))
    return chat.content_of(parts).text if parts and "type" in parts[0] else result_text(value)


def tool_of(span: Span) -> ToolCall:
    fields = span.attributes
    name = name_in(fields, "gen_ai.tool.name", "tool.name", "traceloop.entity.name")
    result = span.error or first_of(fields, *_RESULT_KEYS)
    return ToolCall.of(
        name or span.name.removeprefix("execute_tool "),
        parsed(first_of(fields, *_ARGUMENT_KEYS)),
        id=name_in(fields, "gen_ai.tool.call.id", "tool.id"),
        failed=span.error is not None,
        result=None if result is None else result_text(result),
    )


def tools_asked_in(span: Span) -> list[ToolCall]:
    """By a model call. They are all that a trace with no spans for tools has of them."""
    fields = span.attributes
    messages = objects_in(parsed(fields.get("gen_ai.output.messages")))
    calls: list[Json] = [call for each in messages for call in chat.content_of(each).calls]
    for found in filter(None, () if calls else map(_CALL_KEY.fullmatch, fields)):
        calls.append({"name": fields[found[0]], "arguments": fields.get(f"{found[1]}arguments")})
    requests = (asked("", call) for call in calls)
    return [ToolCall.of(each.name, parsed(each.arguments), id=each.id) for each in requests]
