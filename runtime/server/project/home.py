"""A project's state folder: its default log, its tokens, and where its server is.

Whoever can write this folder is the operator, so it is its owner's alone.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Self

from attrs import asdict, field, fields_dict, frozen

from callboard.actors.errors import CallboardError

from .require_extra import UnsupportedSystem
from .worktrees import worktree_of

try:
    import fcntl
except ImportError:
    raise UnsupportedSystem(
        "serving a board, and the commands that call its server, need Linux or macOS: "
        "on Windows, run them in WSL"
    ) from None

FOLDER = ".callboard"
DEFAULT_PORT = 7431


class HomeError(CallboardError):
    """The state folder, or a file in it, cannot be used."""


class AlreadyServing(CallboardError):
    """Another server has this state folder."""


@frozen(kw_only=True)
class ServerInfo:
    """`server.json`. It outlives its server, so that the next can be started the same way."""

    url: str  # for this machine, without /mcp
    pid: int
    config: str | None
    log: str | None
    cwd: str
    # Run `callboard *arguments` in `cwd` to start it again. Empty for an app in a user's program.
    arguments: list[str] = field(factory=list)
    certificate: str | None = None  # with TLS, the server's own, as PEM


@frozen
class Home:
    path: Path
    is_nearest: bool = field(default=False, eq=False, kw_only=True)  # found, and not named

    @classmethod
    def find(cls, given: str | os.PathLike[str] | None = None) -> Self:
        """`given`, else `CALLBOARD_HOME`, else the nearest one upwards, else a new one here.

        A git worktree with none inside it uses its main checkout's. Nothing is created.
        """
        if named := given or os.environ.get("CALLBOARD_HOME"):
            return cls(Path(os.path.expanduser(named)).resolve())
        here = Path.cwd()
        upwards = [here, *here.parents]
        if (worktree := worktree_of(here)) is None:
            return cls(_first_home(upwards) or here / FOLDER, is_nearest=True)
        inside = [folder for folder in upwards if folder.is_relative_to(worktree.root)]
        twins = [worktree.main / folder.relative_to(worktree.root) for folder in inside]
        found = _first_home([*inside, *twins, *upwards, *worktree.main.parents])
        return cls(found or next(filter(Path.is_dir, twins)) / FOLDER, is_nearest=True)

    @classmethod
    def of_main_checkout(cls, folder: Path) -> Self | None:
        """If `folder` is in a git worktree, the one that the same folder has there, if any."""
        if (worktree := worktree_of(folder)) is None:
            return None
        twin = worktree.main / folder.relative_to(worktree.root)
        found = _first_home([twin, *twin.parents])
        return cls(found) if found else None

    @property
    def log(self) -> Path:
        return self.path / "board.db"

    @property
    def tokens(self) -> Path:
        return self.path / "tokens.json"

    @property
    def server_file(self) -> Path:
        return self.path / "server.json"

    def create(self) -> Self:
        """Safe to repeat. A folder that holds someone's other files is checked, not changed."""
        if self.path.exists() and not self.path.is_dir():
            raise HomeError(f"{self.path} is a file: give --home a folder")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_uid != os.geteuid():
            raise HomeError(f"{self.path} belongs to another user: give --home a folder of yours")
        if self.path.name == FOLDER or not any(self.path.iterdir()):
            self.path.chmod(0o700)
            if not (ignore := self.path / ".gitignore").exists():
                ignore.write_text("*\n")
        elif self.path.stat().st_mode & 0o022:
            raise HomeError(
                f"others can write {self.path}, and so could issue tokens: "
                "run chmod 700 on it, or give --home a new folder"
            )
        return self

    @contextmanager
    def lock(self, name: str, *, wait: bool = True, shared: bool = False) -> Iterator[None]:
        """Hold `name.lock`, alone unless `shared`. Without `wait`, `BlockingIOError`."""
        self.create()
        with open(self.path / f"{name}.lock", "ab") as file:
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            fcntl.flock(file, kind | (0 if wait else fcntl.LOCK_NB))
            yield

    def is_locked(self, name: str) -> bool:
        try:
            with self.lock(name, wait=False):
                return False
        except BlockingIOError:
            return True

    def launching(self) -> AbstractContextManager[None]:
        """For a client that answers its handshake before its agent is on the board."""
        return self.lock("launch", shared=True)

    def await_launches(self) -> None:
        """Wait until each such client has put its agent on the board, or has failed to."""
        if (self.path / "launch.lock").exists():
            with self.lock("launch"):
                pass

    @contextmanager
    def replacing(self, path: Path, value: object) -> Iterator[None]:
        """Swap in a JSON file whole. It stays locked until the block ends."""
        descriptor, draft = tempfile.mkstemp(dir=self.path, prefix=f".{path.name}.")
        with open(descriptor, "w", encoding="ascii") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(json.dumps(value, indent=1) + "\n")
                file.flush()
                # Readers go by the file's time, which the system sets only to the nearest tick.
                os.utime(descriptor, ns=(time.time_ns(),) * 2)
                os.fsync(descriptor)
                os.replace(draft, path)
            except BaseException:
                Path(draft).unlink(missing_ok=True)
                raise
            self._sync()
            yield

    def _sync(self) -> None:
        folder = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be this folder's only server."""
        lock = self.lock("server", wait=False)
        try:
            lock.__enter__()
        except BlockingIOError:
            other = self.running_server()
            where = f" at {other.url} (pid {other.pid})" if other else ""
            raise AlreadyServing(
                f"a server is already running for {self.path}{where}: "
                "stop it first, with callboard down"
            ) from None
        try:
            yield
        finally:
            lock.__exit__(None, None, None)

    @contextmanager
    def announcing(self, server: ServerInfo) -> Iterator[None]:
        """`running_server` gives `server` until the block ends or this process dies."""
        with self.replacing(self.server_file, asdict(server)):
            yield

    def last_server(self) -> ServerInfo | None:
        """The server that listened most recently, running or not."""
        try:
            with open(self.server_file, "rb") as file:
                return _server_in(file)
        except FileNotFoundError:
            return None

    def running_server(self) -> ServerInfo | None:
        """Found by its lock, since another process may now have a dead server's pid and port."""
        try:
            with open(self.server_file, "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return _server_in(file)
        except FileNotFoundError:
            pass
        return None


def _first_home(folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        path = folder / FOLDER
        if path.is_dir() and path.stat().st_uid == os.geteuid():
            return path
    return None


def _server_in(file: IO[bytes]) -> ServerInfo | None:
    try:
        saved = json.load(file)
        return ServerInfo(**{key: saved[key] for key in fields_dict(ServerInfo) if key in saved})
    except (ValueError, TypeError):
        return None  # the next server writes it afresh
