"""`callboard report`: one HTML file that shows a log."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from callboard.actors.errors import BadArgument
from callboard.files.config import load_config
from callboard.history import in_order
from callboard.history.describe import counted
from callboard.history.source import notes_of_all
from callboard.report.page import report_page
from callboard.report.page_data import report_of, what_if

from .log_options import FormatOption, LogsArgument, opened
from .output import JsonFlag, print_json, print_line
from .progress import progress

_SQLITE = b"SQLite format 3"
_JSON_LINES = b'{"'
_PAGE = b"<!doctype html>"


def report(
    logs: LogsArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    config: Annotated[
        str | None,
        typer.Option(
            "--config",
            metavar="CONFIG",
            help="Also show what the run would have cost under this file or ready-made config. "
            "For a transcript, it also gives the groups' `members`.",
        ),
    ] = None,
    format: FormatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one HTML page of the team, its threads and its costs. It opens offline."""
    output = Path(os.path.expanduser(output))
    _check_output(output, [*logs, *filter(None, [config])])
    settings = load_config(config)
    with opened(logs, settings, format=format) as histories:
        total = sum(history.total or 0 for history in histories)
        with progress(in_order(h.records() for h in histories), total, "reading") as placed:
            data = report_of(histories, placed)
        data["notes"] = [*notes_of_all(histories), *data["notes"]]
        what_ifs: list[dict[str, Any]] = []
        for history in histories if config else ():
            with progress(history.records(), history.total, "replaying") as records:
                what_ifs.append(what_if(history, records, Path(str(config)).name, settings))
    size = output.write_bytes(report_page(data | {"what_ifs": what_ifs}).encode())
    if as_json:
        facts = {"report": str(output), "report_bytes": size, "notes": data["notes"]}
        print_json(data["usage"] | facts)
        return
    spent = ", ".join(counted(data["usage"][f"{noun}s"], noun) for noun in ("send", "turn"))
    print_line(f"Wrote {output} ({spent}, {size / 1000:,.0f} kB)")
    for note in data["notes"]:
        print_line(note)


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
