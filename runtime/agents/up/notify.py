"""Runs the file's `notify` with one line of text, when a job ends or waits for the user."""

import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread

from callboard.actors import events as ev
from callboard.actors.errors import ConfigError
from callboard.actors.jobs import JobState
from callboard.actors.messages import OPERATOR
from callboard.agents.permissions import job_asked_for
from callboard.api.served import ServedBoard
from callboard.core.base.permission import PermissionRequest
from callboard.core.base.terminal import safe
from callboard.core.config.board import load_notify

from .task import root_of

_MOST_CHARACTERS = 300
_MOST_SECONDS = 60
_MOST_AT_ONCE = 16


class Notifier:
    def __init__(self, file: Path, board: ServedBoard, say: Callable[[str], None]) -> None:
        self._file = file
        self._board = board
        self._say = say
        self._command = load_notify(file)
        self._running: set[subprocess.Popen[bytes]] = set()

    async def record(self, event: ev.Event) -> None:
        match event:
            case ev.JobEnded():
                if (job := self._board.read(lambda view: view.job(event.id))) and not job.parent:
                    reason = f" ({event.reason})" if event.state is JobState.FAILED else ""
                    tests = f", tests {job.tests}" if job.tests else ""
                    cost = f"{job.usage.cost:.4f}"
                    self.tell(f"{job.id} has ended: {event.state}{reason}{tests}, cost {cost}")
            case ev.Sent(message=sent) if OPERATOR in event.recipients:
                if event.letter.ask or sent.question:
                    asked, id = PermissionRequest.from_data(sent.data), job_asked_for(sent)
                    what = f"may I use {asked.tool}: {asked.summary}" if asked else sent.body
                    root = self._board.read(lambda view: root_of(view, id or sent.id))
                    self.tell(f"{root} waits for you. {sent.sender} asks: {what}")

    def tell(self, line: str) -> None:
        """The command is not waited for, and may outlast `up`."""
        with suppress(ConfigError):  # reloading the file reports that
            self._command = load_notify(self._file)
        if self._command is None or len(self._running) >= _MOST_AT_ONCE:
            return
        text = safe(" ".join(line.split()))[:_MOST_CHARACTERS]
        try:
            process = subprocess.Popen(
                ["/bin/sh", "-c", f'{self._command} "$1"', "notify", text],
                cwd=self._file.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._say(f"warning: notify could not be run: {error}")
        else:
            self._running.add(process)
            Thread(target=self._reap, args=(process,), daemon=True).start()

    def _reap(self, process: subprocess.Popen[bytes]) -> None:
        try:
            if status := process.wait(_MOST_SECONDS):
                self._say(f"warning: notify exited with status {status}")
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self._say(f"warning: notify was ended after {_MOST_SECONDS} s")
        finally:
            self._running.discard(process)
