"""One round of a job's tests, on its branch's tip, in a worktree in which nobody has worked."""

import time
from collections.abc import Sequence
from itertools import islice

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.jobs import TestResult
from callboard.actors.messages import Reason
from callboard.core.operations.live_board import LiveBoard
from callboard.models.loops import off_the_loop

from ..driver import ToolUse
from .branch import Branch
from .merging import marked_files
from .project import Project, SetupFailed
from .sandbox import why_no_sandbox
from .site import Ask, Site
from .worktree import Worktree

WORKTREE = "tests.run"  # no alias has a dot


async def run_round(
    board: LiveBoard, site: Site, projects: Sequence[Project], ask: Ask, report: cmd.ReportTests
) -> cmd.ReportTests:
    """`report` has the job and the round. The first project is the one with the tests."""
    branches = [await site.branch_in(each.repository) for each in projects]
    report = evolve(report, commit=await off_the_loop(branches[0].tip))
    for branch in branches:
        if flaw := await off_the_loop(_why_not_whole, branch, report.job):
            return evolve(report, reason=Reason.CONFLICT, detail=flaw)
    if not any([await off_the_loop(_has_changes, branch) for branch in branches]):
        return evolve(report, detail="The job changed nothing, so no test ran.")
    if not projects[0].test:
        return evolve(report, detail="No test ran, since the config has no workspace.test.")
    worktree, began = Worktree(branches[0], WORKTREE), time.monotonic()
    try:
        report = await _test(board, site, projects[0], worktree, ask, report)
    except SetupFailed as failed:
        report = evolve(report, reason=Reason.TESTS_FAILED, detail=f"No test ran: {failed.in_full}")
    finally:
        await off_the_loop(worktree.discard)
    return evolve(report, seconds=round(time.monotonic() - began, 3))


async def _test(
    board: LiveBoard,
    site: Site,
    project: Project,
    worktree: Worktree,
    ask: Ask,
    report: cmd.ReportTests,
) -> cmd.ReportTests:
    assert project.test
    await off_the_loop(worktree.discard)  # a kill may have left one
    remark = await site.prepare(project, worktree, ask)
    await off_the_loop(worktree.put_at, report.commit)
    if why := await off_the_loop(why_no_sandbox):
        summary = f"{project.test} (on the agents' code, at {report.commit[:12]})"
        permission = await ask(ToolUse(name="test", summary=summary, leaves_sandbox=True))
        if not permission.granted:
            detail = f"No test ran. {permission.reason} There is no sandbox, since {why}."
            return evolve(report, reason=Reason.TESTS_FAILED, detail=detail)
        outcome = await project.run_tests_unconfined(worktree)
    else:
        outcome = await project.run_tests(board, worktree)
    if outcome.status is None and outcome.cannot_run:  # no agent can mend that
        detail = f"No test ran: {outcome.cannot_run}"
        return evolve(report, reason=Reason.TESTS_FAILED, detail=detail)
    hint = outcome.cannot_run and f"It could not run: {outcome.cannot_run}."
    detail = "\n".join(filter(None, (remark, f"$ {project.test}", outcome.output, hint)))
    result = TestResult.PASSED if outcome.passed else TestResult.FAILED
    return evolve(report, result=result, detail=detail)


def _has_changes(branch: Branch) -> bool:
    return bool(branch.objects.changes(branch.base, branch.tip()))


def _why_not_whole(branch: Branch, job: str) -> str:
    if stuck := branch.stuck_in(job):
        kept = ", ".join(map(branch.ref_of_work, stuck))
        commits = filter(None, (branch.marked(f"work/{alias}") for alias in stuck))
        withheld = (each for commit in commits for each in branch.withheld(commit).items())
        why = "".join(f"{path} {words}. " for path, words in islice(withheld, 20))
        return (
            f"The work of {', '.join(stuck)} could not be merged into {branch.name}. "
            f"{why}It is kept at {kept}, with any conflicts marked. "
            f"A follow-up that gives {stuck[0]} another turn can mend that."
        )
    if marked := marked_files(branch.objects, branch.base, branch.tip()):  # by an agent's own git
        return f"{branch.name} has conflict markers, in {', '.join(marked[:20])}."
    return ""
