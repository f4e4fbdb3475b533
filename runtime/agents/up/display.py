"""Shows the run of the `up` that has the agents: its progress, its table and its questions."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from rich.console import RenderableType

from callboard.actors.view import BoardView
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard

from . import live_table
from .gate import Gate
from .progress import Progress
from .questions import Questions
from .terminal import Terminal, say

_REFRESH_SECONDS = 0.1


class Display:
    def __init__(
        self,
        runtime: AsyncRuntime,
        terminal: Terminal,
        questions: Questions,
        gate: Gate,
        job: Callable[[], str | None],
    ) -> None:
        self._runtime = runtime
        self._board = ServedBoard(runtime)
        self._terminal = terminal
        self._questions = questions
        self._job = job
        self._progress = Progress(gate, say, every_step=not terminal.is_live)

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        await self._runtime.subscribe(self._progress.record)
        with self._terminal.held():
            yield
            self._tell_news()

    async def keep_current(self) -> None:
        while True:
            if answer := self._terminal.take_answer():
                say(await self._questions.answer(*answer))
            self._tell_news()
            if self._terminal.is_live:
                self._draw()
            await asyncio.sleep(_REFRESH_SECONDS)

    def _tell_news(self) -> None:
        for line in self._questions.news():
            say(line)

    def _draw(self) -> None:
        peers = self._board.read(BoardView.peers)
        job = self._board.read(lambda view: view.job(self._job() or ""))

        def above(height: int) -> list[RenderableType]:
            table = live_table.agent_table(peers, self._progress, height)
            return [table, live_table.dim(live_table.job_line(job))] if job else [table]

        state = peers, job, repr(self._progress.agents)
        self._terminal.draw(self._questions.prompt, state, above)
