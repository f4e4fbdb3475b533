"""The config's `workspace` in one repository: making a worktree ready, and running its tests."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from attrs import evolve, frozen

from callboard.actors.config import Workspace
from callboard.actors.errors import CallboardError
from callboard.core.base.hiding import Secrets
from callboard.core.operations.live_board import LiveBoard
from callboard.models.loops import off_the_loop

from ..confinement import confinement_on
from ..driver import Settings
from ..secret_variables import secret_variables, secrets_in, sure_secrets
from .copied_values import assignments, named_values
from .editable import imported_from
from .environment import away_from
from .repository import Repository
from .sandbox import Outcome, run_in_sandbox, run_outside_sandbox
from .worktree import Worktree

MOST_SECONDS = 3600.0  # of one run of `setup` or `test`


class SetupFailed(CallboardError):
    def __init__(self, command: str, outcome: Outcome) -> None:
        how = "did not finish" if outcome.status is None else f"exited {outcome.status}"
        summary = f"workspace.setup (`{command[:80]}`) {how} in a new worktree"
        self.in_full = f"{summary}:\n{outcome.output or outcome.cannot_run or ''}".rstrip()
        # A handler's error is cut after 500 characters, and the cause is at the output's end.
        super().__init__(f"{summary}: {(outcome.output or outcome.cannot_run or '')[-340:]}")


@frozen(kw_only=True)
class Project:
    repository: Repository
    folder: Path = Path()  # from the top
    setup: str | None = None
    copy: tuple[str, ...] = ()  # from the top
    test: str | None = None
    agents: tuple[Settings, ...] = ()

    @classmethod
    def all_of(
        cls, workspace: Workspace | None, agents: Iterable[tuple[Repository, Settings]]
    ) -> list[Self]:
        """One for each repository. `workspace` is for the one that has its folder, or the first."""
        pairs = list(agents)
        repositories = dict.fromkeys(repository for repository, _ in pairs)
        settings = tuple(each for _, each in pairs)
        projects = [cls(repository=each, agents=settings) for each in repositories]
        if not (workspace and projects):
            return projects
        folder = Path(workspace.folder).resolve()
        around = [each for each in projects if folder.is_relative_to(each.repository.top)]
        main = max(around, key=lambda each: len(each.repository.top.parts), default=projects[0])
        inner = folder.relative_to(main.repository.top) if around else Path()
        copy = tuple(str(inner / path) for path in workspace.copy)
        own = evolve(main, folder=inner, setup=workspace.setup, copy=copy, test=workspace.test)
        return [own, *(each for each in projects if each is not main)]

    def secrets(self) -> Secrets:
        """Those of callboard's environment, of each agent's `env`, and of the copied files."""
        env, own = dict(os.environ), []
        for name, value in (*self._given(), *assignments(self._copied())):
            while env.setdefault(name, value) != value:
                name += "_"
            own.append(name)
        return secrets_in(env, own) | self.never_committed()

    def never_committed(self) -> Secrets:
        return sure_secrets((*os.environ.items(), *self._given(), *named_values(self._copied())))

    async def make(self, worktree: Worktree, commit: str) -> None:
        """Raises `SetupFailed`. Any earlier work in it is kept."""
        await off_the_loop(worktree.create, commit, self.copy)
        if self.setup:
            outcome = await self._run_unconfined(self.setup, worktree, self._env_in(worktree))
            if not outcome.passed:
                raise SetupFailed(self.setup, outcome)
        await off_the_loop(worktree.note_set_up)

    async def run_tests(self, board: LiveBoard, worktree: Worktree) -> Outcome:
        assert self.test
        folder, env = folder_in(worktree, self.folder), await off_the_loop(self._test_env, worktree)
        return await run_in_sandbox(
            self.test,
            folder=folder,
            confinement=confinement_on(board, folder, env, worktree=worktree.top),
            checkout=self.repository.top,
            git_dir=self.repository.git_dir,
            env=env,
            secrets=self.secrets(),
            timeout=MOST_SECONDS,
        )

    async def run_tests_unconfined(self, worktree: Worktree) -> Outcome:
        assert self.test
        env = await off_the_loop(self._test_env, worktree)
        for name in secret_variables(env):
            del env[name]
        return await self._run_unconfined(self.test, worktree, env)

    def installed_from(self, folder: Path) -> list[Path]:
        """What the user's own Python imports from there."""
        return imported_from(folder, self.test or "", self.repository.top, os.environ)

    async def _run_unconfined(
        self, command: str, worktree: Worktree, env: dict[str, str]
    ) -> Outcome:
        folder = folder_in(worktree, self.folder)
        return await run_outside_sandbox(
            command, folder=folder, env=env, secrets=self.secrets(), timeout=MOST_SECONDS
        )

    def _env_in(self, worktree: Worktree) -> dict[str, str]:
        return away_from(self.repository.top, os.environ, to=worktree.top)

    def _test_env(self, worktree: Worktree) -> dict[str, str]:
        """An editable install of the checkout would have the tests import the user's code."""
        env, top = self._env_in(worktree), self.repository.top
        places = (worktree.top / place.relative_to(top) for place in self.installed_from(top))
        if own := [str(place) for place in places if place.is_dir()]:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), *own)))
        return env

    def _given(self) -> list[tuple[str, str]]:
        return [(name, each.env[name]) for each in self.agents for name in each.secret_names]

    def _copied(self) -> list[Path]:
        return [self.repository.top / path for path in self.copy]


def folder_in(worktree: Worktree, inner: Path) -> Path:
    folder = worktree.top / inner
    if not folder.resolve().is_relative_to(worktree.top):
        raise CallboardError(f"{inner} has become a link that leads out of {worktree.top}")
    folder.mkdir(parents=True, exist_ok=True)  # git has no folder without a committed file
    return folder
