"""The files in which Claude Code and Codex keep a conversation: JSON Lines that grow."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from attrs import frozen

from .usage import count_of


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
        return count_of(self.get(*keys))

    @property
    def at(self) -> float | None:
        try:
            return datetime.fromisoformat(self.text("timestamp") or "").timestamp()
        except ValueError:
            return None


@frozen(kw_only=True)
class Line(Fields):
    start: int  # in bytes
    end: int


def read_lines(
    path: Path, offset: int = 0, wanted: re.Pattern[bytes] | None = None
) -> Iterator[Line]:
    """From `offset` on. A last line that is still being written is left for the next reading.

    A line in which `wanted` is not found is not parsed, and has no fields.
    """
    with path.open("rb") as file:
        file.seek(offset)
        for raw in file:
            is_whole, value = raw.endswith(b"\n"), None
            try:
                if not wanted or not is_whole or wanted.search(raw):
                    value = json.loads(raw)
            except (ValueError, RecursionError):
                if not is_whole:
                    return
            end = offset + len(raw)
            yield Line(start=offset, end=end, value=value)
            offset = end


def claude_subagent_files(session: Path) -> list[Path]:
    """The session's own calls, such as a compaction, are filed as if they were a subagent's."""
    folder = session.with_suffix("") / "subagents"
    return [*sorted(folder.rglob("*.jsonl")), *folder.glob("model-calls/*.jsonl.record")]
