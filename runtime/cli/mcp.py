"""`callboard mcp` and `codex-mcp`: the stdio server that an MCP client launches."""

import argparse
import os
import sys
import threading
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from callboard.actors.errors import CallboardError
from callboard.actors.names import group_of, session_alias_of

from .live_options import HomeOption
from .output import BAD_INPUT, print_error

_HANDSHAKE_SECONDS = 1  # Codex waits for the handshake, so that goes first

AliasOption = Annotated[
    str, Option(metavar="A", envvar="CALLBOARD_ALIAS", help="The agent's alias.")
]


def mcp(
    alias: AliasOption,
    group: Annotated[
        list[str] | None, Option(metavar="G", help="Add the agent to a group. Repeatable.")
    ] = None,
    config: Annotated[
        str | None,
        Option(metavar="C", help="For a server that this starts: a file, or a name such as star."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Join this project's board over MCP on stdio, starting its server if need be."""
    from callboard.server.project.home import Home
    from callboard.server.project.require_extra import require_extra

    alias = session_alias_of(alias)
    groups = [group_of(name) for text in group or () for name in text.split(",")]
    require_extra()
    from callboard.mcp import stdio

    if not stdio.run(Home.find(home), alias, groups, config, print_error):
        sys.exit(BAD_INPUT)


def codex_mcp(
    alias: AliasOption,
    group: Annotated[list[str] | None, Option(metavar="G", help="As for mcp.")] = None,
    config: Annotated[str | None, Option(metavar="C", help="As for mcp.")] = None,
    home: HomeOption = None,
) -> None:
    """The same as mcp, and it wakes a resumed Codex, which runs no hook before its next turn."""
    alias = session_alias_of(alias)
    waker = threading.Timer(_HANDSHAKE_SECONDS, _wake_if_resumed, (alias, home))
    waker.daemon = True
    waker.start()
    mcp(alias=alias, group=group, config=config, home=home)


def _wake_if_resumed(alias: str, home: HomeOption) -> None:
    from callboard.server.hooks.hook import resumed_codex
    from callboard.server.project.home import Home
    from callboard.server.project.wait_for_mail import wake_line

    try:
        hook = resumed_codex(Home.find(home), alias)
        if hook and hook.codex and (count := hook.run()):
            hook.codex.queue(wake_line(alias, count))
    except (CallboardError, OSError) as error:
        print_error(str(error))


def plain_arguments(words: list[str]) -> dict[str, Any] | None:
    """The arguments of `mcp`, or `None` to leave help and mistakes to Typer.

    Typer loads pydantic to parse them, which takes a third of the time that a client allows.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--alias", default=os.environ.get("CALLBOARD_ALIAS"))
    parser.add_argument("--group", action="append")
    parser.add_argument("--config")
    parser.add_argument("--home", type=Path)
    try:
        arguments, others = parser.parse_known_args(words)
    except argparse.ArgumentError:
        return None
    return vars(arguments) if arguments.alias and not others else None
