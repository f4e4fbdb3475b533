"""All the model calls that one conversation of Claude Code or Codex has on disk."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import frozen

from callboard.actors.model_call import ModelCall

from .program_calls import CALL_LINES, CallReader, call_id
from .program_files import Fields, claude_subagent_files, read_lines


@frozen(kw_only=True)
class ConversationFiles:
    program: Literal["claude", "codex"]
    folder: str  # it has all of that program's conversations
    id: str

    def calls_since(self, since: float) -> dict[str, ModelCall]:
        """By `call_id`, oldest first, with those of its subagents."""
        began: dict[str, float] = {}
        calls: dict[str, ModelCall] = {}
        files = self._claude_files() if self.program == "claude" else self._codex_files(since)
        for path, thread in files:
            reader = CallReader()
            with suppress(FileNotFoundError):
                for line in read_lines(path, wanted=CALL_LINES):
                    call, key = reader.read(line), call_id(line)
                    # A Codex subagent's file may begin with a copy of its parent's.
                    if call and key and line.get("payload", "thread_id") == thread:
                        began[key] = min(line.at or 0, began.get(key, line.at or 0))
                        calls[key] = max(call, calls.get(key, call), key=lambda each: each.tokens)
        return {
            key: calls[key] for key in sorted(began, key=began.__getitem__) if began[key] >= since
        }

    def _claude_files(self) -> Iterator[tuple[Path, None]]:
        for session in Path(self.folder).glob(f"*/{self.id}.jsonl"):
            yield from ((path, None) for path in (session, *claude_subagent_files(session)))

    def _codex_files(self, since: float) -> Iterator[tuple[Path, str | None]]:
        """Each with its thread. A subagent's names the conversation only in its first line."""
        for path in Path(self.folder).rglob("rollout-*.jsonl"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime >= since - 2:  # some file systems round it down
                    about = next(read_lines(path), Fields(None)).part("payload")
                    if self.id in (about.get("id"), about.get("session_id")):
                        yield path, about.text("id")
