"""Shows a run on standard error: as a live table in a terminal, and else as plain lines."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from rich.console import Console, Group
from rich.live import Live

from callboard.actors.messages import Message
from callboard.actors.view import BoardView
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.core.base.terminal import safe
from callboard.server.project.home import Home

from . import live_table
from .gate import Gate
from .keyboard import Keyboard, has_terminal
from .progress import Progress
from .questions import Questions

_REFRESH_SECONDS = 0.1


def say(line: str) -> None:
    """While the live table is shown, rich takes `sys.stderr` and prints above the table."""
    with suppress(OSError):  # losing the terminal or a pipe's reader must not lose the run
        print(safe(line), file=sys.stderr)


class Display:
    def __init__(
        self, runtime: AsyncRuntime, home: Home, gate: Gate, job: Callable[[], str | None]
    ) -> None:
        self._runtime = runtime
        self._board = ServedBoard(runtime)
        self._job = job
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        is_live = has_terminal() and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False, transient=True) if is_live else None
        self._keyboard = Keyboard(self._take_line) if is_live else None
        self._progress = Progress(gate, say, every_step=not is_live)
        self._questions = Questions(runtime, home, asked_here=is_live)
        self._asking: Message | None = None  # the question that is on the screen
        self._answer: tuple[Message, str] | None = None
        self._drawn: object = None
        self._terminal = ExitStack()

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        await self._runtime.subscribe(self._progress.record)
        with self._terminal:
            if self._live and self._keyboard:
                self._terminal.enter_context(self._keyboard.reading())
                self._terminal.enter_context(self._live)
            yield
            self._tell_news()

    async def keep_current(self) -> None:
        while True:
            if self._answer:
                (question, text), self._answer = self._answer, None
                say(await self._questions.answer(question, text))
            self._tell_news()
            if self._live and self._keyboard:
                self._draw(self._live, self._keyboard)
            await asyncio.sleep(_REFRESH_SECONDS)

    def restore_terminal(self) -> None:
        self._terminal.close()

    def _tell_news(self) -> None:
        for line in self._questions.news():
            say(line)

    def _take_line(self, line: str) -> None:
        if self._asking:
            self._answer, self._asking = (self._asking, line), None

    def _draw(self, live: Live, keyboard: Keyboard) -> None:
        question = self._questions.current
        if question is not self._asking and not self._answer:
            # What was typed for one question must never answer the next.
            self._asking, keyboard.typed = question, ""
        peers = self._board.read(BoardView.peers)
        job = self._board.read(lambda view: view.job(self._job() or ""))
        others, size = len(self._questions.open) - 1, live.console.size
        state = peers, job, question, others, keyboard.typed, size, repr(self._progress.agents)
        if state != self._drawn:
            self._drawn = state
            parts = [live_table.agent_table(peers, self._progress, size.height)]
            parts += [live_table.job_line(job)] if job else []
            parts += [live_table.prompt(question, others, keyboard.typed)] if question else []
            live.update(Group(*parts), refresh=True)
