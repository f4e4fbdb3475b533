"""uv and pnpm install hard links to their caches, so a write in a worktree would change those."""

import os
import secrets
import shutil
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path


def copy_shared_files(worktree: Path) -> None:
    """Replace each file that also has a name outside `worktree` by a copy. Blocks."""
    inside = Counter((found.st_dev, found.st_ino) for _, _, found in _linked(worktree))
    outside: dict[tuple[int, int], bool] = {}
    for folder, name, found in _linked(worktree) if inside else ():
        file = found.st_dev, found.st_ino
        if outside.setdefault(file, found.st_nlink > inside[file]):
            _copy(folder, name, found)


def _linked(worktree: Path) -> Iterator[tuple[int, str, os.stat_result]]:
    # By descriptors, so that a link which an agent makes meanwhile cannot lead outside.
    for _, _, names, folder in os.fwalk(worktree.resolve()):
        for name in names:
            with suppress(FileNotFoundError):
                found = os.stat(name, dir_fd=folder, follow_symlinks=False)
                if found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
                    yield folder, name, found


def _copy(folder: int, name: str, found: os.stat_result) -> None:
    opener, new = partial(_open, folder), f".callboard-{secrets.token_hex(8)}"
    try:
        with open(name, "rb", opener=opener) as source, open(new, "xb", opener=opener) as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fchmod(copy.fileno(), stat.S_IMODE(found.st_mode))
            os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
        os.replace(new, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(new, dir_fd=folder)


def _open(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)
