"""One agent's turns on one branch: what comes before each, and what becomes of its changes."""

import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import CallboardError
from callboard.actors.outcomes import FinalText
from callboard.core.base.logger import logger
from callboard.core.operations import branches
from callboard.models.loops import in_task, off_the_loop
from callboard.models.prompts import conflict_notice, withheld_notice
from callboard.tools.results import well_formed

from ..driver import Settings, TurnFailed
from ..turn import ProgramTurn
from .briefing import briefing
from .environment import away_from
from .keeper import Keeper, Member
from .project import folder_in
from .site import Site, Stop
from .worktree import Worktree

MOST_CONFLICT_TRIES = 3
_MOST_SUBJECT_CHARACTERS = 72
_MOST_MESSAGE_CHARACTERS = 2_000


class Work:
    def __init__(self, keeper: Keeper, member: Member, site: Site) -> None:
        self.branch = site.name
        self._keeper, self._member, self._site = keeper, member, site
        self._worktree = Worktree(site.branches[member.repository], member.session.alias)
        self._job: str | None = None
        self._remark = ""

    def settings(self) -> Settings:
        """The agent's own, moved to its worktree."""
        given, top = self._member.settings, self._member.repository.top
        program = shutil.which(given.command[0], path=given.env.get("PATH")) or given.command[0]
        return evolve(
            given,
            command=(
                str(Path(program).absolute()) if "/" in program else program,
                *given.command[1:],
            ),
            cwd=folder_in(self._worktree, given.cwd.relative_to(top)),
            env=away_from(top, given.env, own=given.secret_names),
            confinement=evolve(given.confinement, worktree=self._worktree.top),
        )

    async def prepare(self, turn: ProgramTurn, stop_program: Stop) -> None:
        member, branch = self._member, self._worktree.branch
        self._job = await turn.outermost_job()
        await off_the_loop(branch.check_free)
        if self._job is None:
            await off_the_loop(branch.follow_head)
        project = next(p for p in self._keeper.projects() if p.repository == member.repository)
        self._remark = await self._site.prepare(
            project,
            self._worktree,
            lambda use: turn.ask_before_it_runs(use, member.permission_timeout),
            stop_program,
        )

    async def catch_up(self) -> list[str]:
        return await off_the_loop(self._worktree.catch_up)

    async def run(
        self, turn: ProgramTurn, run_program: Callable[[], Awaitable[FinalText]]
    ) -> FinalText:
        """A conflict is mended within the turn, so its final text waits until the work is in."""
        turn.briefing, turn.before_send = lambda: self._brief(turn), self._before_send
        for tries_left in range(MOST_CONFLICT_TRIES, -1, -1):
            final = await run_program()
            if not (marked := await self._deliver(final.text)):
                return final
            if tries_left:
                notice = well_formed(await self._notice(marked, "your final text"))
                await turn.check()
                turn.raise_if_stopped()
                report = cmd.ReportConflict(turn.session.alias, turn.message.id, notice)
                await in_task(branches.execute(turn.session, report))
        kept = self._worktree.branch.ref_of_work(self._worktree.name)
        if withheld := await off_the_loop(self._worktree.withheld):
            why = "; ".join(f"{path} {words}" for path, words in withheld.items())
            raise TurnFailed(f"its work is not merged, and is kept at {kept}: {why}")
        raise TurnFailed(
            f"its work still conflicts with {self.branch} after {MOST_CONFLICT_TRIES} tries, and "
            f"is kept at {kept}. The conflicts are in {', '.join(marked)}"
        )

    async def keep(self) -> None:
        """After a turn that did not end well. Its next turn goes on from there."""
        try:
            if await off_the_loop(self._worktree.set_up_at):
                await off_the_loop(self._worktree.save)
        except (CallboardError, OSError) as error:  # the files stay where they are
            logger.warning("work_not_committed", alias=self._worktree.name, error=str(error))

    async def _brief(self, turn: ProgramTurn) -> dict[str, Any]:
        """It comes after the turn has taken its mail, which may tell of work just merged."""
        marked = await self.catch_up()
        conflict = await self._notice(marked) if marked and not turn.has_run else ""
        return await briefing(turn, self._worktree.branch, self._remark, conflict)

    async def _before_send(self, text: str) -> str:
        """Why it must not go out, if so."""
        try:
            marked = await self._deliver(text)
        except (CallboardError, OSError) as error:
            return f"It was not sent, since your work could not be merged: {error}"
        return await self._notice(marked, "this message") if marked else ""

    async def _notice(self, marked: list[str], held_back: str = "") -> str:
        if withheld := await off_the_loop(self._worktree.withheld):
            return withheld_notice(withheld, held_back)
        return conflict_notice(marked, held_back)

    async def _deliver(self, text: str) -> list[str]:
        text = self._member.settings.secrets.hide(text).strip()[:_MOST_MESSAGE_CHARACTERS]
        line = " ".join(text.partition("\n")[0].split()) or "Work"
        subject = f"{self._worktree.name}: {line}"
        if len(subject) > _MOST_SUBJECT_CHARACTERS:
            subject = f"{subject[: _MOST_SUBJECT_CHARACTERS - 1]}…"
        message = subject if subject.endswith(text) else f"{subject}\n\n{text}"
        return await off_the_loop(self._worktree.deliver, message, self._job)
