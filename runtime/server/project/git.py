"""Runs git."""

import os
import shutil
import subprocess
from pathlib import Path

from callboard.actors.errors import CallboardError

# A git hook inherits these, and they would point git away from the folder that it is given.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class GitError(CallboardError):
    """git is missing, or cannot do what was asked."""


def git(folder: Path, *arguments: str | Path) -> str:
    """Its output. Raises `GitError` with its own words if it fails."""
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    done = subprocess.run(
        ["git", "-C", folder, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=env | {"GIT_OPTIONAL_LOCKS": "0"},
        check=False,
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise GitError(said or f"git {arguments[0]} failed in {folder}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def git_succeeds(folder: Path, *arguments: str | Path) -> bool:
    try:
        git(folder, *arguments)
    except GitError:
        return False
    return True


def check_repository(cwd: Path) -> None:
    """Raises `GitError`, with the fix, unless a worktree can be made from `cwd`."""
    otherwise = "or remove `worktree: true`"
    if not shutil.which("git"):
        raise GitError(f"a worktree needs git, which is not on PATH: install it, {otherwise}")
    if not os.path.isdir(cwd):
        raise GitError(f"there is no folder {cwd}: create it, or correct `cwd`")
    try:
        git(cwd, "rev-parse", "--show-toplevel")
    except GitError as error:
        raise GitError(
            f"a worktree needs a git repository, and git finds none to use at {cwd} ({error}): "
            f"run `git init` there and commit, {otherwise}"
        ) from None
    if not git_succeeds(cwd, "rev-parse", "--verify", "HEAD"):
        raise GitError(
            f"a worktree starts from a commit, and the repository at {cwd} has none: "
            f"commit your files, {otherwise}"
        )
