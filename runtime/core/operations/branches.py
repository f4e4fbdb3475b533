"""The operations on a job's branch, for the code that keeps its worktrees and runs its tests."""

from typing import Any

from attrs import frozen

from callboard.actors import commands as cmd
from callboard.actors.view import BranchStatus
from callboard.core.engine.effects import Operation
from callboard.core.engine.timers import NEVER

from .session import SessionOperations

_BranchCommand = cmd.OpenBranch | cmd.ReportConflict | cmd.ReportTests | cmd.CloseBranch


def execute(session: SessionOperations, command: _BranchCommand) -> Operation[Any]:
    with session.engine.lock:
        result = session.engine.execute(command)
    yield from session.engine.committed()
    return result


@frozen
class Branches:
    open: frozenset[BranchStatus]
    jobs_with_none: frozenset[str]  # running, and outermost
    skipped_jobs: frozenset[str]


def until_changed(session: SessionOperations, known: Branches | None) -> Operation[Branches]:
    engine, live = session.engine, session.live

    def now() -> Branches:
        open_ones, others = engine.view.open_branches(), engine.view.jobs_without_branch()
        return Branches(frozenset(open_ones), frozenset(others), live.handlers.skipped_jobs)

    yield from engine.until(lambda: now() != known, live.branches_changed, NEVER)
    with engine.lock:
        branches = now()
    yield from engine.committed()
    return branches
