"""Stops a project's server."""

import os
import signal
import time
from contextlib import suppress

from callboard.actors.errors import CallboardError

from .home import Home, ServerInfo

_RECORD = "stopped"  # in the state folder
_STOP_SECONDS = 30
_POLL_SECONDS = 0.05


class StopFailed(CallboardError):
    """The server is still running."""


def stop_server(home: Home) -> ServerInfo | None:
    """Returns the server once another could take its place, or `None` if none was running."""
    if not home.path.is_dir():
        return None
    home.await_launches()
    stopped, deadline = None, time.monotonic() + _STOP_SECONDS
    with home.lock("start"):  # no client starts the next one meanwhile
        while (server := home.running_server()) or home.is_locked("server"):
            if server and stopped and server != stopped:
                break  # a supervisor has started the next
            if server and not stopped:
                _signal(home, stopped := server)
            if time.monotonic() > deadline:
                force = f": end it with kill -9 {stopped.pid}" if stopped else ""
                raise StopFailed(
                    f"the server for {home.path} has not stopped after {_STOP_SECONDS} s{force}"
                )
            time.sleep(_POLL_SECONDS)
    return stopped


def last_stop(home: Home) -> str:
    """A value that changes each time that `stop_server` stops one."""
    try:
        return (home.path / _RECORD).read_text()
    except FileNotFoundError:
        return ""


def _signal(home: Home, server: ServerInfo) -> None:
    if not server.arguments:
        raise StopFailed(
            f"the board for {home.path} is served by a program (pid {server.pid}), "
            "which may have other work: stop that program instead"
        )
    (home.path / _RECORD).write_text(f"{time.time_ns()}\n")
    with suppress(ProcessLookupError):
        os.kill(server.pid, signal.SIGTERM)
