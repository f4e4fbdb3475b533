"""A conversation of a running Codex: whether it is in a turn, and how to start one."""

import subprocess
from contextlib import suppress
from pathlib import Path

from callboard.actors.errors import CallboardError
from callboard.models.program_files import read_lines

from .codex_transcript import TurnStatus, turns

_QUEUE_SECONDS = 120


class CodexThread:
    def __init__(self, id: str, transcript: Path | None) -> None:
        self.id = id
        self._transcript = transcript
        self._offset = 0
        self._turn = TurnStatus()

    def latest_turn(self) -> TurnStatus:
        """From the transcript, since Codex runs no hook when a turn fails."""
        if self._transcript:
            with suppress(FileNotFoundError):
                for line in read_lines(self._transcript, self._offset):
                    self._offset, self._turn = line.end, next(turns([line]), self._turn)
        return self._turn

    def queue(self, text: str) -> None:
        command = ["codex", "queue", f"--thread={self.id}", f"--message={text}"]
        try:
            subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_QUEUE_SECONDS,
                check=True,
            )
        except subprocess.SubprocessError as error:
            detail = getattr(error, "stderr", None) or error
            raise CallboardError(f"`codex queue` could not wake Codex: {detail}") from error
