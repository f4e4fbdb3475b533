"""OpenTelemetry traces. A trace has no messages, so its prompt and each call's output are one."""

import re
from collections.abc import Iterator, Sequence

from attrs import define, evolve

from callboard.actors.tool_call import ToolCall

from . import otel_attributes as attributes
from . import otel_contents as contents
from .chat_fields import name_in
from .entries import (
    Conversation,
    Entry,
    Inferred,
    Member,
    Message,
    Skipped,
    Spent,
    ToolUsed,
    by_time,
    unreadable_counts,
)
from .input_file import InputFile
from .otel_spans import Span, spans_in
from .program_files import USER
from .totals import uncounted

_NO_PROMPT = "(its prompt is not recorded)"
_UNNAMED = "agent"


@define(kw_only=True, eq=False)
class _Node:
    """The little that is kept of a span until its parent, which is written later, has been read."""

    id: str
    parent_key: tuple[str, str]
    kind: str
    agent: str
    fallback_name: str
    call: Spent | None
    output: str
    prompt: str  # of a model call, or else the input of an agent or a chain
    tools: list[ToolCall]  # a tool's own call, or those that a model call asked for
    model: str
    response_id: str
    start: float | None
    end: float | None
    parent: "_Node | None" = None
    repeats_inner: bool = False  # a span within it has the same call
    in_call: bool = False  # a span around it has tokens


def sniff(file: InputFile) -> bool:
    return any(True for value in file.head for _ in spans_in(value))


def sniff_console(file: InputFile) -> bool:
    return file.has_indented_objects and sniff(file)


def read(file: InputFile) -> Iterator[Entry]:
    return read_together([file])


def read_together(files: Sequence[InputFile]) -> Iterator[Entry]:
    """One trace may be spread over the files of several services."""
    nodes = {}
    for file in files:
        # A copy for each, so that a large folder's documents are not all kept.
        for _, value in (file if len(files) == 1 else file.sibling(file.path)).objects():
            for span in spans_in(value):
                nodes[span.trace, span.id] = _node(span)
                yield from unreadable_counts(attributes.counts_of(span))
    ordered = _parents_first(nodes)
    _mark_repeats(ordered)
    calls = list(_without_twins(sorted(filter(_is_call, ordered), key=_end_of)))
    if not calls:
        raise files[0].error(
            f"none of its {len(nodes)} spans is a model call. Record the trace with an "
            "instrumentation that writes gen_ai or OpenInference attributes."
        )
    tools = list(filter(_is_tool, ordered))
    traces: dict[str, list[_Node]] = {}
    for node in sorted([*calls, *tools], key=_end_of):
        traces.setdefault(node.parent_key[0], []).append(node)
    spellings: dict[str, str] = {}
    yield from by_time(_trace(id, steps, spellings) for id, steps in traces.items())
    repeats = sum(node.call is not None for node in ordered) - sum(bool(n.call) for n in calls)
    counts = {
        "spans that repeat other spans' tokens": repeats,
        "spans that are no model call": len(nodes) - len(calls) - len(tools) - repeats,
    }
    yield from (Skipped(what, count) for what, count in counts.items() if count > 0)


def _trace(id: str, steps: list[_Node], spellings: dict[str, str]) -> Iterator[Entry]:
    """`steps` are its model calls and tool calls, in order."""

    def spelled(name: str) -> str:
        return spellings.setdefault(re.sub(r"[\s_-]", "", name).lower(), name)

    calls = [node for node in steps if _is_call(node)]
    if not calls:
        yield Skipped("traces with no model call")
        return
    prompt = _prompt_before(calls)
    data = None if prompt else {"trace": id}
    at = min((node.start for node in steps if node.start), default=None)
    yield Conversation(f"trace {id}")
    yield Member(name=USER, is_model=False)
    yield Message(sender=USER, body=prompt or _NO_PROMPT, data=data, at=at)
    speaker = spelled(calls[0].agent or calls[0].fallback_name or _UNNAMED)
    has_tool_spans = len(calls) < len(steps)
    for node in steps:
        is_call = _is_call(node)
        if is_call and not node.agent:
            yield Inferred(
                "the speaker of calls outside any agent's span, from the node or service"
            )
        if is_call or node.agent:
            speaker = spelled(node.agent or node.fallback_name or _UNNAMED)
        if is_call:
            yield from _entries(node, speaker)
        if node.kind == "tool" or not has_tool_spans:
            yield from (ToolUsed(speaker=speaker, tool=tool, at=node.end) for tool in node.tools)


def _prompt_before(calls: list[_Node]) -> str:
    """What the outermost span was given, since a model's own input may be a filled template."""
    node = min(calls, key=lambda node: (node.kind == "embedding", node.start or 0.0))
    prompt = node.prompt
    while node.parent is not None:
        node = node.parent
        prompt = node.prompt or prompt
    return prompt


