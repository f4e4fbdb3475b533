"""What makes a folder a git worktree, for the git commands of its agent and of the user.

callboard's own git never follows it. It is written anew whenever the worktree is put at a commit,
which also ends a merge that was left half done, and mends it if the project has moved.
"""

import os
import re
import shutil
import stat
from pathlib import Path

from .repository import Repository


class Link:
    def __init__(self, repository: Repository, folder: Path, id: str) -> None:
        self._repository, self._folder, self._id = repository, folder, id
        self._record = repository.git_dir / "worktrees" / id

    def write(self, commit: str, index: Path) -> None:
        git_dir = self._repository.git_dir
        draft = git_dir / f"{self._id}.new"  # a part of one would break `git worktree list`
        delete(draft)
        draft.mkdir()
        has_table = (git_dir / "reftable").is_dir()
        (draft / "HEAD").write_text("ref: refs/heads/.invalid\n" if has_table else f"{commit}\n")
        (draft / "commondir").write_text("../..\n")
        (draft / "gitdir").write_bytes(os.fsencode(self._folder / ".git") + b"\n")
        shutil.copy2(index, draft / "index")
        self._record.parent.mkdir(exist_ok=True)
        delete(self._record)
        draft.rename(self._record)
        if has_table:
            (self._record / "reftable").mkdir()
            self._repository.set_ref(f"worktrees/{self._id}/HEAD", commit)
        self.point_to_record()

    def point_to_record(self) -> None:
        file, text = self._folder / ".git", b"gitdir: " + os.fsencode(self._record) + b"\n"
        if file.is_symlink() or not file.is_file() or file.read_bytes() != text:
            delete(file)
            with open(file, "xb") as new:
                new.write(text)

    def head(self) -> str | None:
        """The commit that the agent last put it at. A branch that it is on may have moved since."""
        moves = self._moves()
        return self._repository.commit_at(moves[-1][1] if moves else f"worktrees/{self._id}/HEAD")

    def commits_left(self) -> set[str]:
        """Those that the agent has switched away from."""
        left = {before for before, _, why in self._moves() if why == "checkout"}
        return set(filter(self._repository.commit_at, left))

    def remove(self) -> None:
        delete(self._record)

    def _moves(self) -> list[tuple[str, str, str]]:
        log = self._record / "logs/HEAD"
        text = log.read_text(errors="replace") if log.is_file() else ""
        return re.findall(r"^([0-9a-f]+) ([0-9a-f]+) [^\t\n]*\t?(\w*)", text, re.MULTILINE)


def delete(path: Path) -> None:
    """It follows no link, and gets past read-only folders, as Go's module cache has."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for top, folders, _ in os.walk(path):
            for folder in (Path(top, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
