"""Other systems' transcripts, as records. A format is one small file here, and one row below."""

from collections.abc import Callable, Iterable, Sequence

from attrs import frozen

from . import (
    atif,
    autogen,
    chat_list,
    claude_code,
    claude_inbox,
    codex,
    jsonl_messages,
    langchain,
    openai_agents,
    openhands,
    otel,
    pydantic_history,
    swe_agent,
)
from .entries import Entry
from .input_file import InputFile


@frozen
class Format:
    name: str  # for --format
    description: str
    sniff: Callable[[InputFile], bool]  # by `head` and `document`, which may hold any JSON
    read: Callable[[InputFile], Iterable[Entry]]  # called once for a file
    # For files that repeat each other. It gets all of a folder's whose formats have this reader.
    read_together: Callable[[Sequence[InputFile]], Iterable[Entry]] | None = None


PLAIN = Format(
    "plain",
    "`from`, `to` and `body`, as JSON lines or an array",
    jsonl_messages.sniff,
    jsonl_messages.read,
)
CLAUDE_CODE = Format(
    "claude-code",
    "a Claude Code session",
    claude_code.sniff,
    claude_code.read,
    claude_code.read_together,
)

# The first whose `sniff` is true reads the file, so the looser ones come last.
FORMATS: tuple[Format, ...] = (
    PLAIN,
    # Programs' sessions.
    CLAUDE_CODE,
    Format(
        "claude-inbox",
        "a Claude Code team's inbox",
        claude_inbox.sniff,
        claude_inbox.read,
        claude_code.read_together,
    ),
    Format("codex", "a Codex rollout", codex.sniff, codex.read, codex.read_together),
    # Coding agents' trajectories.
    Format("atif", "the Agent Trajectory Interchange Format", atif.sniff, atif.read),
    Format("swe-agent", "SWE-agent and mini-swe-agent", swe_agent.sniff, swe_agent.read),
    Format("openhands", "OpenHands events and evaluation outputs", openhands.sniff, openhands.read),
    # Traces and frameworks.
    Format(
        "otel-console",
        "OpenTelemetry's ConsoleSpanExporter",
        otel.sniff_console,
        otel.read,
        otel.read_together,
    ),
    Format(
        "otel",
        "OpenTelemetry: OTLP, Tempo, Jaeger, SDK dumps",
        otel.sniff,
        otel.read,
        otel.read_together,
    ),
    Format(
        "pydantic-ai",
        "pydantic-ai's message history",
        pydantic_history.sniff,
        pydantic_history.read,
    ),
    Format("autogen", "AutoGen results and team states", autogen.sniff, autogen.read),
    Format("langchain", "LangChain and LangGraph messages", langchain.sniff, langchain.read),
    Format(
        "openai-agents",
        "OpenAI Agents SDK items and run states",
        openai_agents.sniff,
        openai_agents.read,
    ),
    # Lists of chat messages.
    Format(
        "chat",
        "messages with a `name` or `role`: AG2, Magentic-One",
        chat_list.sniff,
        chat_list.read,
    ),
)
