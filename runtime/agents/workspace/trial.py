"""A worktree of the checkout's last commit that belongs to no job, and leaves nothing behind."""

import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO

from callboard.models.loops import off_the_loop

from .branch import Branch, new_name
from .due_tests import WORKTREE
from .repository import Repository
from .worktree import Worktree

_TRIAL = "trial"  # in place of a job's id


@asynccontextmanager
async def trial_worktree(repository: Repository) -> AsyncIterator[Worktree]:
    """It is not made yet."""
    with (repository.git_dir / "callboard-trial.lock").open("ab") as lock:
        await off_the_loop(_enter, repository, lock)
        branch = await off_the_loop(Branch, repository, new_name(_TRIAL))
        try:
            yield Worktree(branch, WORKTREE)
        finally:
            await off_the_loop(_discard, branch)


def _enter(repository: Repository, lock: IO[bytes]) -> None:
    """Every trial shares the lock. So if nobody has it, any that is there was killed."""
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for ref in repository.refs(f"refs/heads/callboard/{_TRIAL}.*"):
            if Branch.exists(repository, name := ref.removeprefix("refs/heads/")):
                branch = Branch(repository, name)
                if branch.tip() == branch.base and not repository.checkouts_of(name):
                    _discard(branch)
    fcntl.flock(lock, fcntl.LOCK_SH)


def _discard(branch: Branch) -> None:
    Worktree(branch, WORKTREE).discard()
    branch.discard()
