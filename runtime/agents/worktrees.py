"""An agent's own git worktree and branch. Nothing here merges, or deletes a file.

Worktrees are not in the state folder, which people delete to reset a board, nor in `.git`, where
agent programs ask before every edit.
"""

import fcntl
import os
import re
from collections.abc import Iterable
from pathlib import Path

from attrs import frozen

from callboard.core.base.validation import MOST_CARD_CHARACTERS
from callboard.server.project.git import GitError, check_repository, git, git_succeeds
from callboard.server.project.worktrees import worktree_of

__all__ = [
    "BranchChanges",
    "branch_of",
    "changed_branches",
    "check_repository",
    "open_worktree",
    "role_with_branch",
]

_FOLDER = ".callboard-worktrees"
_BRANCH_NOTE = re.compile(r" ?\(works on the git branch callboard/[\w-]+\)")


@frozen
class BranchChanges:
    alias: str
    branch: str
    path: Path | None  # the worktree, unless it has been removed
    commits: int  # those that the user's checkout does not have
    uncommitted: int  # files, new ones included


def branch_of(alias: str) -> str:
    return f"callboard/{alias}"


def role_with_branch(role: str | None, alias: str) -> str:
    """The card's role, which is how peers learn the branch. A long role is cut to make room."""
    note = f" (works on the git branch {branch_of(alias)})"
    own = _BRANCH_NOTE.sub("", role or "").strip()
    return (own[: MOST_CARD_CHARACTERS - len(note)].rstrip() + note).lstrip()


def open_worktree(cwd: Path, alias: str) -> Path:
    """The folder in the agent's worktree that corresponds to `cwd`. Blocks."""
    check_repository(cwd)
    path, git_dir = _folder_of_worktrees(cwd) / alias, _common_git_dir(cwd)
    try:
        with open(git_dir / "callboard-worktrees.lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _hide_from_status(git_dir)
            if (path / ".git").exists():
                _reconnect(cwd, path)
            else:
                _create(cwd, path, branch_of(alias))
        folder = path / git(cwd, "rev-parse", "--show-prefix")
        folder.mkdir(parents=True, exist_ok=True)  # git has no folder without a committed file
    except (GitError, OSError) as error:
        raise GitError(f"cannot open the worktree of {alias}: {error}") from None
    return folder


def changed_branches(cwd: Path, aliases: Iterable[str]) -> list[BranchChanges]:
    """Those with work that is not in the checkout at `cwd`. Blocks."""
    every = (_changes(cwd, alias) for alias in aliases)
    return [changes for changes in every if changes.commits or changes.uncommitted]


def _changes(cwd: Path, alias: str) -> BranchChanges:
    path, branch = _folder_of_worktrees(cwd) / alias, branch_of(alias)
    tips = [f"refs/heads/{branch}"] if _has_branch(cwd, branch) else []
    exists = (path / ".git").exists()
    uncommitted = 0
    if exists:
        _reconnect(cwd, path)
        uncommitted = len(git(path, "status", "--porcelain", "--untracked-files=all").splitlines())
        # The agent may have switched to a branch of its own making.
        branch = git(path, "branch", "--show-current") or branch
        tips += git(path, "rev-parse", "--revs-only", "HEAD").split()
    commits = int(git(cwd, "rev-list", "--count", *tips, "^HEAD", "--"))
    return BranchChanges(alias, branch, path if exists else None, commits, uncommitted)


def _folder_of_worktrees(cwd: Path) -> Path:
    """In the main checkout, since removing a linked one would delete all that is inside it."""
    root = Path(git(cwd, "rev-parse", "--show-toplevel"))
    linked = worktree_of(root)
    return (linked.main if linked and linked.root == root else root) / _FOLDER


def _common_git_dir(folder: Path) -> Path:
    return (folder / git(folder, "rev-parse", "--git-common-dir")).resolve()


def _has_branch(cwd: Path, branch: str) -> bool:
    return git_succeeds(cwd, "show-ref", "--verify", f"refs/heads/{branch}")


def _hide_from_status(git_dir: Path) -> None:
    """Unlike a `.gitignore`, this changes no file of the project, and survives `git clean`."""
    exclude, pattern = git_dir / "info" / "exclude", f"/{_FOLDER}/".encode()
    exclude.parent.mkdir(exist_ok=True)
    with open(exclude, "a+b") as file:
        file.seek(0)
        if pattern not in file.read().splitlines():
            file.write(b"\n" + pattern + b"\n")


def _reconnect(cwd: Path, path: Path) -> None:
    """git links a worktree by absolute paths, which go wrong if the project is moved or copied."""
    if not git_succeeds(path, "rev-parse", "--git-dir"):
        git(cwd, "worktree", "repair", path)
    if _common_git_dir(path) != _common_git_dir(cwd):
        raise GitError(f"{path} belongs to another repository: move it away, to get a new one")


def _create(cwd: Path, path: Path, branch: str) -> None:
    if path.exists() and os.listdir(path):
        raise GitError(f"{path} has files, but is not a git worktree: move them away")
    if path.exists():
        path.rmdir()
    for checkout, its_branch in _checkouts(cwd).items():
        if checkout.parts[-2:] == path.parts[-2:] and not checkout.exists():
            git(cwd, "worktree", "remove", checkout)  # only git's record of it is left
        elif its_branch == branch:
            raise GitError(f"{branch} is checked out at {checkout}: switch that to another branch")
    if _has_branch(cwd, branch):
        git(cwd, "worktree", "add", "--quiet", path, branch)
    elif _has_branch(cwd, "callboard"):
        raise GitError(
            f"git cannot have {branch} beside a branch named callboard: "
            "rename that one, with `git branch -m callboard NAME`"
        )
    else:
        git(cwd, "worktree", "add", "--quiet", "-b", branch, path, "HEAD")


def _checkouts(cwd: Path) -> dict[Path, str]:
    """Each one that git knows of, with its branch."""
    checkouts = {}
    for record in git(cwd, "worktree", "list", "--porcelain").strip("\n").split("\n\n"):
        facts = dict(line.partition(" ")[::2] for line in record.split("\n"))
        checkouts[Path(facts["worktree"])] = facts.get("branch", "").removeprefix("refs/heads/")
    return checkouts
