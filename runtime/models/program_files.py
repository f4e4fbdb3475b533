"""Where Claude Code and Codex write a model call's tokens, for all that read their transcripts."""

from datetime import datetime
from pathlib import Path
from typing import Any

from attrs import frozen


@frozen
class Fields:
    """A JSON value that may lack any field, since these formats change with each release."""

    value: Any

    def get(self, *keys: str) -> Any:
        """The value under nested keys, or `None`."""
        value = self.value
        for key in keys:
            if type(value) is not dict:
                return None
            value = value.get(key)
        return value

    def part(self, *keys: str) -> "Fields":
        return Fields(self.get(*keys))

    def parts(self, *keys: str) -> list["Fields"]:
        value = self.get(*keys)
        return [Fields(each) for each in value] if isinstance(value, list) else []

    def text(self, *keys: str) -> str | None:
        value = self.get(*keys)
        return value if isinstance(value, str) and value else None

    def count(self, *keys: str) -> int:
        """A file that went through another tool may have 12 as 12.0, or as text."""
        value = self.get(*keys)
        try:
            return max(int(value), 0) if type(value) in (int, float, str) else 0
        except (ValueError, OverflowError):
            return 0

    @property
    def at(self) -> float | None:
        try:
            return datetime.fromisoformat(self.text("timestamp") or "").timestamp()
        except ValueError:
            return None


@frozen(kw_only=True)
class CallUsage:
    id: str | None = None
    model: str | None = None
    input: int = 0  # with the cached tokens
    output: int = 0  # with the reasoning
    cache_read: int = 0
    cache_write: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output


def claude_subagent_files(session: Path) -> list[Path]:
    return sorted((session.with_suffix("") / "subagents").rglob("*.jsonl"))


def claude_usage(response: Fields) -> CallUsage:
    """A call has a line for each block of its reply. An early one may undercount its output."""
    read = response.count("usage", "cache_read_input_tokens")
    written = response.count("usage", "cache_creation_input_tokens")
    return CallUsage(
        id=response.text("id"),
        model=response.text("model"),
        input=response.count("usage", "input_tokens") + read + written,
        output=response.count("usage", "output_tokens"),
        cache_read=read,
        cache_write=written,
    )


def codex_usage(line: Fields) -> CallUsage | None:
    """The call that a line records, if it records one."""
    if line.get("type") != "token_usage_record":
        return None
    record = line.part("payload")
    return codex_counts(record.part("usage"), record.text("model"), record.text("response_id"))


def codex_counts(counts: Fields, model: str | None = None, id: str | None = None) -> CallUsage:
    return CallUsage(
        id=id,
        model=model,
        input=counts.count("input_tokens"),
        output=counts.count("output_tokens"),
        cache_read=counts.count("cached_input_tokens"),
        cache_write=counts.count("cache_write_input_tokens"),
    )
