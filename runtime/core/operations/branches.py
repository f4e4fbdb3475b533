"""The operations on a job's branch, for the code that keeps its worktrees and runs its tests."""

import json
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


def current(session: SessionOperations) -> Branches:
    """This and `stored_by_anyone` work after the session or its board has closed."""
    with session.engine.lock:
        return _read(session)


def stored_by_anyone(session: SessionOperations, key: str) -> list[Any]:
    """An earlier run may have kept it under any alias."""
    view = session.engine.view
    with session.engine.lock:
        texts = [view.state_text(alias, key)[0] for alias in view.aliases(local=True)]
    return [json.loads(text) for text in texts if text]


def until_changed(session: SessionOperations, known: Branches | None) -> Operation[Branches]:
    engine, signal = session.engine, session.live.branches_changed
    yield from engine.until(lambda: _read(session) != known, signal, NEVER)
    branches = current(session)
    yield from engine.committed()
    return branches


def _read(session: SessionOperations) -> Branches:
    view, skipped = session.engine.view, session.live.handlers.skipped_jobs
    return Branches(frozenset(view.open_branches()), frozenset(view.jobs_without_branch()), skipped)
