"""`callboard rerun`: today's handlers against a log."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from callboard.actors.errors import BadArgument
from callboard.core.config.import_handler import import_handler
from callboard.core.operations.program_ban import ProgramBan
from callboard.testing.rerunning import run

from .log_options import plain_warnings
from .output import FAILED, JsonFlag, print_json, print_line


def rerun(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A log or an export.")],
    handler: Annotated[
        list[str],
        typer.Option(
            "--handler",
            metavar="ALIAS=MODULE:FUNCTION",
            help="A session that runs today's code. Repeat it for more.",
        ),
    ],
    job: Annotated[
        str | None, typer.Option("--job", metavar="ID", help="Only this job, with its children.")
    ] = None,
    config: Annotated[
        str | None, typer.Option("--config", metavar="CONFIG", help="In place of the log's.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run today's handlers on a log's mail, and show where they do something else.

    All other sessions answer from the record, and so does `once`.
    """
    specs: dict[str, str] = {}
    for each in handler:
        alias, _, spec = each.partition("=")
        if not (alias and spec):
            raise BadArgument(f"--handler is ALIAS=MODULE:FUNCTION, as in db=team:db, not {each!r}")
        if specs.setdefault(alias, spec) != spec:
            raise BadArgument(f"{alias} is given two handlers: keep one")
    ban = ProgramBan("importing the handlers", 'put that under `if __name__ == "__main__":`')
    with plain_warnings(), redirect_stdout(sys.stderr):  # what handlers print is not the result
        with ban.in_force():
            handlers = {alias: import_handler(spec, [Path()]) for alias, spec in specs.items()}
        result = run.rerun(log, handlers, job=job, config=config)
    if as_json:
        print_json(result.to_json())
    else:
        for line in repr(result).split("\n"):
            print_line(line)
    if not result.ok:
        raise typer.Exit(FAILED)
