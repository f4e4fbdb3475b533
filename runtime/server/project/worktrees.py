"""Finds the main checkout of a git worktree, from git's own files and without running it."""

import os
from pathlib import Path

from attrs import frozen


@frozen(kw_only=True)
class Worktree:
    root: Path
    main: Path  # the main checkout, or the repository itself if that is bare


def worktree_of(folder: Path) -> Worktree | None:
    """`None` outside git, in a main checkout, and where the repository is gone or not yours."""
    for root in (folder, *folder.parents):
        if os.path.isdir(root / ".git"):
            return None
        try:
            private = root / _line(root / ".git").removeprefix("gitdir: ")
            common = (private / _line(private / "commondir")).resolve()
            main = common.parent if common.name == ".git" else common
            return Worktree(root=root, main=main) if main.stat().st_uid == os.geteuid() else None
        except (OSError, ValueError):
            continue  # a plain folder, or a submodule, which has no commondir
    return None


def _line(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).rstrip("\r\n")
