"""`callboard up` as a process of its own, in a project whose agents are Python functions."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from serving import PATIENCE, callboard, environment, eventually

from callboard.server.project.home import FOLDER, Home


class Up:
    def __init__(self, folder, arguments, terminal):
        self._shown = b""
        self.keys, other_end = pty.openpty() if terminal else os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "callboard", "up", "--port=0", *arguments],
            cwd=folder,
            env=environment(TERM="xterm", COLUMNS="200", LINES="30"),
            stdin=other_end if terminal else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=other_end,
            text=True,
        )
        os.close(other_end)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with suppress(OSError):
            while data := os.read(self.keys, 65536):
                self._shown += data

    @property
    def shown(self):
        return self._shown.decode(errors="replace")

    def sees(self, pattern):
        eventually(lambda: re.search(pattern, self.shown) or not self._reader.is_alive(), pattern)
        found = re.search(pattern, self.shown)
        assert found, self.shown
        return found

    def ends(self, status):
        self.output = self.process.communicate(timeout=3 * PATIENCE)[0]
        self._reader.join(PATIENCE)
        assert self.process.returncode == status, self.shown
        assert "Traceback" not in self.shown
        return self

    @property
    def job(self):
        return self.sees(r"(?:Started|Resuming) (m\d+)")[1]

    @property
    def json(self):
        return json.loads(self.output)


class Project:
    def __init__(self, folder, handlers):
        Home(folder / FOLDER).create()
        self.folder = folder
        self.runs = []
        (folder / "crew.py").write_text(handlers)

    def write(self, config=None, **agents):
        agents = {
            alias: {"run": "python", "handler": f"crew:{each}"} if isinstance(each, str) else each
            for alias, each in agents.items()
        }
        (self.folder / "team.yaml").write_text(json.dumps({**(config or {}), "agents": agents}))

    def up(self, *arguments, terminal=False):
        self.runs.append(Up(self.folder, arguments, terminal))
        return self.runs[-1]

    def command(self, *arguments):
        done = callboard(self.folder, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @property
    def calls(self):
        path = self.folder / "calls"
        return path.read_text().splitlines() if path.exists() else []

    def interrupted(self, *arguments, how=signal.SIGINT):
        before, up = len(self.calls), self.up(*arguments)
        # The charge is shown before its `once` has ended, and a kill there runs the step again.
        eventually(lambda: len(self.calls) > before, "the end of the paid step")
        up.process.send_signal(how)
        return up.ends(-how if how == signal.SIGKILL else 1)

    def close(self):
        for up in self.runs:
            up.process.kill()
            up.process.wait()
            up.process.stdout.close()
            os.close(up.keys)
