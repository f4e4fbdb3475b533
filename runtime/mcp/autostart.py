"""Starts a project's server when it has none. The server outlives whoever started it."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from callboard.actors.errors import CallboardError

from .client import NoServer
from .home import Home, ServerInfo
from .reloading import config_file

OUTPUT = "server.out"  # in the state folder
_START_SECONDS = 60
_POLL_SECONDS = 0.05
_REASON_LINES = 20


class StartFailed(CallboardError):
    """The message has the server's own words for why."""


def config_name(config: str) -> str:
    """As `server.json` records it, so that it means the same from any folder."""
    return str(config_file(config) or config.lower())


def ensure_server(home: Home, config: str | None, report: Callable[[str], None]) -> ServerInfo:
    """The running server, or a new one like the last. `config` replaces the last one's."""
    if server := home.running_server():
        return server
    with home.lock("start"):  # the losers of a race wait here, and then find the winner's
        deadline = time.monotonic() + _START_SECONDS
        while not (server := home.running_server()):
            if time.monotonic() > deadline:
                raise StartFailed(
                    f"the server for {home.path} is not listening after {_START_SECONDS} s: "
                    f"see {home.path / OUTPUT}, or wherever it was started"
                )
            if _is_claimed(home):
                time.sleep(_POLL_SECONDS)
            else:
                _start(home, config, deadline, report)
        return server


def _is_claimed(home: Home) -> bool:
    """By a server that is not announced, so is on its way up or down."""
    try:
        with home.lock("server", wait=False):
            return False
    except BlockingIOError:
        return True


def _start(home: Home, config: str | None, deadline: float, report: Callable[[str], None]) -> None:
    arguments, folder = _command(home, config)
    with open(home.path / OUTPUT, "ab") as output:
        offset = output.tell()
        process = subprocess.Popen(
            # -P, or a file of the project's such as token.py would be imported for Python's own.
            [sys.executable, "-P", "-m", "callboard", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    reaper = threading.Thread(target=process.wait, daemon=True)
    reaper.start()
    while reaper.is_alive() and not home.running_server() and time.monotonic() <= deadline:
        reaper.join(_POLL_SECONDS)
    if (server := home.running_server()) and server.pid == process.pid:
        report(f"started a server at {server.url}. It runs until you stop it: kill {server.pid}")
    elif process.returncode is not None and not _is_claimed(home):
        reason = _last_words(home.path / OUTPUT, offset) or f"exit status {process.returncode}"
        raise StartFailed(f"the server for {home.path} did not start:\n{reason}")


def _command(home: Home, config: str | None) -> tuple[list[str], str]:
    last, here = home.last_server(), f"--home={home.path}"
    if last and not last.arguments:
        # A stand-in would have none of the program's sessions, and would keep it from returning.
        raise NoServer(
            f"the board for {home.path} is served by a program, which is not running: "
            f"start it again, or delete {home.server_file} to have a server of its own"
        )
    # A folder that was moved or copied still holds the command line for its old place.
    if last is None or last.arguments[:2] != ["serve", here]:
        arguments, folder = ["serve", here, "--port=0"], os.getcwd()
    else:
        arguments = last.arguments[:-1] if config and last.config else last.arguments
        folder = last.cwd if os.path.isdir(last.cwd) else os.getcwd()
    return [*arguments, config_name(config)] if config else arguments, folder


def _last_words(output: Path, offset: int) -> str:
    with open(output, "rb") as file:
        file.seek(offset)
        return "\n".join(file.read().decode(errors="replace").splitlines()[-_REASON_LINES:])
