"""Usage, from the transcript that Codex writes for each thread.

Its notifications will not do: they name no model, and come only when a request's tools have ended.
"""

import json
from datetime import datetime
from pathlib import Path

from callboard.models.program_files import Fields, codex_usage

from ..driver import ModelUsage


class UsageReader:
    def __init__(self, thread: str, path: Path, since: datetime) -> None:
        self._thread, self._path, self._since = thread, path, since
        self._offset = 0

    def read(self) -> list[ModelUsage]:
        """The model requests that have ended since the last call."""
        if not self._path.exists():  # until the thread's first turn
            return []
        found = []
        with self._path.open("rb") as transcript:
            transcript.seek(self._offset)
            for line in transcript:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                if b'"token_usage_record"' in line and (usage := self._usage(line)):
                    found.append(usage)
        return found

    def _usage(self, line: bytes) -> ModelUsage | None:
        try:
            record = Fields(json.loads(line))
        except ValueError:  # Codex was killed as it wrote this line
            return None
        usage = codex_usage(record)
        # A transcript also has what earlier runs used, and a subagent's may copy its parent's.
        if (
            usage is None
            or record.get("payload", "thread_id") != self._thread
            or (record.at or 0) < self._since.timestamp()
        ):
            return None
        return ModelUsage(
            model=usage.model,
            input=usage.input,
            output=usage.output,
            cache_read=usage.cache_read,
            cache_write=usage.cache_write,
            key=usage.id,
        )
