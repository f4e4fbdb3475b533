"""`callboard extract`: one job or thread of a log as a scenario."""

from pathlib import Path
from typing import Annotated

import typer

from callboard.actors.errors import BadArgument
from callboard.core.base.private_files import is_stdout, private_stdout, write_private
from callboard.testing.extract.scenario import extract_scenario

from .log_options import opened
from .output import print_error


def extract(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A log or an export.")],
    job: Annotated[
        str | None, typer.Option("--job", metavar="ID", help="This job, with its children.")
    ] = None,
    thread: Annotated[
        str | None, typer.Option("--thread", metavar="ID", help="This thread.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write it here, and do not print it."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Write a scenario that reproduces one job or thread, with its expectations."""
    if (job is None) == (thread is None):
        raise BadArgument("give either --job ID or --thread ID: `callboard log` shows the ids")
    if output and is_stdout(output):
        output = None
    with opened([log], None) as (history,):
        if output and output.exists():
            if isinstance(history.path, Path) and output.samefile(history.path):
                raise BadArgument(f"{output} is the log itself: name another file")
            if not (force or output.is_fifo() or output.is_char_device()):
                raise BadArgument(f"{output} exists: name another file, or add --force")
        extracted = extract_scenario(history, job or thread or "", is_job=job is not None)
    for note in extracted.notes:
        print_error(f"not reproduced: {note}")
    if output:
        write_private(output, extracted.text.encode())
    else:
        private_stdout().write(extracted.text)
