"""`callboard export`: a log as versioned JSON Lines."""

from typing import Annotated

import typer

from callboard.core.base.private_files import private_stdout
from callboard.history.export import export_lines

from .log_options import FormatOption, MembersOption, reading
from .output import print_error
from .progress import progress


def export(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A log, an export or a transcript.")],
    config: MembersOption = None,
    format: FormatOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Changes nothing: an export is always JSON Lines.")
    ] = False,
) -> None:
    """Print a log as JSON Lines, which every command that reads a log reads too."""
    with (
        reading([log], config, format=format) as (history,),
        progress(history.records(), history.total, "exporting", printing=True) as records,
    ):
        for note in history.notes:
            print_error(f"note: {note}")
        output = private_stdout()
        for line in export_lines(history, records):
            output.write(f"{line}\n")
