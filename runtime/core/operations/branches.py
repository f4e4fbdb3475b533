"""The operations on a job's branch, for the code that keeps its worktrees and runs its tests."""

from collections.abc import Collection
from typing import Any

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


def until_changed(
    session: SessionOperations, known: Collection[BranchStatus]
) -> Operation[list[BranchStatus]]:
    """The open branches, once they are not those that are `known`."""
    engine, signal = session.engine, session.live.branches_changed
    yield from engine.until(lambda: {*engine.view.open_branches()} != {*known}, signal, NEVER)
    with engine.lock:
        branches = engine.view.open_branches()
    yield from engine.committed()
    return branches
