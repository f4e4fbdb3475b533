"""Charges an agent for the model calls that its transcripts have gained.

It sends each call's tokens and the server prices them, as the price list is slow to import.
"""

import time
from contextlib import suppress
from pathlib import Path

from attrs import Factory, asdict, define, evolve, frozen

from callboard.actors.model_call import ModelCall
from callboard.models.program_calls import CALL_LINES, CallReader, call_id, echoed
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
    is_echo: bool  # so the subagent's own file, if there is one, may have a higher count


@frozen
class _Gain:
    """What a file has that was not reported."""

    calls: dict[str, _Written]
    offset: int  # where the next reading begins
    unfinished: str | None = None  # the last call, left out as a line to come may raise its tokens


class UsageReporter:
    """Offsets save reading. A call's id, as its charge's key, stops it from counting twice."""

    def __init__(self, home: Home, alias: str) -> None:
        self._home, self._alias = home, alias
        self._file = StateFile(home, f"usage-{alias}", _Record)

    def follow(self, program: Program, transcript: Path, since: float) -> None:
        name = str(transcript)
        taken = {} if name in self._file.read().transcripts else self._take_over(transcript)
        with self._file.editing() as record:
            known = record.transcripts
            known |= taken
            progress = known.pop(name, None) or _Progress(program, since)
            known[name] = progress
            for oldest in list(known)[:-_MOST_TRANSCRIPTS]:
                del known[oldest]

    def _take_over(self, transcript: Path) -> dict[str, _Progress]:
        """A conversation may be resumed under another alias, and then only that one reads on."""

        def names_in(record: _Record) -> list[str]:
            own = {transcript, transcript.with_suffix("")}  # the folder has its subagents' files
            return [n for n in record.transcripts if own & {Path(n), *Path(n).parents}]

        taken: dict[str, _Progress] = {}
        for path in self._home.path.glob("usage-*.json"):
            other = StateFile(self._home, path.stem, _Record)
            if path.stem != f"usage-{self._alias}" and names_in(other.read()):
                with other.editing() as record:
                    taken |= {name: record.transcripts.pop(name) for name in names_in(record)}
        return taken

    def send(self) -> None:
        """Includes what a killed client left unreported. With no server, it is kept for later."""
        with suppress(NoServer), self._file.editing() as record:
            for name, progress in record.transcripts.items():
                self._send_conversation(Path(name), progress)

    def _send_conversation(self, transcript: Path, progress: _Progress) -> None:
        """A call may be in several of its files, and only its first charge counts."""
        paths = [transcript]
        if progress.program is Program.CLAUDE:
            paths += claude_subagent_files(transcript)
        gains: dict[str, _Gain] = {}
        for path in paths:
            with suppress(FileNotFoundError):  # not written yet, or cleaned up
                gains[str(path)] = _read_gain(path, progress)
        unfinished = {gain.unfinished for gain in gains.values()}
        calls: dict[str, ModelCall] = {}
        for gain in gains.values():
            for id, written in gain.calls.items():
                is_new = written.at is None or written.at >= progress.since
                if is_new and not (written.is_echo and id in unfinished):
                    calls[id] = _fuller(written.call, calls.get(id))
        self._charge(calls)
        progress.offsets |= {path: gain.offset for path, gain in gains.items()}

    def _charge(self, calls: dict[str, ModelCall]) -> None:
        charges = [{"key": id, "call": asdict(call)} for id, call in calls.items()]
        for start in range(0, len(charges), MOST_CHARGES):
            with hook_client(self._home, self._alias) as client:
                client.post("/api/charges", {"charges": charges[start : start + MOST_CHARGES]})


def _read_gain(path: Path, progress: _Progress) -> _Gain:
    status, offset = path.stat(), progress.offsets.get(str(path), 0)
    if status.st_size == offset:
        return _Gain({}, offset)
    if status.st_size < offset:
        offset = 0  # it was rewritten
    reader = progress.readers.setdefault(str(path), CallReader())
    found: dict[str, _Written] = {}
    unfinished = None
    for line in read_lines(path, offset, CALL_LINES):
        offset = line.end
        if (call := reader.read(line)) and call.tokens and (id := call_id(line)):
            echo = echoed(line)
            first = found.get(id) or _Written(call, line.at, line.start, is_echo=bool(echo))
            found[id] = evolve(first, call=_fuller(call, first.call), at=line.at)
            reply = (echo or line).part("message")
            unfinished = id if reply.value and reply.get("stop_reason") is None else None
    if unfinished and time.time() < status.st_mtime + _SETTLED_SECONDS:
        offset = found.pop(unfinished).start
        return _Gain(found, offset, unfinished)
    return _Gain(found, offset)


def _fuller(call: ModelCall, other: ModelCall | None) -> ModelCall:
    return other if other and other.tokens > call.tokens else call
