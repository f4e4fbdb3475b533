"""Choosing a file's format, and reading a file or a folder with it."""

import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from attrs import evolve

from callboard.actors.config import Config
from callboard.actors.errors import BadArgument, LogError
from callboard.actors.names import listed

from . import CLAUDE_CODE, FORMATS, PLAIN, Format, claude_code, jsonl_messages
from .entries import Conversation, Entry, Message, Skipped, by_time
from .input_file import InputFile
from .quick_lines import first_object
from .spool import Spool
from .survey import Survey
from .tool_pairs import paired

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")


def format_named(name: str) -> Format:
    for known in FORMATS:
        if known.name == str(name).strip().lower():
            return known
    raise BadArgument(f"there is no format {reprlib.repr(name)}. {_known_formats()}")


def _known_formats() -> str:
    width = max(len(known.name) for known in FORMATS)
    rows = (f"  {known.name:{width}}  {known.description}" for known in FORMATS)
    return "\n".join(("The known formats are:", *rows))


def is_session(path: Path) -> bool:
    """Whether it is a program's session, which others may repeat after a resume or a fork."""
    if path.suffix != ".jsonl" or not os.path.isfile(path):
        return False
    line = first_object(InputFile(path))
    is_claudes = claude_code.is_own_line(line) or {"type", "sessionId"} <= line.keys()
    return "from" not in line and (is_claudes or line.get("type") == "session_meta")


def survey_of(
    file: InputFile, format: Format | None, config: Config, only: Sequence[Path] = ()
) -> Survey:
    """Of a folder, it reads `only` those files if any are given."""
    path = file.path
    if path.is_dir():
        survey = Survey(file, config.prices, is_plain=False)
        survey.read(_folder_entries(file, only or _files_in(path), format))
        return survey
    chosen = format or _format_of(file)
    if chosen is None:
        problem = f"{path} is not a callboard log, an export, or a transcript in a known format"
        raise LogError(f"{problem}. If it is one of these, give --format. {_known_formats()}")
    survey = Survey(file, config.prices, is_plain=chosen is PLAIN)
    survey.read(_entries(file, chosen))
    if format and not (survey.addressings or survey.calls):
        raise LogError(f"{path} has no messages in the format {format.name}: leave out --format")
    return survey


def _format_of(file: InputFile) -> Format | None:
    try:
        return _detect(file) or (PLAIN if jsonl_messages.is_attempt(file) else None)
    except LogError as error:
        with file.lines(quiet=True) as lines:
            if lines.opens_with("{") or lines.opens_with("["):
                raise  # damaged JSON, whose format is not the problem
        raise LogError(f"{error}\n{_known_formats()}") from None


def _detect(file: InputFile) -> Format | None:
    # A folder may have thousands of sessions, and `sniff` reads much of each.
    if claude_code.is_own_line(line := first_object(file)) and "from" not in line:
        return CLAUDE_CODE
    return next((known for known in FORMATS if known.sniff(file)), None)


def _entries(file: InputFile, format: Format) -> Iterator[Entry]:
    try:
        # The formats that read files together pair their own tool calls.
        is_paired = format is PLAIN or format.read_together
        yield from format.read(file) if is_paired else paired(format.read(file))
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        # Any JSON may be in any place of another system's file.
        raise file.error(f"it does not have the shape of {format.name} ({error!r})") from error
    if file.non_objects:
        is_printed = file.has_indented_objects
        what = "lines of other output" if is_printed else "values that are not JSON objects"
        yield Skipped(what, file.non_objects)


def _folder_entries(
    folder: InputFile, paths: Sequence[Path], format: Format | None
) -> Iterator[Entry]:
    """Only reading a file tells which others it brings, so each is read before any is merged."""
    spools: dict[Path, Spool[Entry]] = {}
    unknown: dict[Path, str] = {}
    brought: set[Path] = set()
    together: dict[Callable[[Sequence[InputFile]], Iterable[Entry]], list[InputFile]] = {}
    for path in paths:
        file = InputFile(path, set(), folder.scratch)
        real = file.real_path
        if real in brought or real in spools:
            continue
        try:
            chosen = _detect(file) if format is None else format if format.sniff(file) else None
        except LogError as error:
            file.warn("left out", f"it was left out of the folder. {error}")
            chosen = None
        if chosen is None:
            unknown[real] = str(path.relative_to(folder.path))
            continue
        if chosen.read_together:
            # A new InputFile, so that a large folder's `head`s are not all kept.
            fresh = folder.sibling(path)
            fresh.real_path = real
            together.setdefault(chosen.read_together, []).append(fresh)
            continue
        spools[real] = spool = Spool[Entry](folder.scratch)
        if chosen is not PLAIN:  # which may be one agent's part of a team's talk
            spool.add(Conversation(str(path)))
        for entry in _entries(file, chosen):
            if isinstance(entry, Message):
                spool.add(_within(len(spools), entry), len(entry.body))
            elif isinstance(entry, Conversation):
                spool.add(Conversation(f"{path} {entry.name}"))
            else:
                spool.add(entry)
        spool.flush()
        brought |= file.included - {real}
    if not (spools or together):
        problem = f"{folder.path} is a folder with no transcript in it"
        raise LogError(f"{problem}: give a log's own file, or a transcript. {_known_formats()}")
    streams: list[Iterable[Entry]] = [
        s.drain() for path, s in spools.items() if path not in brought
    ]
    streams += (read(files) for read, files in together.items())
    yield from streams[0] if len(streams) == 1 else by_time(streams)
    brought |= folder.included
    if names := [name for path, name in unknown.items() if path not in brought]:
        yield Skipped(f"files in no known format, namely {listed(names)}", len(names))


def _files_in(folder: Path) -> list[Path]:
    """A session's file comes before the files in its subfolders."""
    paths = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    wanted = (p for p in paths if p.suffix.lower() in _SUFFIXES and not p.name.startswith("."))
    return sorted(filter(Path.is_file, wanted), key=lambda path: (len(path.parts), path))


def _within(file_number: int, message: Message) -> Message:
    """An id means something only in its own file."""
    return evolve(
        message,
        id=message.id and f"{file_number} {message.id}",
        reply_to=message.reply_to and f"{file_number} {message.reply_to}",
        line=None,
    )
