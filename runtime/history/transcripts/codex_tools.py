"""The tool calls in a Codex rollout, and whether each failed."""

import re

from callboard.models.program_files import Fields

from .chat_fields import parsed
from .entries import ToolAnswered, ToolAsked
from .program_files import text_of

_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)
_FAILURE = re.compile(
    r"(\w+ )?(verification )?failed|unsupported call|aborted by user|execution error"
)
# These change with each run, even of a command that prints the same.
_HEADER = re.compile(
    r"\A(?:(?:Chunk ID|Wall time|Original token count): .*\n|(Process .*\n|Exit .*\n))+"
)
_STATUSES = {"completed": False, "failed": True, "declined": True}


class ToolReader:
    """Give it one file's lines in order. An event may say how a call ended, before its output."""

    def __init__(self, speaker: str) -> None:
        self._speaker = speaker
        self._failed: dict[str, bool] = {}  # by id

    def read(self, line: Fields) -> ToolAsked | ToolAnswered | None:
        item = line.part("payload") if line.get("payload") else line  # the first releases' are bare
        kind, id = item.text("type") or "", item.text("call_id") or ""
        if line.get("type") == "event_msg":
            self._note_end(item.part("item") if item.get("item") else item)
        elif kind.endswith("_call_output"):
            return self._answer(id, item.get("output"), line.at)
        elif kind.endswith("_call"):
            return ToolAsked(
                speaker=self._speaker,
                name=item.text("name") or kind.removesuffix("_call"),
                arguments=item.get("arguments") or item.get("input") or item.get("action"),
                id=id or item.text("id") or kind,
                at=line.at,
            )
        return None

    def _note_end(self, event: Fields) -> None:
        failed = _STATUSES.get(event.text("status") or "")
        if isinstance(code := event.get("exit_code"), int):
            failed = code != 0
        elif isinstance(success := event.get("success"), bool):
            failed = not success
        if failed is not None and (id := event.text("call_id") or event.text("id")):
            self._failed[id] = failed

    def _answer(self, id: str, output: object, at: float | None) -> ToolAnswered:
        wrapped, failed = Fields(parsed(output)), self._failed.pop(id, None)
        text = text_of(output) or text_of(wrapped.get("content"))
        if isinstance(code := wrapped.get("metadata", "exit_code"), int):
            text, failed = text_of(wrapped.get("output")), code != 0
        elif found := _EXIT_CODE.search(text.partition("\nOutput:")[0]):
            text, failed = _HEADER.sub(r"\1", text), found[1] != "0"
        elif failed is None and _FAILURE.match(text):
            failed = True
        return ToolAnswered(id=id, result=text, failed=failed, at=at)
