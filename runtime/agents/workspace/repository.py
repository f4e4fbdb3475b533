"""The user's repository. callboard reads it, and changes only its own refs there."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from attrs import frozen

from callboard.server.project.git import GitError, check_repository, git
from callboard.server.project.worktrees import worktree_of

# Not in the state folder, which people delete to reset a board, nor in `.git`, where agent
# programs ask before every edit.
_WORKTREES = ".callboard-worktrees"
_LEAST_VERSION = (2, 38)  # for `merge-tree --write-tree`
_RUN_NOTHING = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")


@frozen
class Repository:
    top: Path  # of the user's checkout
    git_dir: Path  # the one that all its worktrees share

    @classmethod
    def at(cls, folder: Path) -> Self:
        top = Path(git(folder, "rev-parse", "--show-toplevel"))
        return cls(top.resolve(), (top / git(top, "rev-parse", "--git-common-dir")).resolve())

    @classmethod
    def checked(cls, folder: Path) -> Self:
        """Raises `GitError`, with the fix, unless jobs can have branches there."""
        check_repository(folder)
        version = git(folder, "--version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _LEAST_VERSION:
            raise GitError(f"a worktree needs git 2.38 or later, and this is {version}: upgrade it")
        repository = cls.at(folder)
        if repository.commit_at("refs/heads/callboard"):
            raise GitError(
                "git cannot have a job's branch, callboard/JOB, beside a branch named callboard: "
                "rename that one, with `git branch -m callboard NAME`"
            )
        return repository

    @property
    def worktrees(self) -> Path:
        """In the main checkout, since removing a linked one would delete all that is inside it."""
        linked = worktree_of(self.top)
        return (linked.main if linked and linked.root == self.top else self.top) / _WORKTREES

    def git(self, *arguments: str) -> str:
        """Only for commands that read no file of a worktree."""
        return git(self.git_dir, f"--git-dir={self.git_dir}", *_RUN_NOTHING, *arguments)

    def head(self) -> str:
        return git(self.top, "rev-parse", "--verify", "HEAD^{commit}")

    def commit_at(self, name: str) -> str | None:
        with suppress(GitError):
            return self.git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return None

    def refs(self, prefix: str) -> dict[str, str]:
        listed = self.git("for-each-ref", "--format=%(refname) %(objectname)", prefix)
        return {line.split()[0]: line.split()[1] for line in listed.splitlines()}

    def set_ref(self, ref: str, commit: str | None) -> None:
        """For a ref that only callboard writes, so that a lock on it is what a kill has left."""
        with suppress(OSError):
            (self.git_dir / f"{ref}.lock").unlink()
        change = (ref, commit) if commit else ("-d", ref)
        self.git("update-ref", "--no-deref", "-m", "callboard", *change)

    def settings(self) -> dict[str, str]:
        listed = (each.partition("\n") for each in self.git("config", "-z", "--list").split("\0"))
        return {name: value if has_value else "true" for name, has_value, value in listed}

    def submodule(self, path: str) -> Self | None:
        """`None` if the user has never fetched it."""
        folder, unused = self.top / path, self.git_dir / "modules" / path
        with suppress(GitError):
            if (folder / ".git").exists() and (found := self.at(folder)).top == folder.resolve():
                return found
        return type(self)(folder, unused) if (unused / "objects").is_dir() else None

    def checkouts_of(self, branch: str) -> list[Path]:
        """The user's own."""
        records = self.git("worktree", "list", "--porcelain", "-z").split("\0\0")
        facts = (record.split("\0") for record in records)
        found = (each[0] for each in facts if f"branch refs/heads/{branch}" in each)
        paths = (Path(line.removeprefix("worktree ")) for line in found)
        return [path for path in paths if not path.is_relative_to(self.worktrees)]

    def uncommitted(self) -> list[str]:
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal")
        entries = git(self.top, *_RUN_NOTHING, "status", *options).split("\0")
        return [entry[3:] for entry in entries if entry]

    def filters_in_use(self) -> list[str]:
        """Such as `lfs`."""
        search = ("grep", "-hoE", "^[^#]*[[:space:]]filter=[^[:space:]]+", "HEAD")
        with suppress(GitError):  # it found none
            found = git(self.top, *_RUN_NOTHING, *search, "--", ":(glob)**/.gitattributes")
            return sorted({line.rpartition("filter=")[2] for line in found.splitlines()})
        return []

    def hide_worktrees(self) -> None:
        """Unlike a `.gitignore`, this changes no file of the project, and survives `git clean`."""
        exclude, pattern = self.git_dir / "info" / "exclude", f"/{_WORKTREES}/".encode()
        exclude.parent.mkdir(exist_ok=True)
        with open(exclude, "a+b") as file:
            file.seek(0)
            if pattern not in file.read().splitlines():
                file.write(b"\n" + pattern + b"\n")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against callboard's other threads and processes."""
        with open(self.git_dir / "callboard-worktrees.lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
