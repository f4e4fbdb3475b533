"""Charges an agent for the model calls that its transcripts have gained.

It sends each call's tokens and the server prices them, as the price list is slow to import.
"""

import time
from contextlib import suppress
from pathlib import Path

from attrs import Factory, asdict, define, frozen

from callboard.actors.model_call import ModelCall
from callboard.models.program_calls import CALL_LINES, CallReader, call_id
from callboard.models.program_files import claude_subagent_files, read_lines
from callboard.server.project.client import NoServer
from callboard.server.project.defaults import MOST_CHARGES
from callboard.server.project.home import Home
from callboard.server.project.wait_for_mail import hook_client

from .program import Program
from .state_file import StateFile

_MOST_TRANSCRIPTS = 50  # followed for one alias
_SETTLED_SECONDS = 60  # after which a call that was cut short will get no more lines


@define
class _Progress:
    program: Program
    since: float  # earlier calls were made by an earlier client
    offsets: dict[str, int] = Factory(dict)  # bytes reported of its file and its subagents'
    readers: dict[str, CallReader] = Factory(dict)  # each as it was at its file's offset


@define
class _Record:
    transcripts: dict[str, _Progress] = Factory(dict)  # the latest last


@frozen
class _Written:
    call: ModelCall
    at: float | None
    start: int  # where its first line is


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
        reader = progress.readers.setdefault(str(path), CallReader())
        found: dict[str, _Written] = {}
        unfinished = None  # the last call, if a line that is still to come may raise its tokens
        for line in read_lines(path, offset, CALL_LINES):
            offset = line.end
            if (call := reader.read(line)) and call.tokens and (id := call_id(line)):
                first = found.get(id) or _Written(call, line.at, line.start)
                fuller = call if call.tokens >= first.call.tokens else first.call
                found[id] = _Written(fuller, line.at, first.start)
                is_open = line.get("message") and line.get("message", "stop_reason") is None
                unfinished = id if is_open else None
        if unfinished and time.time() < status.st_mtime + _SETTLED_SECONDS:
            offset = found.pop(unfinished).start
        since = progress.since
        self._charge({id: w.call for id, w in found.items() if w.at is None or w.at >= since})
        progress.offsets[str(path)] = offset

    def _charge(self, calls: dict[str, ModelCall]) -> None:
        charges = [{"key": id, "call": asdict(call)} for id, call in calls.items()]
        for start in range(0, len(charges), MOST_CHARGES):
            with hook_client(self._home, self._alias) as client:
                client.post("/api/charges", {"charges": charges[start : start + MOST_CHARGES]})
