"""Writes what came from a log so that only its owner can read it, as with the log itself."""

import errno
import io
import os
import stat
import sys
import tempfile
from pathlib import Path
from typing import IO, Any, TextIO

from callboard.actors.errors import BadArgument

_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_STANDARD_OUTPUT = 1
# A folder that takes no new file, and a file that is mounted by itself, as in a container.
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


def write_private(path: Path, content: bytes) -> None:
    """Write a file, through any links. A pipe or a device is written as it is."""
    exists = _exists(path)
    descriptor = _descriptor_named_by(path) if exists else None
    if descriptor is not None:
        with open(descriptor, "wb", closefd=False) as file:
            _restrict(file, path)
            file.write(content)
    elif exists and not (path.is_file() and os.access(path, os.W_OK)):
        _write_in_place(path, content)  # which a read-only file refuses
    else:
        try:
            _replace(path.resolve(), content)
        except OSError as error:
            if not (exists and error.errno in _CANNOT_REPLACE):
                raise OSError(error.errno, error.strerror, str(path)) from None  # not the draft's
            _write_in_place(path, content)


def private_stdout() -> TextIO:
    """Standard output. If it was redirected to a file, that file is made private first."""
    _restrict(sys.stdout, "the file that standard output goes to")
    return sys.stdout


def is_stdout(path: Path) -> bool:
    """Whether it is a name for standard output, such as /dev/stdout."""
    return _exists(path) and _descriptor_named_by(path) == _STANDARD_OUTPUT


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, it raises for a loop of links."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def _descriptor_named_by(path: Path) -> int | None:
    """The N of a path that leads to /dev/fd/N. Whoever opened that file is still using it."""
    while not (path.parent.resolve() == Path("/dev/fd").resolve() and path.name.isdecimal()):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


def _replace(path: Path, content: bytes) -> None:
    """A new file, since someone who has the old one open could read it whatever its mode."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".callboard-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def _write_in_place(path: Path, content: bytes) -> None:
    with path.open("ab") as file:  # so that a refusal leaves its content
        _restrict(file, path)
        if path.is_file():
            file.truncate(0)
        file.write(content)


def _restrict(file: IO[Any], name: object) -> None:
    try:
        mode = os.fstat(file.fileno()).st_mode
    except io.UnsupportedOperation:  # it is in memory
        return
    if os.name == "posix" and stat.S_ISREG(mode) and mode & _OTHERS:
        try:
            os.fchmod(file.fileno(), stat.S_IMODE(mode) & ~_OTHERS)
        except OSError as error:
            raise BadArgument(
                f"{name} is open to other users, and cannot be made private ({error.strerror}): "
                "write to a file of your own, or to a pipe"
            ) from None
