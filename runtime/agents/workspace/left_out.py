"""The files of a worktree that are nobody's work, and so are never committed."""

import os
import re
import stat
from hashlib import sha256
from pathlib import Path, PurePosixPath

from attrs import Factory, frozen

# What tools make, in a project that does not ignore it.
_TOOL_FOLDERS = frozenset(("__pycache__", ".venv", ".callboard"))
_TOOL_FOLDER_SIGNS = (
    *("pyvenv.cfg", "CACHEDIR.TAG"),
    # A node_modules with none of these may be a test's fixture.
    *(".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"),
)
_TOOL_OUTPUT = re.compile(
    r"(^|/)(node_modules|coverage|htmlcov|\.(coverage.*|hypothesis|tox|nox|next|\w*cache))(/|$)"
    r"|\.(pyc|o|class|tsbuildinfo|DS_Store)$"
)
# A sandbox protects a path that does not exist by mounting an empty file there.
_PLACEHOLDERS = frozenset((
    *(".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile", ".gitconfig", ".gitmodules"),
    *(".ripgreprc", ".mcp.json", ".vscode", ".idea", ".claude", ".codex", ".agents"),
))  # fmt: skip


@frozen
class LeftOut:
    """What `copy` and `setup` did. Paths are from the worktree's top."""

    made: frozenset[str] = frozenset()  # files and folders
    changed: dict[str, str] = Factory(dict)  # the fingerprints of committed files
    copies: frozenset[str] = frozenset()  # the fingerprints of files that `copy` names

    def covers(self, path: str) -> bool:
        parts = PurePosixPath(path).parts
        if any(part in _TOOL_FOLDERS or part.endswith(".egg-info") for part in parts[:-1]):
            return True
        if "/node_modules/." in f"/{path}":  # such as .cache
            return True
        return any("/".join(parts[: n + 1]) in self.made for n in range(len(parts)))

    def is_as_setup_left_it(self, path: str, file: Path) -> bool:
        return path in self.changed and self.changed[path] == fingerprint(file)

    def is_copy(self, file: Path) -> bool:
        """As after `cp .env .env.example`."""
        return bool(self.copies) and file.is_file() and fingerprint(file) in self.copies


def without_litter(folder: Path, new: list[str]) -> list[str]:
    """Of files that are not committed yet."""
    splits = (path.rpartition("/") for path in new)
    caches = tuple(f"{top}/" for top, _, name in splits if top and name in _TOOL_FOLDER_SIGNS)
    return [
        path for path in new if not path.startswith(caches) and not _is_placeholder(folder, path)
    ]


def is_made_by_a_tool(ignored: str) -> bool:
    return bool(_TOOL_OUTPUT.search(ignored))


def fingerprint(path: Path) -> str:
    if path.is_symlink():
        return os.readlink(path)
    if path.is_dir():
        files = (each for each in sorted(path.rglob("*")) if "__pycache__" not in each.parts)
        facts = [(str(each), each.stat().st_mtime_ns) for each in files if each.is_file()]
        return sha256(ascii(facts).encode()).hexdigest()
    return sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def _is_placeholder(folder: Path, path: str) -> bool:
    try:
        found = (folder / path).lstat()
    except OSError:
        return True  # it has just been taken away
    is_named_so = not _PLACEHOLDERS.isdisjoint(path.split("/"))
    is_empty = stat.S_ISREG(found.st_mode) and not found.st_size
    return is_empty and (is_named_so or not found.st_mode & stat.S_IWUSR)
