"""The empty files on which the sandbox mounts what it guards, while a command runs.

Claude Code takes them away afterwards, unless it is killed.
"""

import stat
from contextlib import suppress
from pathlib import Path

import psutil

_NAMES = (
    *(".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile", ".gitconfig", ".gitmodules"),
    *(".ripgreprc", ".mcp.json", ".vscode", ".idea"),
)


def clear_placeholders(folder: Path) -> None:
    """Not while a command runs there, such as another agent's. Blocks."""
    paths = [*(folder / name for name in _NAMES), *folder.glob(".claude/*"), folder / ".claude"]
    if (left := list(filter(_is_placeholder, paths))) and _has_sandbox(folder):
        return
    for path in left:
        with suppress(OSError):
            path.unlink()


def _is_placeholder(path: Path) -> bool:
    with suppress(OSError):
        found = path.lstat()
        is_plain = stat.S_ISREG(found.st_mode) and not path.parent.is_symlink()
        return is_plain and not found.st_size and not found.st_mode & 0o222
    return False


def _has_sandbox(folder: Path) -> bool:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "bwrap" and Path(process.cwd()).is_relative_to(folder):
                return True
    return False
