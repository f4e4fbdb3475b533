"""What a run agent is told of its job at each turn: where the work is, and what it may spend."""

from typing import Any

from attrs import asdict

from callboard.actors.view import BoardView
from callboard.core.operations.agent import query
from callboard.models.loops import in_task, off_the_loop
from callboard.models.prompts import WORK_IS_ELSEWHERE
from callboard.tools.results import present

from ..turn import ProgramTurn
from .branch import Branch
from .keeper import Keeper


async def briefing(turn: ProgramTurn, own: Branch | None = None, *notes: str) -> dict[str, Any]:
    """`own` is the branch of its worktree, if it has one."""
    alias, job = turn.session.alias, turn.message.job

    def read(view: BoardView) -> tuple[bool, str | None, dict[str, Any]]:
        terms, outermost = view.job_terms(job or ""), view.job(view.outermost_job(job) or "")
        groups = filter(None, map(view.group, view.groups_of(alias)))
        leads = bool(terms and alias in (terms.recipient, *(group.lead for group in groups)))
        left = view.job_budget_left(job) if leads and job else None
        amounts = {name: n for name, n in asdict(left).items() if n is not None} if left else {}
        return leads, outermost.branch if outermost else None, amounts

    leads, name, left = await in_task(query(turn.session, read))
    told, keeper = present(budget_left=left), Keeper.of(turn.session.engine)
    if keeper is None or not (own or name or leads):
        return told
    project, site = keeper.projects()[0], keeper.site_of(name or "")
    branch = own or (site and site.branches.get(project.repository))
    if name and not branch and await off_the_loop(Branch.exists, project.repository, name):
        site = await keeper.open(turn.session, await turn.outermost_job())
        branch = await site.branch_in(project.repository)
    told |= present(test=project.test if job else None)
    if not own:
        notes = (WORK_IS_ELSEWHERE, *notes)
    if leads:
        base = branch.base if branch else await off_the_loop(project.repository.head)
        notes += (turn.session.live.first_runs.get(base, ""),)
    if branch and (leads or not own):
        told |= await off_the_loop(_where_the_work_is, branch)
    return present(branch=branch and branch.name) | told | present(notes=[*filter(None, notes)])


def _where_the_work_is(branch: Branch) -> dict[str, Any]:
    return present(
        see_diff=f"git diff {branch.base[:12]} {branch.name}",
        changed=branch.diffstat(branch.tip()),
        not_merged=branch.unmerged(),
    )
