"""Usage, from the transcript that Codex writes for each thread.

Its notifications will not do: they name no model, and come only when a request's tools have ended.
"""

from datetime import datetime
from pathlib import Path

from callboard.actors.model_call import ModelCall
from callboard.models.conversation_files import ConversationFiles
from callboard.models.program_calls import CALL_LINES, CallReader, call_id
from callboard.models.program_files import read_lines


def files_of(thread: str, path: Path) -> ConversationFiles:
    """Codex files threads by the day, and a subagent may begin on a later one."""
    folder = next((each for each in path.parents if each.name == "sessions"), path.parent)
    return ConversationFiles(program="codex", folder=str(folder), id=thread)


class UsageReader:
    def __init__(self, thread: str, path: Path, since: datetime) -> None:
        self._thread, self._path, self._since = thread, path, since.timestamp()
        self._reader, self._offset = CallReader(), 0

    def read(self) -> list[tuple[str | None, ModelCall]]:
        """The model requests that have ended since the last call, each with its id."""
        if not self._path.exists():  # until the thread's first turn
            return []
        found = []
        for line in read_lines(self._path, self._offset, CALL_LINES):
            self._offset = line.end
            # A transcript also has what earlier runs used, and a subagent's may copy its parent's.
            if (
                (call := self._reader.read(line))
                and line.get("payload", "thread_id") == self._thread
                and (line.at or 0) >= self._since
            ):
                found.append((call_id(line), call))
        return found