def _end_of(node: _Node) -> float:
    return node.end or node.start or 0.0


def _node(span: Span) -> _Node:
    kind, call = attributes.kind_of(span), attributes.call_of(span)
    may_speak = call is not None or kind == "model"
    service = "" if span.service.startswith("unknown_service") else span.service
    tools = contents.tools_asked_in(span) if may_speak else []
    prompt = contents.prompt_of(span) if may_speak else contents.input_of(span)
    return _Node(
        id=span.id,
        parent_key=(span.trace, span.parent),
        kind=kind,
        agent=attributes.agent_of(span),
        fallback_name=attributes.node_of(span) or service if may_speak else "",
        call=call,
        output=attributes.output_of(span) if may_speak else "",
        prompt="" if kind == "tool" else prompt,
        tools=[contents.tool_of(span)] if kind == "tool" else tools,
        model=attributes.model_of(span),
        response_id=name_in(span.attributes, "gen_ai.response.id"),
        start=span.start,
        end=span.end,
    )


def _parents_first(nodes: dict[tuple[str, str], _Node]) -> list[_Node]:
    """Also gives each span its parent, and what it takes from it."""
    ordered: list[_Node] = []
    seen: set[_Node] = set()
    for start in nodes.values():
        line: list[_Node] = []
        node: _Node | None = start
        while node is not None and node not in seen:
            seen.add(node)
            line.append(node)
            node = nodes.get(node.parent_key)
        parent = None if node in line else node  # Broken ids can form a cycle.
        for child in reversed(line):
            if parent is not None:
                _inherit(child, parent)
            ordered.append(parent := child)
    return ordered


def _inherit(child: _Node, parent: _Node) -> None:
    child.parent = parent
    child.agent = child.agent or parent.agent
    child.in_call = parent.in_call or parent.call is not None
    if child.kind == "tool" and parent.kind == "model" and child.start and parent.end:
        parent.end = min(parent.end, child.start)  # Google's ADK runs a tool within the call's span
    inner, outer = child.call, parent.call
    if inner and outer and _sides(inner) == _sides(outer):
        child.output = child.output or parent.output
        cost = outer.cost if inner.cost is None else inner.cost
        call = evolve(
            inner.call,
            provider=inner.call.provider or outer.call.provider,
            model=inner.call.model or outer.call.model,
        )
        child.call = evolve(inner, call=call, cost=cost)


def _sides(spent: Spent) -> tuple[int, int]:
    return spent.call.whole_input, spent.call.output


def _mark_repeats(ordered: list[_Node]) -> None:
    # Google's ADK runs tools and other agents within the span of the call that asked for them.
    # Tokens beneath those belong to other calls.
    has_any: set[_Node] = set()
    has_own: set[_Node] = set()
    for node in reversed(ordered):
        node.repeats_inner = node in (has_own if node.kind == "model" else has_any)
        if node.parent is not None and (_is_call(node) or node in has_any):
            has_any.add(node.parent)
            if node.kind not in ("agent", "tool") and (_is_call(node) or node in has_own):
                has_own.add(node.parent)


def _is_call(node: _Node) -> bool:
    # A streamed call often has no tokens.
    is_uncounted = node.kind == "model" and not node.in_call
    return not node.repeats_inner and (node.call is not None or is_uncounted)


def _is_tool(node: _Node) -> bool:
    """Two instrumentations may record one call of a tool, one within the other."""
    if node.kind != "tool" or _is_call(node):
        return False
    outer = node.parent
    return not (outer and outer.kind == "tool" and outer.tools[0].name == node.tools[0].name)


def _without_twins(calls: list[_Node]) -> Iterator[_Node]:
    """Two instrumentations may record one call side by side, with the same response id."""
    ends: dict[tuple[str, str], float] = {}
    for node in calls:
        key = (node.parent_key[0], node.response_id)
        if node.call and node.response_id and node.start and node.end:
            if node.start < ends.get(key, 0.0):
                continue
            ends[key] = node.end
        yield node


def _entries(node: _Node, speaker: str) -> Iterator[Entry]:
    if node.call:
        yield evolve(node.call, speaker=speaker, at=node.end or node.start)
    else:
        yield uncounted(speaker, node.model, node.end or node.start)
    if node.kind == "embedding":
        yield Skipped("embeddings, whose tokens are counted")
        return
    if not node.output:
        yield Skipped("texts that a model call's span lacks")
    # The span's id keeps calls with no recorded text from passing as empty or repeated messages.
    data = None if node.output else {"span": node.id}
    yield Message(sender=speaker, body=node.output, data=data, at=node.end or node.start)
