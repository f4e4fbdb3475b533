"""What the tasks of one process share: the board, and which jobs its agents may work on."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from attrs import Factory, define

from callboard.actors.view import BoardView
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.core.config.agent_spec import PERMISSION_SECONDS, AgentSpec

from .gate import Gate
from .notify import Notifier
from .task import root_of


@define
class Team:
    runtime: AsyncRuntime
    board: ServedBoard
    gate: Gate
    notifier: Notifier
    specs: Mapping[str, AgentSpec]
    try_workspace: Callable[[Callable[[str], None]], Awaitable[None]]  # given how to tell the user
    ready: asyncio.Event = Factory(asyncio.Event)  # its agents have joined
    taking_up: asyncio.Lock = Factory(asyncio.Lock)  # so that the same task is never started twice
    aside: frozenset[str] = frozenset()  # the jobs that no agent works on, with their children

    def patience_of(self, alias: str) -> float | None:
        """How long its question may go unanswered when nobody is there."""
        return self.specs[alias].permission_timeout if alias in self.specs else PERMISSION_SECONDS

    def set_aside(self, job: str | None) -> None:
        """With `None`, every job that is running."""

        def family(view: BoardView) -> set[str]:
            jobs = view.job_with_descendants(job) if job else view.jobs(ended=False)
            return {each.id for each in jobs}

        self._skip(self.aside | self.board.read(family))

    def bring_back(self, job: str) -> None:
        self._skip(
            self.board.read(lambda v: frozenset(a for a in self.aside if root_of(v, a) != job))
        )

    def is_at_rest(self, job: str) -> bool:
        """No handler is left to charge it, and if it has ended its worktrees are gone."""
        in_hand = self.board.jobs_in_hand()

        def read(view: BoardView) -> bool:
            is_closing = any(b.job == job and not b.is_running for b in view.open_branches())
            return not (is_closing or any(id and root_of(view, id) == job for id in in_hand))

        return self.board.read(read)

    def _skip(self, jobs: frozenset[str]) -> None:
        self.aside = jobs
        self.board.skip_jobs(jobs)
