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

OUTPUT = "server.out"  # in the state folder
_START_SECONDS = 60
_POLL_SECONDS = 0.05
_REASON_LINES = 20


class StartFailed(CallboardError):
    """The message has the server's own words for why."""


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
            if home.is_locked("server"):  # by a server that is starting or stopping
                time.sleep(_POLL_SECONDS)
            else:
                _start(home, config, deadline, report)
        return server


def repeatable_server(home: Home) -> ServerInfo | None:
    """The last server, if the next can be started with its command line."""
    last = home.last_server()
    # A folder that was moved or copied still holds the command line for its old place.
    return last if last and last.arguments[:2] == ["serve", f"--home={home.path}"] else None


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
        report(f"started a server at {server.url}. It runs until you stop it: callboard down")
    elif process.returncode is not None and not home.is_locked("server"):
        reason = _output_tail(home.path / OUTPUT, offset) or f"exit status {process.returncode}"
        raise StartFailed(f"the server for {home.path} did not start:\n{reason}")


def _command(home: Home, config: str | None) -> tuple[list[str], str]:
    from .config_source import config_name  # slow to import, and most launches find a server

    last = home.last_server()
    if last and not last.arguments:
        # A new server would lack that program's sessions, and would block its restart.
        raise NoServer(
            f"the board for {home.path} is served by a program, which is not running: "
            f"start it again, or delete {home.server_file} to have a server of its own"
        )
    if (last := repeatable_server(home)) is None:
        arguments, folder = ["serve", f"--home={home.path}", "--port=0"], os.getcwd()
    else:
        arguments = last.arguments[:-1] if config and last.config else last.arguments
        folder = last.cwd if os.path.isdir(last.cwd) else os.getcwd()
    return [*arguments, config_name(config)] if config else arguments, folder


def _output_tail(output: Path, offset: int) -> str:
    with open(output, "rb") as file:
        file.seek(offset)
        return "\n".join(file.read().decode(errors="replace").splitlines()[-_REASON_LINES:])
