"""Ends all that an agent program started, even if callboard itself has been killed.

A program's processes inherit a variable with a random name, and so can be found after they have
left its session and lost their parent. This file is also the script that finds and ends them, so
it imports nothing from callboard.
"""

import asyncio
import os
import secrets
import subprocess
import sys
from contextlib import suppress

import psutil

# A shell waits, since it takes far less memory than Python. Its input ends with callboard.
_WAIT_THEN_RUN = 'read program; read _; exec "$@" $program'


class Watchdog:
    def __init__(self) -> None:
        self.variable = f"CALLBOARD_PROGRAM_{secrets.token_hex(16).upper()}"
        script = [sys.executable, "-P", __file__, self.variable]
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT_THEN_RUN, "callboard-watchdog", *script],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, program: int) -> None:
        self._write(f"{program}\n")

    async def end_processes(self) -> None:
        assert self._shell.stdin
        # Closing is not enough, since a fork of this process would keep the pipe open.
        self._write("\n\n")
        self._shell.stdin.close()
        while self._shell.poll() is None:
            await asyncio.sleep(0.02)

    def _write(self, text: str) -> None:
        assert self._shell.stdin
        with suppress(BrokenPipeError):
            self._shell.stdin.write(text.encode())


def _find(variable: str, sessions: set[int]) -> set[psutil.Process]:
    """Those with `variable` or in `sessions`, their children, and the sessions that they lead."""
    found = set()
    related: dict[int, list[psutil.Process]] = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            session = os.getsid(process.pid)
            for leader in (process.ppid(), session):
                related.setdefault(leader, []).append(process)
            if session in sessions or variable in process.environ():
                found.add(process)
    unvisited = list(found)
    while unvisited:
        more = set(related.get(unvisited.pop().pid, ())) - found
        found |= more
        unvisited += more
    return found


def _end(variable: str, sessions: set[int]) -> None:
    # All are suspended first, so that none can start another, or orphan one, unseen.
    suspended: set[psutil.Process] = set()
    while found := _find(variable, sessions) - suspended:
        for process in found:
            with suppress(psutil.Error):
                process.suspend()
        suspended |= found
    for process in suspended:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _end(sys.argv[1], set(map(int, sys.argv[2:])))
