"""One run of `callboard up`, from its checks to its stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from callboard.actors.config import Config
from callboard.actors.errors import BadArgument, ConfigError
from callboard.api.served import ServedBoard
from callboard.core.config.board import load_agents
from callboard.server import serve
from callboard.server.config_watcher import warnings_about
from callboard.server.project.home import AlreadyServing, Home, ServerInfo

from . import aliases
from .display import Display
from .ending import Ending
from .gate import Gate
from .guest import GuestRun, check_same_team
from .members import Members, unknown_costs
from .notify import Notifier
from .questions import Questions
from .routes import routes
from .task import NOTHING_TO_CONTINUE, Task, unfinished
from .task_run import TaskRun
from .tasks import Tasks
from .team import Team
from .terminal import Terminal, say, say_lines

_RETRY_SECONDS = 0.2


class TeamRun:
    def __init__(self, members: Members, file: Path, home: Home, task: Task | None) -> None:
        self._members = members
        self._file = file
        self._home = home
        self._task = task
        self._unknown_costs: dict[str, str] | None = None
        self._stop = asyncio.Event()
        self._signal: signal.Signals | None = None
        self._terminal = Terminal()
        self._tasks: Tasks | None = None

    async def run(
        self, options: serve.Options, on_listening: Callable[[ServerInfo], None]
    ) -> Ending | None:
        """It runs the agents, unless another `up` does. If that one goes, this takes over."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        while True:
            if other := self._home.running_server():
                if ending := await self._follow_at(other, Path(str(options.log))):
                    return ending
            else:
                try:
                    return await self._host(options, on_listening)
                except AlreadyServing:  # another is starting or stopping
                    if self._task is None or self._stop.is_set():
                        raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow_at(self, other: ServerInfo, log: Path) -> Ending | None:
        if self._task is None:
            raise AlreadyServing(
                f"a server is already running for {self._home.path} at {other.url} (pid "
                f"{other.pid}): give it a job with --task, or stop it with callboard down, "
                "which keeps its mail"
            )
        check_same_team(other, self._file, log)
        guest = GuestRun(self._task, self._home, self._terminal, self._stop)
        ending = await guest.follow(other)
        if ending is None and guest.task != self._task:
            say(f"That `up` has gone, so this one goes on with {guest.task.job}.")
        self._task = guest.task
        return ending

    async def _host(
        self, options: serve.Options, on_listening: Callable[[ServerInfo], None]
    ) -> Ending | None:
        if self._unknown_costs is None:  # it checks all that it can before it writes anything
            aliases.check_free(self._home, self._members.specs)
            if self._task and self._task.continues and not Path(str(options.log)).exists():
                raise BadArgument(NOTHING_TO_CONTINUE)
            self._unknown_costs = await asyncio.to_thread(self._members.check)
        async with serve.running(
            options,
            self._home,
            say_lines,
            workers=self._members.workers,
            close_seconds=0,
            warnings=self._warnings,
            operator_routes=routes(lambda: self._tasks),
        ) as server:
            on_listening(server.info)
            return await self._run_team(server)

    async def _run_team(self, server: serve.Server) -> Ending | None:
        runtime, board, home = server.board, ServedBoard(server.board), self._home
        for line in await aliases.retire_earlier(runtime, home, self._members.specs):
            say(line)
        notifier = Notifier(self._file, board, say)
        try_workspace = partial(self._members.try_workspace, runtime)
        team = Team(runtime, board, Gate(board), notifier, self._members.specs, try_workspace)
        questions = Questions(
            runtime, home, asked_here=self._terminal.is_live, shows=lambda j: j not in team.aside
        )
        own = TaskRun(self._task, team, questions, say) if self._task else None
        left = board.read(lambda view: ", ".join(unfinished(view, but=own.job if own else None)))
        if own:
            team.set_aside(None)
        if own and left:
            say(
                f"Unfinished, and not run beside this task: {left}. Go on with one by "
                "--continue --job ID, or with all by an `up` with no --task. "
                "To drop one while `up` runs: callboard cancel ID"
            )
        elif left:
            say(f"Going on with {left}.")
        self._tasks = tasks = Tasks(team, home)
        await runtime.subscribe(notifier.record)
        await runtime.subscribe(tasks.record)
        display = Display(
            runtime, self._terminal, questions, team.gate, lambda: own.job if own else None
        )
        # A job that is taken up has its branch already, whatever the checkout now has.
        if not (own and own.job):
            await self._unless_stopped(server, try_workspace(say))
        if not self._stop.is_set():
            async with display.showing():
                await self._run_agents(server, team, tasks, display, own)
        if self._signal is signal.SIGTERM:  # as from `callboard down`, which is to stop them all
            await tasks.dismiss_guests()
        if not own and (left := board.read(lambda view: ", ".join(unfinished(view)))):
            say(f"Unfinished, and kept: {left}. Run the same command to go on.")
        return await own.ending() if own else None

    async def _unless_stopped(self, server: serve.Server, work: Coroutine[Any, Any, None]) -> None:
        working = asyncio.create_task(work)
        tasks = working, asyncio.create_task(server.until(self._stop))
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            self._stop.set()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        if not working.cancelled():
            working.result()

    async def _run_agents(
        self, server: serve.Server, team: Team, tasks: Tasks, display: Display, own: TaskRun | None
    ) -> None:
        work = [asyncio.create_task(each.keep_current()) for each in (display, tasks)]
        try:
            await self._members.join(team.runtime, team.gate)
            if own:
                work.append(asyncio.create_task(_until_all_are_done(tasks, own)))
            else:
                say(f"Running {', '.join(self._members.specs)}, until Ctrl-C or callboard down.")
                say("Give them work with: callboard up --task TEXT")
            team.ready.set()
            for task in work:
                task.add_done_callback(lambda _: self._stop.set())
            await server.until(self._stop)
        finally:
            team.gate.stopping = True
            done = [task for task in work if not task.cancel()]
            tasks.stop_following()
            await self._members.stop(team.runtime)
        for task in done:
            task.result()

    def _on_signal(self, number: signal.Signals) -> None:
        # A terminal that closes may send its hangup twice.
        if self._signal and number is not signal.SIGHUP:
            self._terminal.restore()
            say("Stopped at once. The next `up` goes on with what is unfinished.")
            os._exit(1)
        self._signal = number
        self._stop.set()
        say("Stopping, and keeping what is unfinished. Ctrl-C again exits at once.")

    def _warnings(self, config: Config) -> Iterator[str]:
        job_budget = self._task is not None and self._task.budget is not None
        has_budget = job_budget or bool(config.job_budget and config.job_budget.cost is not None)
        yield from unknown_costs(self._unknown_costs or {}, config, has_budget)
        if aliases.outside_agents(self._home):
            yield from warnings_about(config)
        with suppress(ConfigError):  # reloading it reports that
            if load_agents(self._file) != self._members.specs:
                yield "warning: the file's agents have changed: run `up` again to use them"


async def _until_all_are_done(tasks: Tasks, own: TaskRun) -> None:
    await tasks.add(own)
    if others := tasks.jobs_of_guests():
        say(f"Staying for {', '.join(others)}, which another `up` has given to this one.")
    await tasks.until_guests_are_done()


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
