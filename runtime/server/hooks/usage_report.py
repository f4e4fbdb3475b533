"""Charges an agent for the model calls that its transcripts have gained."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import Factory, define

from callboard.models.program_files import claude_subagent_files
from callboard.server.project.client import NoServer
from callboard.server.project.defaults import MOST_CHARGES
from callboard.server.project.home import Home
from callboard.server.project.wait_for_mail import hook_client

from . import claude_transcript, codex_transcript
from .program import Program
from .state_file import StateFile
from .transcript import Line, ModelCall, read_lines

_MOST_TRANSCRIPTS = 50  # followed for one alias
_SETTLED_SECONDS = 60  # after which a call that was cut short will get no more lines


@define
class _Progress:
    program: Program
    since: float  # earlier calls were made by an earlier client
    offsets: dict[str, int] = Factory(dict)  # bytes reported of its file and its subagents'


@define
class _Record:
    transcripts: dict[str, _Progress] = Factory(dict)  # the latest last


class UsageReporter:
    """Offsets save reading. A call's id, as its charge's key, stops it from counting twice."""

    def __init__(self, home: Home, alias: str) -> None:
        self._home, self._alias = home, alias
        self._file = StateFile(home, f"usage-{alias}", _Record)

    def follow(self, program: Program, transcript: Path, since: float) -> None:
        with self._file.editing() as record:
            known, name = record.transcripts, str(transcript)
            progress = known.pop(name, None) or _Progress(program, since)
            known[name] = progress
            for oldest in list(known)[:-_MOST_TRANSCRIPTS]:
                del known[oldest]

    def send(self) -> None:
        """Includes what a killed client left unreported. With no server, it is kept for later."""
        with suppress(NoServer), self._file.editing() as record:
            for name, progress in record.transcripts.items():
                files = [Path(name)]
                if progress.program is Program.CLAUDE:
                    files += claude_subagent_files(files[0])
                for path in files:
                    with suppress(FileNotFoundError):  # not written yet, or cleaned up
                        self._send_file(path, progress)

    def _send_file(self, path: Path, progress: _Progress) -> None:
        status, offset = path.stat(), progress.offsets.get(str(path), 0)
        if status.st_size == offset:
            return
        if status.st_size < offset:
            offset = 0  # it was rewritten

        def lines() -> Iterator[Line]:
            nonlocal offset
            for line in read_lines(path, offset):
                offset = line.end
                yield line

        reader = claude_transcript if progress.program is Program.CLAUDE else codex_transcript
        calls: list[ModelCall] = reader.model_calls(lines())
        if calls and not calls[-1].complete and time.time() < status.st_mtime + _SETTLED_SECONDS:
            offset = calls.pop().start
        self._charge([call for call in calls if call.at is None or call.at >= progress.since])
        progress.offsets[str(path)] = offset

    def _charge(self, calls: list[ModelCall]) -> None:
        charges = [{"key": call.id, "tokens": call.tokens, "model": call.model} for call in calls]
        for start in range(0, len(charges), MOST_CHARGES):
            with hook_client(self._home, self._alias) as client:
                client.post("/api/charges", {"charges": charges[start : start + MOST_CHARGES]})
