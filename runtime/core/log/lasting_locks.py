"""File locks that last, whatever else this process opens and closes.

SQLite takes POSIX locks, and a process loses those on a file when it closes any descriptor of it.
A tool that searches the project does that. Another program would then think that it is the log's
last user, and delete the -wal file under its writer. So the locks that matter are taken twice: by
SQLite, and here.

An OFD lock belongs to one descriptor, and so lasts. Where the system has none, a helper process
holds a writer's locks. On Windows, SQLite's own locks last.
"""

import errno
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from attrs import frozen

try:
    import fcntl
except ImportError:  # Windows
    _KINDS = {}
else:
    _KINDS = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "unlocked": fcntl.F_UNLCK}

_HELD_BY_ANOTHER = (errno.EAGAIN, errno.EACCES)
_POLL_SECONDS = 0.005

# It is reentrant, since the garbage collector may release locks at any point.
_changing = threading.RLock()
_descriptors: set[int] = set()  # all that this file has open, for a forked child to close
_spare: dict[int, tuple[int, int, bool]] = {}  # unlocked: each one's device, inode and mode


@frozen
class ByteRange:
    start: int
    size: int
    kind: Literal["shared", "exclusive", "unlocked"] = "shared"


class LastingLocks:
    """They end at `release`, or with this object or its process. No child keeps them."""

    def __init__(self, *, writer: bool) -> None:
        self._writer = writer
        self._held = _Held()
        weakref.finalize(self, self._held.release).atexit = False

    def take(self, path: Path, *ranges: ByteRange, patience: float) -> None:
        """Raises `BlockingIOError` if another still holds one after `patience` seconds."""
        if not _KINDS:
            return
        deadline = time.monotonic() + patience
        for each in ranges:
            while not self._try(path, each):
                if time.monotonic() >= deadline:
                    raise BlockingIOError(errno.EAGAIN, "another program has it locked")
                time.sleep(_POLL_SECONDS)

    @contextmanager
    def holding(self, path: Path, part: ByteRange, *, patience: float) -> Iterator[None]:
        self.take(path, part, patience=patience)
        try:
            yield
        finally:
            self.take(path, ByteRange(part.start, part.size, "unlocked"), patience=0)

    def release(self) -> None:
        self._held.release()

    def _try(self, path: Path, part: ByteRange) -> bool:
        try:
            self._held.lock(path, part, writer=self._writer)
        except OSError as error:
            if error.errno in _HELD_BY_ANOTHER and error.filename is None:
                return False
            raise
        return True


class _Held:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._files: dict[Path, int] = {}
        self._keeper: _Keeper | None = None

    def lock(self, path: Path, part: ByteRange, *, writer: bool) -> None:
        if path not in self._files and not self._keeper:
            if _has_ofd_locks(path.parent):
                self._files[path] = _open(path, writable=writer)
            # A reader has no commits to lose. A bundled program has no Python to start.
            elif writer and sys.executable and not getattr(sys, "frozen", False):
                self._keeper = _Keeper()
        if self._keeper:
            self._keeper.lock(path, part)
        elif path in self._files:
            _ofd(self._files[path], fcntl.F_OFD_SETLK, _KINDS[part.kind], part.start, part.size)

    def release(self) -> None:
        if self._pid != os.getpid():
            return
        with _changing:
            keeper, self._keeper = self._keeper, None
            while self._files:
                _set_aside(self._files.popitem()[1])
            _close_spares()
        if keeper:
            keeper.end()


class _Keeper:
    def __init__(self) -> None:
        with _changing:
            ours, theirs = socket.socketpair()
            ours.setblocking(True)  # whatever the default timeout is
            theirs.setblocking(True)
            with ours, theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", Path(__file__).with_name("lock_keeper.py")],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                self._socket = ours.detach()
            _descriptors.add(self._socket)

    def lock(self, path: Path, part: ByteRange) -> None:
        request = json.dumps([str(path), part.kind, part.start, part.size])
        os.write(self._socket, f"{request}\n".encode())
        answer = b""
        while not answer.endswith(b"\n"):
            if not (more := os.read(self._socket, 16)):
                raise OSError(errno.EPIPE, "the process that holds its locks has ended")
            answer += more
        if number := int(answer):
            raise OSError(number, os.strerror(number))

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        with _changing:
            _close(self._socket)


def _ofd(descriptor: int, command: int, kind: int, start: int = 0, size: int = 0) -> int:
    """Gives the `l_type` that comes back. Size 0 is the whole file."""
    if sys.platform == "darwin":
        layout, fields, place = "qqihh", (start, size, 0, kind, os.SEEK_SET), 3
    else:
        layout, fields, place = "hhqqi0q", (kind, os.SEEK_SET, start, size, 0), 0
    answer = fcntl.fcntl(descriptor, command, struct.pack(layout, *fields))
    return int(struct.unpack(layout, answer)[place])


def _has_ofd_locks(folder: Path) -> bool:
    """The folder is asked, since closing a file would drop its locks."""
    if not hasattr(fcntl, "F_OFD_SETLK"):
        return False
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _ofd(descriptor, fcntl.F_OFD_GETLK, fcntl.F_RDLCK)
        finally:
            os.close(descriptor)
    except OSError as error:
        return error.errno not in (errno.EINVAL, errno.ENOTSUP)
    return True


def _open(path: Path, *, writable: bool) -> int:
    found = path.stat()
    with _changing:
        for descriptor in _spare.copy():
            if _spare.get(descriptor) == (found.st_dev, found.st_ino, writable):
                del _spare[descriptor]
                return descriptor
        descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        _descriptors.add(descriptor)
        return descriptor


def _set_aside(descriptor: int) -> None:
    # Closing would not unlock it while a child that is just starting has a copy.
    with suppress(OSError):
        _ofd(descriptor, fcntl.F_OFD_SETLK, fcntl.F_UNLCK)
    found, mode = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
    _spare[descriptor] = found.st_dev, found.st_ino, bool(mode & os.O_RDWR)


def _close_spares() -> None:
    """Closing one would drop the locks of this process's other connections, so that waits."""
    for descriptor in _spare.copy():
        with suppress(OSError):
            is_unused = _ofd(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK) == fcntl.F_UNLCK
            if is_unused and descriptor in _spare:
                del _spare[descriptor]
                _close(descriptor)


def _close(descriptor: int) -> None:
    _descriptors.remove(descriptor)
    os.close(descriptor)


def _close_in_child() -> None:
    """Otherwise a child that outlives a crashed writer would keep its log locked."""
    _spare.clear()
    for descriptor in _descriptors.copy():
        with suppress(OSError):
            _close(descriptor)
    _changing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_changing.acquire, after_in_parent=_changing.release, after_in_child=_close_in_child
    )
