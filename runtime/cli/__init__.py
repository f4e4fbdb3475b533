"""The `callboard` command. Each subcommand has its own file, and one line in `COMMANDS`.

Every start imports all of those files, so they import anything heavy inside their function.
"""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from callboard.actors.errors import CallboardError

from .check import check
from .demo import demo
from .export import export
from .fragments import fragments
from .log import log
from .mcp import mcp
from .operator_mail import inbox, peers, send
from .operator_nodes import evict, nodes
from .operator_queues import dead, held
from .output import BAD_INPUT, print_error
from .prune import prune
from .replay import replay
from .report import report
from .run import run
from .serve import serve
from .token import token
from .usage import usage
from .wait import WaitCommand, wait

COMMANDS: list[Callable[..., None]] = [
    demo,
    run,
    check,
    fragments,
    replay,
    log,
    usage,
    report,
    export,
    prune,
    serve,
    token,
    mcp,
    wait,
    send,
    inbox,
    peers,
    held,
    dead,
    nodes,
    evict,
]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in COMMANDS:
    app.command(cls=WaitCommand if _command is wait else None)(_command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"callboard {version('callboard')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Coordinate AI agent sessions.

    Exit status: 0 fine; 1 an expectation, replay or send failed; 2 bad input.
    """


def main(args: list[str] | None = None) -> None:
    """Run one command and exit with its status. Typer keeps a broken pipe quiet."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Unbuffered lines make a broken pipe show inside the command, not as Python exits.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        app(args, prog_name="callboard")
    except (CallboardError, OSError) as error:
        print_error(str(error))
        sys.exit(BAD_INPUT)
