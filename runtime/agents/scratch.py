"""A temporary folder for a program's commands. The next one removes any that a kill has left."""

import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from .workspace.link import delete

_PREFIX = "callboard-run-"


class Scratch:
    def __init__(self) -> None:
        draft = Path(tempfile.mkdtemp(prefix="callboard-new-"))  # no other takes it for abandoned
        self._lock: int | None = _lock(draft)
        self.path = draft.rename(draft.with_name(_PREFIX + draft.name.rpartition("-")[2]))
        for folder in self.path.parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if folder.lstat().st_uid == os.getuid():
                    _remove(folder, _lock(folder))

    def remove(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            _remove(self.path, lock)


def _lock(folder: Path) -> int:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        raise
    return lock


def _remove(folder: Path, lock: int) -> None:
    with suppress(OSError):
        delete(folder)
    os.close(lock)
