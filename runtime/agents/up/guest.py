"""An `up` that finds another running: it gives that one its task, and follows the job."""

import asyncio
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from uuid import uuid4

from attrs import asdict

from callboard.actors.errors import BadArgument
from callboard.server.project.client import Client, NoServer, ServerRefused, as_operator
from callboard.server.project.home import AlreadyServing, Home, ServerInfo

from . import live_table
from .ending import Ending
from .questions import Prompt
from .routes import ADMIT, FOLLOW
from .task import Task
from .terminal import Terminal, say

_POLL_SECONDS = 0.15


def check_same_team(server: ServerInfo, file: Path, log: Path) -> None:
    for what, theirs, ours in (("file", server.config, file), ("log", server.log, log)):
        if theirs is None or os.path.realpath(theirs) != os.path.realpath(ours):
            raise AlreadyServing(
                f"this project's board is running (pid {server.pid}) with another {what}, "
                f"{theirs or 'of its own'}: give the same one, wait for it to end, or stop it "
                "with callboard down, which keeps its jobs"
            )


class GuestRun:
    def __init__(self, task: Task, home: Home, terminal: Terminal, stop: asyncio.Event) -> None:
        self.task = task  # what is left to ask, of this host or the next
        self._home = home
        self._terminal = terminal
        self._stop = stop
        self._id = uuid4().hex
        self._token = ExitStack()
        self._client: Client | None = None

    async def follow(self, server: ServerInfo) -> Ending | None:
        """`None` if the host has gone, or is about to."""
        asked = {"task": asdict(self.task), "terminal": self._terminal.is_live}
        try:
            with self._token:
                await self._post(ADMIT, asked)
                say(f"The `up` that is running (pid {server.pid}) has taken this task.")
                with self._terminal.held():
                    while not (ending := await self._look()):
                        await asyncio.sleep(_POLL_SECONDS)
                return ending
        except NoServer:
            return None
        except ServerRefused as refused:
            if refused.reason == "not_found":  # another has taken its place
                return None
            if refused.reason != "no_such_route":
                raise
        raise AlreadyServing(
            f"a server that runs no agents has this project's board (pid {server.pid}): stop it "
            "with callboard down, which keeps its mail"
        )

    async def _look(self) -> Ending | None:
        prompt, answer = self._terminal.take_answer() or (None, None)
        said = {"prompt": prompt, "answer": answer, "stop": self._stop.is_set()}
        news = await self._post(FOLLOW, said)
        for line in news["lines"]:
            say(line)
        if news["error"]:
            raise BadArgument(news["error"])
        if news["job"]:
            self.task = Task(continues=True, job=news["job"], only_follows=True)
        self._terminal.draw(
            news["prompt"] and Prompt(**news["prompt"]),
            news["status"],
            lambda _: [live_table.dim(news["status"])],
        )
        return Ending.from_dict(news["ending"]) if news["ending"] else None

    async def _post(self, path: str, body: dict[str, Any]) -> Any:
        """Its token is short-lived, in case this process is killed, so it gets another in time."""
        body = {"id": self._id, **body}
        if self._client:
            try:
                return await asyncio.to_thread(self._client.post, path, body)
            except ServerRefused as refused:
                if refused.status != 401:
                    raise
        self._token.close()
        self._client = self._token.enter_context(as_operator(self._home))
        return await asyncio.to_thread(self._client.post, path, body)
