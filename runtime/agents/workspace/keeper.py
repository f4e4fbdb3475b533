"""Looks after one board's branches: it opens them, runs their due tests, and closes them.

It acts on what the board's state says, and not on events. So after a restart it just goes on.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, ClassVar
from uuid import uuid4

from attrs import evolve, frozen

from callboard.actors import commands as cmd
from callboard.actors.errors import CallboardError
from callboard.actors.messages import Reason
from callboard.actors.view import BranchStatus
from callboard.core.base.logger import logger
from callboard.core.engine.engine import Engine
from callboard.core.operations import branches
from callboard.core.operations.session import SessionOperations
from callboard.core.operations.turn import charge_with_state, until_ended
from callboard.models.loops import in_task, off_the_loop
from callboard.tools.results import well_formed

from ..driver import Permission, Settings, ToolUse
from ..permissions import ask_operator
from .branch import NOT_COMMITTED, NOT_MERGED, NOT_REMOVED, Branch, Changes, new_name
from .due_tests import WORKTREE, run_round
from .project import Project
from .repository import Repository
from .site import Site
from .worktree import Worktree

# Keys of a session's state.
_STARTS = "callboard.starts"  # each checkout's HEAD as a job started, by job
_LOOSE = "callboard.branch"  # the name of the one for mail outside any job


@frozen
class Member:
    """An agent that has worktrees."""

    session: SessionOperations
    repository: Repository
    settings: Settings
    permission_timeout: float | None


class Keeper:
    """All of it runs on the programs' loop."""

    _all: ClassVar[dict[Engine, "Keeper"]] = {}

    def __init__(self, session: SessionOperations) -> None:
        self.loose_work = ""  # words for the user, if mail outside any job has changed files
        self.is_over = False
        self._session, self._engine = session, session.engine
        self._members: dict[str, Member] = {}
        self._sites: dict[str, Site] = {}
        self._duties: dict[BranchStatus, asyncio.Task[None]] = {}
        self._closed_late: set[BranchStatus] = set()  # once the board could not be told
        self._tasks: set[asyncio.Task[None]] = set()
        self._loose: str | None = None

    @classmethod
    def of(cls, engine: Engine) -> "Keeper | None":
        return cls._all.get(engine)

    @classmethod
    def joined_by(cls, member: Member) -> "Keeper":
        session = member.session
        if (keeper := cls.of(session.engine)) is None:
            keeper = cls._all[session.engine] = cls(session)
            keeper._spawn(keeper._watch())
        known = keeper._members.get(session.alias)
        if known is None or (known.session.handle.ending and not session.handle.ending):
            keeper._members[session.alias] = member
            keeper._spawn(keeper._follow(session))
        return keeper

    def projects(self) -> list[Project]:
        agents = ((each.repository, each.settings) for each in self._members.values())
        return Project.all_of(self._engine.view.config.workspace, agents)

    async def open(self, session: SessionOperations, job: str | None) -> Site:
        """That of an outermost job, or the one that all mail outside any job shares."""
        if job:
            opening = cmd.OpenBranch(session.alias, job, new_name(job))
            name: str = await in_task(branches.execute(session, opening))
        else:
            name = self._loose = self._loose or next(iter(self._stored(_LOOSE)), new_name("mail"))
            await in_task(charge_with_state(session, _LOOSE, lambda *_: name))
        starts: dict[str, str] = next((s[job] for s in self._stored(_STARTS) if job in s), {})
        while True:
            site = self._site(name)
            async with site.entry:
                if self._sites.get(name) is site:
                    for repository in (project.repository for project in self.projects()):
                        is_first = repository not in site.branches
                        branch = await site.branch_in(repository, starts.get(str(repository.top)))
                        if job and is_first:
                            await off_the_loop(branch.follow_head_if_merged)
                    return site

    def site_of(self, name: str) -> Site | None:
        return self._sites.get(name)

    async def settle(self) -> None:
        """Wait until the branches of ended jobs are closed, and tests that are to stop have."""
        while True:
            self._review()
            tasks = [t for each, t in self._duties.items() if t.cancelling() or not each.is_running]
            if not tasks:
                break
            await asyncio.wait(tasks)
        if not self._online() and (site := self._sites.get(self._loose or "")):
            async with site.entry:
                is_due = not self._online() and self._sites.get(site.name) is site
                if is_due and (stat := (await self._clear(site)).diffstat):
                    self.loose_work = f"Work outside any job is on {site.name}:\n{stat}"

    async def _watch(self) -> None:
        known = None
        try:
            with suppress(CallboardError):  # its board has closed
                while True:
                    known = await in_task(branches.until_changed(self._session, known))
                    self._review()
                    await self._note_starts(known.jobs_with_none)
            await self.settle()
        finally:
            del self._all[self._engine]
            self.is_over = True

    async def _follow(self, session: SessionOperations) -> None:
        self._review()
        with suppress(CallboardError):
            await in_task(until_ended(session, None))
        await self.settle()

    def _review(self) -> None:
        now, may_test = branches.current(self._session), bool(self._online())
        wanted = {
            each
            for each in now.open
            if not each.is_running
            or (each.round_due and may_test and each.job not in now.skipped_jobs)
        }
        for status, task in self._duties.items():
            if status.is_running and status not in wanted and not task.cancelling():
                task.cancel()
        for status in wanted - self._duties.keys() - self._closed_late:
            duty = self._test(status) if status.is_running else self._close(status)
            self._duties[status] = self._spawn(duty)
            self._duties[status].add_done_callback(partial(self._after_duty, status))

    def _after_duty(self, status: BranchStatus, _: object) -> None:
        del self._duties[status]
        self._review()

    async def _note_starts(self, jobs: frozenset[str]) -> None:
        """A job's branch is made at its first turn in a worktree, and HEAD may move before that."""
        if new := jobs.difference(*self._stored(_STARTS)):
            heads = {}
            for repository in (project.repository for project in self.projects()):
                with suppress(CallboardError, OSError):
                    heads[str(repository.top)] = await off_the_loop(repository.head)

            def add(stored: Any, _: object) -> Any:
                is_wanted = self._engine.view.job_terms
                kept = {job: each for job, each in (stored or {}).items() if is_wanted(job)}
                return kept | dict.fromkeys(filter(is_wanted, sorted(new)), heads) or None

            await in_task(charge_with_state(self._session, _STARTS, add))

    async def _test(self, status: BranchStatus) -> None:
        assert status.round_due
        site, projects = self._site(status.name), self.projects()
        report = cmd.ReportTests(self._session.alias, status.job, status.round_due)
        try:
            async with site.testing:
                ask = partial(self._ask, status.job)
                report = await run_round(self._session.live, site, projects, ask, report)
        except Exception as error:
            report = evolve(report, reason=Reason.TESTS_FAILED, detail=f"No test ran: {error}")
        if self._online():  # or it may have failed only because its question was cut off
            detail = well_formed(projects[0].secrets().hide(report.detail))
            await self._execute(evolve(report, detail=detail))

    async def _ask(self, job: str, use: ToolUse) -> Permission:
        member = self._online()[0]
        request, timeout = uuid4().hex[:8], member.permission_timeout
        return await in_task(ask_operator(member.session, use, request, timeout, job))

    async def _close(self, status: BranchStatus) -> None:
        site = self._site(status.name)
        async with site.entry:
            open_ones = branches.current(self._session).open
            if any(each.name == site.name and each.is_running for each in open_ones):
                changes = await self._changes(site, remove=False)  # a follow-up or a retry has it
            else:
                changes = await self._clear(site)
        closing = self._session.alias, status.job, changes.commit, changes.diffstat, changes.diff
        if not await self._execute(cmd.CloseBranch(*closing)):
            self._closed_late.add(status)

    async def _clear(self, site: Site) -> Changes:
        try:
            await asyncio.gather(
                *(stop() for stop in site.programs.values()), return_exceptions=True
            )
            async with site.testing:
                return await self._changes(site, remove=True)
        finally:
            self._sites.pop(site.name, None)

    async def _changes(self, site: Site, *, remove: bool) -> Changes:
        found, projects = [], self.projects()
        for repository in (project.repository for project in projects):
            try:
                if await off_the_loop(Branch.exists, repository, site.name):
                    found.append(
                        await off_the_loop(_wind_up, await site.branch_in(repository), remove)
                    )
            except Exception as error:
                logger.warning("branch_not_closed", branch=site.name, error=str(error))
                found.append(Changes(diffstat=f"Cannot read {site.name}: {error}"))
        hide = projects[0].secrets().hide
        return Changes(
            next((each.commit for each in found if each.commit), ""),
            well_formed(hide("\n".join(each.diffstat for each in found if each.diffstat))),
            well_formed(hide("\n".join(each.diff for each in found if each.diff))),
        )

    async def _execute(self, command: cmd.ReportTests | cmd.CloseBranch) -> bool:
        with suppress(CallboardError):  # its board has closed, and the next will do this again
            await in_task(branches.execute(self._session, command))
            return True
        return False

    def _site(self, name: str) -> Site:
        if name not in self._sites:
            self._sites[name] = Site(name, self.projects()[0].never_committed)
        return self._sites[name]

    def _online(self) -> Sequence[Member]:
        members = () if self._engine.stopped else self._members.values()
        return [each for each in members if not each.session.handle.ending]

    def _stored(self, key: str) -> list[Any]:
        return branches.stored_by_anyone(self._session, key)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work, context=Context()))
        task.add_done_callback(self._tasks.discard)
        return task


def _wind_up(branch: Branch, remove: bool) -> Changes:
    remarks = []
    for worktree in Worktree.all_of(branch) if remove else ():
        try:
            worktree.discard() if worktree.name == WORKTREE else worktree.remove()
        except (CallboardError, OSError) as error:
            remarks.append(f"{NOT_REMOVED}{worktree.top} ({error})")
    remarks += [f"{NOT_MERGED}{ref}" for ref in branch.unmerged()]
    remarks += [f"{NOT_COMMITTED}{path}" for path in branch.folder.glob("*.kept-*")]
    remarks += [f"Ignored by git, and kept: {path}" for path in branch.folder.glob("*.ignored-*")]
    changes = branch.changes()
    with suppress(CallboardError):  # the checkout may be on a branch with no commit
        if changes.commit and branch.is_behind():
            remarks.append("Your checkout has commits that this lacks: test again after a merge.")
    if remove:
        branch.tidy()
    return evolve(changes, diffstat="\n".join(filter(None, (changes.diffstat, *remarks))))
