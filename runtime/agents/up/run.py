"""One run of `callboard up`, from its checks to its stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from callboard.actors.config import Config
from callboard.actors.errors import BadArgument, ConfigError
from callboard.api.served import ServedBoard
from callboard.core.config.board import load_agents
from callboard.server import serve
from callboard.server.config_watcher import warnings_about
from callboard.server.project.home import AlreadyServing, Home, ServerInfo

from . import aliases
from .display import Display, say
from .gate import Gate
from .members import Members, unknown_costs
from .task import Ending, Task, TaskRun, unfinished


class TeamRun:
    def __init__(self, members: Members, file: Path, home: Home, task: Task | None) -> None:
        """It checks all that it can, and writes nothing."""
        if other := home.running_server():
            raise AlreadyServing(
                f"a server is already running for {home.path} at {other.url} (pid {other.pid}): "
                "stop it with callboard down, which keeps its mail, or give this one its own --home"
            )
        aliases.check_free(home, members.specs)
        self._members = members
        self._file = file
        self._home = home
        self._task = task
        self._unknown_costs = members.check()
        self._stop = asyncio.Event()
        self._signalled = False
        self._display: Display | None = None

    async def run(
        self, options: serve.Options, on_listening: Callable[[ServerInfo], None]
    ) -> Ending | None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        async with serve.running(
            options,
            self._home,
            _say_lines,
            workers=self._members.workers,
            close_seconds=0,
            warnings=self._warnings,
        ) as server:
            on_listening(server.info)
            return await self._run_agents(server)

    async def _run_agents(self, server: serve.Server) -> Ending | None:
        runtime, board = server.board, ServedBoard(server.board)
        gate = Gate(board)
        for line in await aliases.retire_earlier(runtime, self._home, self._members.specs):
            say(line)
        job = TaskRun(self._task, runtime, gate, say) if self._task else None
        if job and not job.prepare():
            return await job.ending()
        if not await self._try_workspace(server):
            return await job.ending() if job else None
        if not job and (left := board.read(lambda view: list(unfinished(view)))):
            say(f"Going on with {', '.join(left)}.")
        self._display = display = Display(
            runtime, self._home, gate, lambda: job.job if job else None
        )
        async with display.showing():
            tasks = [asyncio.create_task(display.keep_current())]
            try:
                await self._members.join(runtime, gate)
                if job:
                    tasks.append(asyncio.create_task(job.follow()))
                else:
                    say(
                        f"Running {', '.join(self._members.specs)}, until Ctrl-C or callboard down."
                    )
                    say("Give them work with: callboard start ALIAS TEXT")
                for task in tasks:
                    task.add_done_callback(lambda _: self._stop.set())
                await server.until(self._stop)
            finally:
                gate.stopping = True
                done = [task for task in tasks if not task.cancel()]
                await self._members.stop(runtime)
            for task in done:
                task.result()
        if not job and (left := board.read(lambda view: list(unfinished(view)))):
            say(f"Unfinished, and kept: {', '.join(left)}. Run the same command to go on.")
        return await job.ending() if job else None

    async def _try_workspace(self, server: serve.Server) -> bool:
        """False if `up` was stopped meanwhile."""
        trying = asyncio.create_task(self._members.try_workspace(server.board))
        stopping = asyncio.create_task(server.until(self._stop))
        await asyncio.wait([trying, stopping], return_when=asyncio.FIRST_COMPLETED)
        is_stopped = trying.cancel()
        stopping.cancel()
        await asyncio.wait([trying, stopping])
        for task in (trying, stopping):
            if not task.cancelled():
                task.result()
        return not is_stopped

    def _on_signal(self, number: signal.Signals) -> None:
        # A terminal that closes may send its hangup twice.
        if self._signalled and number is not signal.SIGHUP:
            if self._display:
                self._display.restore_terminal()
            say("Stopped at once. The next `up` goes on with what is unfinished.")
            os._exit(1)
        self._signalled = True
        self._stop.set()
        say("Stopping, and keeping what is unfinished. Ctrl-C again exits at once.")

    def _warnings(self, config: Config) -> Iterator[str]:
        job_budget = self._task is not None and self._task.budget is not None
        yield from unknown_costs(self._unknown_costs, config, job_budget)
        if aliases.outside_agents(self._home):
            yield from warnings_about(config)
        with suppress(ConfigError):  # reloading it reports that
            if load_agents(self._file) != self._members.specs:
                yield "warning: the file's agents have changed: run `up` again to use them"


def members_of(file: Path) -> Members:
    if not (specs := load_agents(file)):
        raise BadArgument(
            f"{file} has no agents: add some, such as `agents: {{lead: {{run: claude}}}}`, or "
            "write a file with callboard init. For a board without them, use callboard serve"
        )
    return Members(specs)


def check_recipient(to: str, members: Members, home: Home) -> None:
    known = {*members.specs, *aliases.outside_agents(home)}
    if not to.startswith("#") and to not in known:
        raise BadArgument(
            f"no agent has the alias {to!r}: give --to one of {', '.join(sorted(known))}"
        )


def _say_lines(text: str) -> None:
    for line in text.split("\n"):
        say(line)
