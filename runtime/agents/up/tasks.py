"""The tasks that one process follows: its own, and those that another `up` has given it."""

import asyncio
import time
from collections import deque
from typing import Any

from attrs import asdict

from callboard.actors import events as ev
from callboard.actors.errors import CallboardError
from callboard.server.project.home import Home

from .ending import Ending
from .live_table import job_line
from .progress import Progress
from .questions import Questions
from .task import Task
from .task_run import TaskRun
from .team import Team

_POLL_SECONDS = 0.05
_GONE_SECONDS = 10  # without a word from a guest
_MOST_LINES = 10_000  # that wait for one


class Guest:
    """Another `up`. Its job goes on if it dies, as one that nobody is there for."""

    def __init__(self, task: Task, team: Team, home: Home, *, has_terminal: bool) -> None:
        self._lines: deque[str] = deque(maxlen=_MOST_LINES)
        self.questions = Questions(team.runtime, home, asked_here=has_terminal, shows=self._shows)
        self.run = TaskRun(task, team, self.questions, self._lines.append)
        self.progress = Progress(team.gate, self._lines.append, every_step=True)
        self.ending: Ending | None = None
        self.error: str | None = None  # about its input
        self.is_told = False  # of either
        self._team = team
        self._has_terminal = has_terminal
        self._heard_at = time.monotonic()

    @property
    def is_gone(self) -> bool:
        return time.monotonic() - self._heard_at > _GONE_SECONDS

    def note_presence(self) -> None:
        self.questions.asked_here = self._has_terminal and not self.is_gone

    async def follow(self) -> None:
        await self._team.ready.wait()
        if self.run.job is None:  # the checkout may have changed since the host started
            await self._team.try_workspace(self._lines.append)
        await self.run.follow()

    async def answer(self, id: str, text: str) -> None:
        self._lines.append(await self.questions.answer(id, text))

    def news(self) -> dict[str, Any]:
        self._heard_at, self.is_told = time.monotonic(), bool(self.ending or self.error)
        self.note_presence()
        lines = [*self._lines, *self.questions.news()]
        self._lines.clear()
        job = self._team.board.read(lambda view: view.job(self.run.job or ""))
        prompt = self.questions.prompt
        return {
            "lines": lines,
            "job": self.run.job if self.run.is_taken_up else None,
            "status": job_line(job) if job else "",
            "prompt": prompt and asdict(prompt),
            "ending": self.ending and asdict(self.ending),
            "error": self.error,
        }

    def _shows(self, job: str | None) -> bool:
        return job not in self._team.aside and self.run.owns(job)


class Tasks:
    def __init__(self, team: Team, home: Home) -> None:
        self.guests: dict[str, Guest] = {}
        self._team = team
        self._home = home
        self._following: dict[TaskRun, asyncio.Task[None]] = {}
        self._finishing: dict[TaskRun, asyncio.Task[None]] = {}
        self.is_open = True
        team.board.attend(lambda job: any(run.job == job for run in list(self._finishing)))

    def add(self, run: TaskRun, guest: Guest | None = None) -> asyncio.Task[None]:
        """The task ends when the job has ended or is set aside, and nobody works on it."""
        self._following[run] = asyncio.create_task((guest or run).follow())
        self._finishing[run] = asyncio.create_task(self._finish(run, guest))
        return self._finishing[run]

    def admit(self, id: str, task: Task, *, has_terminal: bool) -> None:
        if id not in self.guests:
            self.guests[id] = guest = Guest(task, self._team, self._home, has_terminal=has_terminal)
            self.add(guest.run, guest)

    def interrupt(self, run: TaskRun) -> None:
        if following := self._following.get(run):
            following.cancel()

    async def record(self, event: ev.Event) -> None:
        job = event.id if isinstance(event, ev.JobEnded) else getattr(event, "job", None)
        job = event.message.job if isinstance(event, ev.MailEvent) else job
        for guest in list(self.guests.values()):
            if not guest.ending and guest.run.owns(job):
                await guest.progress.record(event)

    async def keep_current(self) -> None:
        while True:
            for id, guest in list(self.guests.items()):
                guest.note_presence()
                if guest.is_gone and guest.run not in self._finishing:
                    del self.guests[id]
            await asyncio.sleep(1)

    def jobs_of_guests(self) -> list[str]:
        """Those that need this process: a guest whose person is slow to answer can take over."""
        runs = (guest.run for guest in self.guests.values() if guest.run in self._finishing)
        return [run.job or "a task" for run in runs if not self._waits_at_terminal(run)]

    async def until_guests_are_done(self) -> None:
        while self.jobs_of_guests() or self._are_endings_untold():
            await asyncio.sleep(_POLL_SECONDS)
        self.is_open = False

    def stop_following(self) -> None:
        self.is_open = False
        for task in (*self._following.values(), *self._finishing.values()):
            task.cancel()

    async def dismiss_guests(self) -> None:
        """Tell them that their jobs are stopped, or each would take over from this process."""
        for guest in list(self.guests.values()):
            guest.ending = guest.ending or await guest.run.ending()
        while self._are_endings_untold():
            await asyncio.sleep(_POLL_SECONDS)

    def _waits_at_terminal(self, run: TaskRun) -> bool:
        return run.is_overdue and run.is_taken_up and run in self._following

    def _are_endings_untold(self) -> bool:
        waiting = (each for each in self.guests.values() if not (each.is_told or each.is_gone))
        return any(guest.ending or guest.error for guest in waiting)

    async def _finish(self, run: TaskRun, guest: Guest | None) -> None:
        try:
            await asyncio.wait([following := self._following[run]])
            del self._following[run]
            if not following.cancelled():
                following.result()
            await self._leave(run)
            if guest:
                guest.ending = await run.ending()
        except Exception as error:
            if guest is None:
                raise
            guest.error = str(error) if isinstance(error, CallboardError) else repr(error)
        finally:
            del self._finishing[run]

    async def _leave(self, run: TaskRun) -> None:
        if (job := run.job) and run.has_set_going and self._team.board.view.job_terms(job):
            if any(other.job == job for other in self._following):
                run.is_left_running = True
                return
            await self._team.runtime.operator.inbox()  # a question that was read is not withdrawn
            self._team.set_aside(job)
        await run.until_at_rest()
