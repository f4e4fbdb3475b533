"""`callboard report`: one HTML file that shows a log."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from callboard.actors.config import Config
from callboard.actors.errors import BadArgument
from callboard.actors.plain_json import Json
from callboard.core.base.private_files import is_stdout, private_stdout, write_private
from callboard.core.config.board import load_config
from callboard.history import History, in_order
from callboard.history.describe import counted
from callboard.history.report.file_names import short_names, with_short_names
from callboard.history.report.page import report_page
from callboard.history.report.page_data import report_of
from callboard.history.report.size_limits import FULL, REPORT
from callboard.history.report.what_ifs import is_what_if, what_if
from callboard.history.source import notes_of_all
from callboard.history.transcripts.aliases import shared_members

from .log_options import FormatOption, LogsArgument, opened
from .output import JsonFlag, print_error, print_json, print_line
from .progress import progress

_SQLITE = b"SQLite format 3"
_JSON_LINES = b'{"'
_PAGE = b"<!doctype html>"


def report(
    logs: LogsArgument,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The page to write, or - for standard output."
        ),
    ] = "report.html",
    config: Annotated[
        list[str] | None,
        typer.Option(
            "--config",
            metavar="CONFIG",
            help="Also show what the run would have cost under this file or ready-made config. "
            "Repeat to compare. For a transcript, it also gives the groups' `members`.",
        ),
    ] = None,
    full: Annotated[
        bool,
        typer.Option("--full", help="Keep every message whole, however large the page gets."),
    ] = False,
    format: FormatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one HTML page of the team, its threads and its costs. It opens offline."""
    path = Path(os.path.expanduser(output))
    file = None if output == "-" or is_stdout(path) else path
    if file:
        _check_output(file, [*logs, *(config or ())])
    elif as_json:
        raise BadArgument(f"-o {output} and --json both need standard output: give -o a file")
    configs = {name: load_config(name) for name in config or ()}
    with opened(logs, shared_members(configs.values()), format=format) as histories:
        total = sum(history.total or 0 for history in histories)
        with progress(in_order(h.records() for h in histories), total, "reading") as placed:
            data = report_of(histories, placed, FULL if full else REPORT)
        import_notes = notes_of_all(histories)
        data["import_notes"] = with_short_names(import_notes, histories)
        data["what_ifs"] = _what_ifs(histories, configs)
    page = report_page(data).encode()
    if file:
        write_private(file, page)
    else:
        stream = private_stdout().buffer
        stream.write(page)
        stream.flush()
    notes = [*import_notes, *data["notes"]]
    if as_json:
        print_json(data["usage"] | {"report": str(file), "report_bytes": len(page), "notes": notes})
        return
    spent = ", ".join(counted(data["usage"][f"{noun}s"], noun) for noun in ("send", "turn"))
    say = print_line if file else print_error
    say(f"Wrote {file or 'the page'} ({spent}, {len(page) / 1000:,.0f} kB)")
    for note in notes:
        say(note)


def _what_ifs(histories: Sequence[History], configs: Mapping[str, Config]) -> list[Json]:
    names, runs = short_names(configs), []
    for history in histories:
        for path, config in configs.items():
            if is_what_if(history, config):
                with progress(history.records(), history.total, "replaying") as records:
                    runs.append(what_if(history, records, names[path], config))
    return runs


def _check_output(output: Path, inputs: Sequence[str]) -> None:
    """Checked before the long read. A mistake such as `-o team.db` must not destroy a log."""
    if output.is_dir():
        raise BadArgument(f"{output} is a folder: give -o a file, such as {output / 'report.html'}")
    if not output.parent.is_dir():
        raise BadArgument(f"there is no folder {output.parent}: create it, or give another -o")
    if not output.is_file():
        return
    given = [Path(os.path.expanduser(name)) for name in inputs]
    if any(path.exists() and path.samefile(output) for path in given):
        raise BadArgument(f"{output} is being read, and would be overwritten: give another -o")
    with output.open("rb") as file:
        start = file.read(max(len(_SQLITE), len(_PAGE)))
    if start.startswith((_SQLITE, _JSON_LINES)):
        raise BadArgument(f"{output} looks like a log, and would be lost: give another -o")
    if start and output.suffix.lower() not in (".html", ".htm") and not start.startswith(_PAGE):
        raise BadArgument(f"{output} is not a web page, and would be lost: give another -o")
