"""What a span's `gen_ai` or OpenInference attributes say about an agent or a model call."""

import re
from collections.abc import Iterator

from callboard.actors.plain_json import Json
from callboard.models.usage import read_usage

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of, parsed
from .entries import Spent
from .otel_spans import Span

_KINDS = {
    **dict.fromkeys(("llm", "chat", "text_completion", "completion"), "model"),
    **dict.fromkeys(("generate_content", "call_llm"), "model"),
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("embedding", "embeddings"), "embedding"),
}
_KIND_KEYS = (
    *("openinference.span.kind", "gen_ai.operation.name"),
    *("traceloop.span.kind", "llm.request.type"),
)
# The attributes that may hold each count, by the name that a usage object gives it.
_COUNT_KEYS = {
    name: (*(f"gen_ai.usage.{key}" for key in gen_ai.split()), f"llm.token_count.{open_inference}")
    for name, gen_ai, open_inference in (
        ("prompt_tokens", "input_tokens prompt_tokens", "prompt"),
        ("completion_tokens", "output_tokens completion_tokens", "completion"),
        ("total_tokens", "total_tokens", "total"),
        ("reasoning_tokens", "reasoning.output_tokens", "completion_details.reasoning"),
        ("input_audio_tokens", "details.input_audio_tokens", "prompt_details.audio"),
        ("output_audio_tokens", "details.output_audio_tokens", "completion_details.audio"),
        (
            "cache_read_tokens",
            "cache_read.input_tokens cache_read_input_tokens",
            "prompt_details.cache_read",
        ),
        (
            "cache_write_tokens",
            "cache_creation.input_tokens cache_creation_input_tokens",
            "prompt_details.cache_write",
        ),
    )
}
_MODEL_KEYS = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
_PROVIDER_KEYS = ("gen_ai.provider.name", "gen_ai.system", "llm.provider")
_TIER_KEYS = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")
_OUTPUT_PREFIXES = ("llm.output_messages.", "gen_ai.completion.")
_OUTPUT_KEY = re.compile(r"\.(content|message_content\.text|name|arguments)$")


def kind_of(span: Span) -> str:
    """One of "model", "agent", "tool" and "embedding", or ""."""
    given = name_in(span.attributes, *_KIND_KEYS).lower()
    return _KINDS.get(given, "") if given or span.name != "call_llm" else "model"


def agent_of(span: Span) -> str:
    name = name_in(span.attributes, "gen_ai.agent.name", "agent.name", "agent_name")
    if name or kind_of(span) != "agent":
        return name
    name = name_in(span.attributes, "graph.node.id", "traceloop.entity.name")
    return name or span.name.removeprefix("invoke_agent ")


def node_of(span: Span) -> str:
    """The LangGraph node at the top of the graph, which is an agent in a team of agents."""
    metadata = object_of(parsed(span.attributes.get("metadata")))
    place = name_in(metadata, "langgraph_checkpoint_ns", "langgraph_node")
    traceloop = "traceloop.association.properties.langgraph_node"
    return (place or name_in(span.attributes, traceloop)).partition(":")[0]


def call_of(span: Span) -> Spent | None:
    """Its speaker is left empty, as an enclosing span may name it."""
    fields = span.attributes
    usage = {name: first_of(fields, *keys) for name, keys in _COUNT_KEYS.items()}
    if all(count is None for count in usage.values()):
        return None
    call = read_usage(
        usage,
        provider=name_in(fields, *_PROVIDER_KEYS).lower() or None,
        model=model_of(span) or None,
        tier=name_in(fields, *_TIER_KEYS) or None,
    )
    at = span.end or span.start
    return Spent(speaker="", call=call, cost=_cost(fields), at=at) if call.tokens else None


def model_of(span: Span) -> str:
    return name_in(span.attributes, *_MODEL_KEYS)


def counts_of(span: Span) -> Json:
    prefixes = ("gen_ai.usage.", "llm.token_count.")
    return {key: value for key, value in span.attributes.items() if key.startswith(prefixes)}


def _cost(fields: Json) -> float | None:
    total = chat.amount_of(
        first_of(fields, "gen_ai.usage.cost", "llm.cost.total", "operation.cost")
    )
    parts = [
        chat.amount_of(fields.get(f"gen_ai.usage.{side}_cost")) for side in ("input", "output")
    ]
    return sum(filter(None, parts)) if total is None and any(parts) else total


def output_of(span: Span) -> str:
    """What the model wrote, tool calls included. Empty if the trace did not record it."""
    return next(filter(None, _outputs(span)), "")


def _outputs(span: Span) -> Iterator[str]:
    fields = span.attributes
    yield _text(fields.get("gen_ai.output.messages"))
    for prefix in _OUTPUT_PREFIXES:
        keys = [key for key in fields if key.startswith(prefix) and _OUTPUT_KEY.search(key)]
        texts = [key for key in keys if key.endswith(("content", "text")) and fields[key]]
        yield "\n".join(str(fields[key]) for key in texts or keys)
    for name, event in span.events:
        if (
            name in ("gen_ai.choice", "gen_ai.content.completion")
            or "gen_ai.output.messages" in event
        ):
            keys = ["gen_ai.output.messages", "gen_ai.completion", "gen_ai.event.content"]
            yield _text(first_of(event, *keys, "message", "message.content", "content"))
    for key in ("gen_ai.completion", "gen_ai.output", "ai.response.text", "output.value"):
        yield _text(fields.get(key))
    yield _text(object_of(parsed(fields.get("gcp.vertex.agent.llm_response"))).get("content"))


def _text(value: object) -> str:
    """The text of a message or a list of them. Any other value is given as it is."""
    found = parsed(value)
    messages = [found] if isinstance(found, dict) else chat.objects_in(found)
    messages = [object_of(each.get("message")) or each for each in messages]
    texts = (chat.content_of(first_of(each, "parts", "content", "text")).text for each in messages)
    text = "\n".join(filter(None, texts))
    return text or (value if isinstance(value, str) else chat.json_text(value) if value else "")
