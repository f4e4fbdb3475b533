"""`callboard wait`: block until an agent has mail to read."""

import math
import os
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from callboard.actors.errors import BadArgument, CallboardError
from callboard.actors.names import session_alias_of
from callboard.server.hooks.program import Program
from callboard.server.project.defaults import RUN_AGENT_TOKEN_VARIABLE

from .live_options import HomeOption
from .mcp import AliasOption
from .output import FAILED, JsonFlag, print_error, print_json, print_line

_WAKE = 2  # what Claude Code takes as a hook's request for another turn


class WaitCommand(TyperCommand):
    """A mistyped command line usually exits 2, which from a hook would wake the model."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_hook = any(argument.startswith("--hook") for argument in args)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if is_hook and getattr(error, "exit_code", None) == _WAKE:
                vars(error)["exit_code"] = FAILED
            raise


def wait(
    alias: AliasOption,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="Give up after this long, and exit 1.")
    ] = None,
    hook: Annotated[
        bool,
        Option(
            "--hook",
            help="Run as a client's hook: report its tokens, and wake it for mail. "
            "For Claude Code, exit 2 means mail and nothing else; a mistake exits 1.",
        ),
    ] = False,
    program: Annotated[Program, Option(help="The program that runs --hook.")] = Program.CLAUDE,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Wait until an agent has waking mail that it has not read. Nothing is consumed."""
    try:
        if hook and as_json:
            raise BadArgument("--hook prints a line for the model: leave out --json")
        if timeout is not None and math.isnan(timeout):
            raise BadArgument("--timeout must be a number of seconds")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        if hook and RUN_AGENT_TOKEN_VARIABLE in os.environ:
            return  # this project's hook, in an agent whose mail and usage are already dealt with
        if hook:
            _wake(home, session_alias_of(alias), program, deadline)
        else:
            _wait(home, session_alias_of(alias), deadline, as_json)
    except (CallboardError, OSError) as error:
        if not hook:
            raise
        print_error(str(error))
        raise typer.Exit(FAILED) from None


def _wait(home: Path | None, alias: str, deadline: float, as_json: bool) -> None:
    from callboard.server.project.home import Home
    from callboard.server.project.wait_for_mail import Unread, polls, wake_line

    folder, was_away, unread = Home.find(home), False, Unread()
    for answer in polls(folder, alias, deadline):
        if answer is None and not was_away:
            print_error(f"the server for {folder.path} is not answering: waiting for it")
        was_away, unread = answer is None, answer or Unread()
        if unread.count:
            break
    if as_json:
        print_json({"alias": alias, "count": unread.count, "senders": unread.senders})
    else:
        print_line(wake_line(alias, unread.count) if unread.count else f"No mail came for {alias}.")
    if not unread.count:
        raise typer.Exit(FAILED)


def _wake(home: Path | None, alias: str, program: Program, deadline: float) -> None:
    from callboard.server.project.require_extra import require_extra

    require_extra("psutil")
    from callboard.server.hooks.hook import Hook
    from callboard.server.hooks.hook_input import read_hook_input
    from callboard.server.hooks.process import ClientProcess
    from callboard.server.project.home import Home
    from callboard.server.project.wait_for_mail import wake_line

    client = ClientProcess()
    hook = Hook(Home.find(home), alias, program, read_hook_input(), client)
    if count := hook.run(deadline):
        if hook.codex:
            hook.codex.queue(wake_line(alias, count))
        else:
            print_error(wake_line(alias, count))
            raise typer.Exit(_WAKE)
