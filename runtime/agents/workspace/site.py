"""What the worktrees of one branch share while its job runs."""

import asyncio
from collections.abc import Awaitable, Callable

from callboard.core.base.hiding import Secrets
from callboard.models.loops import off_the_loop

from ..driver import Permission, ToolUse
from .branch import Branch
from .manifests import is_manifest
from .project import Project, SetupFailed
from .repository import Repository
from .worktree import Worktree

Ask = Callable[[ToolUse], Awaitable[Permission]]
Stop = Callable[[], Awaitable[None]]


class Site:
    def __init__(self, name: str, private: Callable[[], Secrets]) -> None:
        self.name, self._private = name, private
        self.entry = asyncio.Lock()  # no turn begins while its worktrees are being removed
        self.testing = asyncio.Lock()
        self.programs: dict[object, Stop] = {}
        self.branches: dict[Repository, Branch] = {}
        self._deciding = asyncio.Lock()
        self._passed_over: tuple[str, str] | None = None  # a commit that `setup` did not run on

    async def branch_in(self, repository: Repository, start: str | None = None) -> Branch:
        if repository not in self.branches:
            private = await off_the_loop(self._private)
            self.branches[repository] = await off_the_loop(
                Branch, repository, self.name, start, private
            )
        branch = self.branches[repository]
        if not branch.objects.folder.is_dir():  # the user has deleted the worktrees
            await off_the_loop(branch.objects.make_folder)
        return branch

    async def prepare(
        self, project: Project, worktree: Worktree, ask: Ask, stop: Stop | None = None
    ) -> str:
        """Returns why `setup` has not run on the job's changes to a manifest, if it has not.

        `setup` runs only in a new worktree, and on the branch's base or on a commit that the
        operator has approved. So it runs nothing else that an agent wrote, even in a .venv.
        """
        branch = worktree.branch

        async def set_up_at(commit: str) -> None:
            if await off_the_loop(worktree.set_up_at) != commit:
                if stop:
                    await stop()
                await project.make(worktree, commit)

        async with self._deciding:
            approved = await off_the_loop(branch.marked, "setup") or branch.base
            tip, why_not = await off_the_loop(branch.tip), ""
            if paths := await off_the_loop(_changed_manifests, project, branch, approved, tip):
                why_not = await self._why_not(project, branch, ask, approved, tip, paths)
                if not why_not:
                    try:
                        await set_up_at(tip)
                    except SetupFailed as failed:
                        self._passed_over = tip, (why_not := failed.in_full)
                    else:
                        await off_the_loop(branch.mark, "setup", approved := tip)
        await set_up_at(approved)
        return why_not and f"What is installed is from before {', '.join(paths)} changed. {why_not}"

    async def _why_not(
        self, project: Project, branch: Branch, ask: Ask, approved: str, tip: str, paths: list[str]
    ) -> str:
        if self._passed_over:
            commit, why = self._passed_over
            if not await off_the_loop(_changed_manifests, project, branch, commit, tip):
                return why
        use = ToolUse(
            name="setup",
            summary=f"{project.setup} (on the agents' files, which change {', '.join(paths[:10])})",
            diff=await off_the_loop(branch.diff, approved, tip, *paths),
            leaves_sandbox=True,
        )
        if (permission := await ask(use.without(project.secrets()))).granted:
            return ""
        self._passed_over = tip, f"`{project.setup}` was not run again. {permission.reason}"
        return self._passed_over[1]


def _changed_manifests(project: Project, branch: Branch, before: str, after: str) -> list[str]:
    if not project.setup or before == after:
        return []
    changes = branch.objects.changes(before, after)
    return [change.path for change in changes if is_manifest(change.path, project.setup)]
