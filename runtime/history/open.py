"""Telling a log from an export from a transcript."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile

from callboard.actors.errors import LogError
from callboard.actors.events import Event
from callboard.core.config.board import ConfigSource, load_config
from callboard.core.log.location import Database, LogPath, location_of
from callboard.core.log.sqlite_file import BlankLog, NotADatabase, as_log_error
from callboard.core.log.store import Reader

from . import export
from .jsonl import JsonLines
from .source import History
from .stored_log import StoredHistory
from .transcripts.detect import format_named, survey_of
from .transcripts.input_file import InputFile
from .transcripts.jsonl_messages import LONGEST_LINE
from .transcripts.spool import Scratch
from .transcripts.to_records import TranscriptHistory

_MOST_IN_MEMORY = 1 << 20


def read_log(
    path: LogPath, *, config: ConfigSource = None, format: str | None = None
) -> Iterator[Event]:
    """Yield each event of a log, an export, a transcript or a folder of transcripts, in order.

    `config` gives the `members` of a transcript's groups, and `format` names its format, which is
    otherwise told by its content. The file is opened at the first event, read as a stream up to
    the end it had then, and never changed. A file that cannot be read raises `LogError`; a torn
    last line is a `LogWarning`.
    """
    with open_history(path, config=config, format=format) as history:
        for record in history.records():
            yield from record.events


@contextmanager
def open_history(
    path: LogPath,
    *,
    config: ConfigSource = None,
    format: str | None = None,
    with_tools: bool = True,
    only: Sequence[Path] = (),
) -> Iterator[History]:
    """The options matter only to a transcript, which takes the config's groups and prices.

    Without `with_tools` it may lack its tool calls, and opens sooner. `only` names the files to
    read of a folder.
    """
    file, settings = location_of(path), load_config(config)
    chosen = None if format is None else format_named(format)
    with ExitStack() as stack:
        if isinstance(file, Database):
            yield StoredHistory(stack.enter_context(Reader(file)))
            return
        history = None if file.is_dir() else _open_own(file, stack)
        if history is None:
            scratch = Scratch(stack.enter_context(SpooledTemporaryFile(_MOST_IN_MEMORY)))
            given = InputFile(file, scratch=scratch, with_tools=with_tools)
            history = TranscriptHistory(survey_of(given, chosen, settings, only), settings)
        yield history


def _open_own(path: Path, stack: ExitStack) -> History | None:
    """A log or an export."""
    with as_log_error(path, "read"):
        if path.exists() and not path.is_file():
            raise LogError(f"{path} is a pipe or a device: save it to a file, and give that")
    try:
        return StoredHistory(stack.enter_context(Reader(path)))
    except BlankLog:
        # A blank database may be a log that this process is creating. Opening and closing it as
        # a plain file would drop the process's SQLite locks.
        raise
    except NotADatabase:
        pass
    with as_log_error(path, "read"):
        lines = JsonLines(path, stack.enter_context(io.FileIO(path)))
    is_export = lines.opens_with(export.OPENING)
    keys = {} if is_export else lines.first_object(LONGEST_LINE)
    if is_export or keys.get("format") == export.NAME:
        for number, header in lines.objects(export.DECODER, export.LONGEST_LINE):
            return export.ExportedHistory(lines, number, header)
    elif {"n", "command", "events"} <= keys.keys():
        raise lines.error(1, "this is an export without its header line: put that back")
    return None
