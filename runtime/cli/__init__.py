"""The `callboard` command. A subcommand is in `_SECTIONS`, or is a row in the operations table.

A command imports only its own file. `--help` imports them all, on any system and without the
extras, so they import anything optional inside their function.
"""

import gc
import io
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from callboard.actors.errors import CallboardError

from .output import BAD_INPUT, passwords_hidden, print_error

_OPERATING = "Operate a running board"  # also the heading of each row of the operations table

# Under each heading of the help: a command, and the module that has a function of that name.
_SECTIONS = {
    "Try out and test a team": {
        "demo": "demo",
        "run": "run",
        "check": "check",
        "fragments": "fragments",
        "rerun": "rerun",
        "extract": "extract",
    },
    "Run a team or a server": {
        "init": "init",
        "up": "up",
        "serve": "serve",
        "down": "down",
        "token": "token",
    },
    "Connect an agent that you start yourself": {
        "setup": "setup",
        "doctor": "doctor",
        "mcp": "mcp",
        "codex-mcp": "mcp",
        "wait": "wait",
    },
    _OPERATING: {
        "send": "mail",
        "inbox": "mail",
        "start": "start",
        "retry": "start",
        "stream": "stream",
        "held": "queues",
        "dead": "queues",
    },
    "Work with a log": {
        "log": "log",
        "usage": "usage",
        "audit": "audit",
        "report": "report",
        "replay": "replay",
        "export": "export",
        "prune": "prune",
        "forget": "forget",
        "copy": "copy",
    },
}
COMMANDS = {name: module for section in _SECTIONS.values() for name, module in section.items()}

# At Python's default of 700, requests that wait for a commit are promoted to the oldest generation,
# whose collections then slow a busy server.
_ALLOCATIONS_PER_COLLECTION = 20_000


class _CommandsByHeading(TyperGroup):
    # Typer has headings of its own only with Rich. The arguments' types vary with its version.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        room = formatter.width - widest - 6  # the indent, the gap and a margin
        from_table = [name for name in self.commands if name not in COMMANDS]
        for heading, section in _SECTIONS.items():
            names = [*section, *from_table] if heading == _OPERATING else section
            rows = [
                (name.ljust(widest), self.commands[name].get_short_help_str(room)) for name in names
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)


def _app(commands: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_CommandsByHeading,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in commands:
        cls = import_module(".wait", __name__).WaitCommand if name == "wait" else None
        app.command(name, cls=cls)(_function_of(name))
    return app


def _commands_for(words: list[str]) -> list[str]:
    """The command that `words` name, or else all of them, for the help or an error."""
    if words and words[0] in COMMANDS:
        return words[:1]
    from callboard.core.operations.table import TABLE

    from_table = [name for name, row in TABLE.items() if row.help and name not in COMMANDS]
    return words[:1] if words and words[0] in from_table else [*COMMANDS, *from_table]


def _function_of(command: str) -> Any:
    if command not in COMMANDS:
        from callboard.core.operations.table import TABLE

        from .operations import command_of

        return command_of(TABLE[command])
    return getattr(import_module(f".{COMMANDS[command]}", __name__), command.replace("-", "_"))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"callboard {version('callboard')}")
        raise typer.Exit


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
    words = sys.argv[1:] if args is None else args
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    with passwords_hidden(words):
        _run(words, args)


def _run(words: list[str], args: list[str] | None) -> None:
    try:
        if words[:1] in (["mcp"], ["codex-mcp"]):
            from .mcp import plain_arguments

            if arguments := plain_arguments(words[1:]):
                _function_of(words[0])(**arguments)
                sys.exit()
        _app(_commands_for(words))(args, prog_name="callboard")
    except (CallboardError, OSError) as error:
        print_error(str(error))
        sys.exit(BAD_INPUT)
