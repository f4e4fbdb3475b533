"""Opening a log's SQLite file: telling what it is, creating it, and the writer's lock."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from math import inf
from pathlib import Path

from callboard.actors.errors import LogError

from .codec import FORMAT
from .lasting_locks import ByteRange, LastingLocks
from .tables import HasWriter

APPLICATION_ID = int.from_bytes(b"CALL")
_REPLIES = "CREATE TABLE IF NOT EXISTS replies (id TEXT PRIMARY KEY, message TEXT NOT NULL)"
_RESULTS = "CREATE TABLE IF NOT EXISTS results (n INTEGER PRIMARY KEY, entry TEXT NOT NULL)"
_ARCHIVE = """CREATE TABLE IF NOT EXISTS archive (
    kind TEXT NOT NULL, name TEXT NOT NULL, n INTEGER NOT NULL, brief TEXT, replies TEXT,
    account TEXT, conversation TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name)
)"""
_ARCHIVE_BY_AGE = "CREATE INDEX IF NOT EXISTS archive_by_age ON archive (kind, n)"
_ADDED_IN_3 = (_REPLIES, _RESULTS, _ARCHIVE, _ARCHIVE_BY_AGE)
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE records (n INTEGER PRIMARY KEY, at REAL NOT NULL, entry TEXT NOT NULL);
CREATE TABLE snapshots (role TEXT PRIMARY KEY, n INTEGER NOT NULL, state BLOB NOT NULL);
{";".join(_ADDED_IN_3)};
COMMIT;
"""
_BUSY_SECONDS = 10
# A dead writer's lasting locks may outlive it by a moment, in a child that is just starting.
_DEAD_WRITER_SECONDS = 1

# Bytes that SQLite locks, which are part of its file format.
_FILE_IN_USE = ByteRange(0x4000_0002, 510)  # so nobody else removes the side files
_INDEX_IN_USE = ByteRange(128, 1)  # of the -shm file, so nobody else empties it
_INDEX_NOT_REBUILT = ByteRange(122, 1)  # by a reader that finds it in the middle of a commit
_NO_CHECKPOINT = ByteRange(121, 1)  # which could empty the -wal file under a commit
_NO_WRITE = ByteRange(120, 1)  # so nobody else empties it under a checkpoint
# Bytes of the .lock file that SQLite leaves alone.
_ONE_WRITER = ByteRange(0, 1, "exclusive")
_ONE_WRITE = ByteRange(1, 1, "exclusive")  # at a time, by the runtime or by a prune or an erasure
_ONE_UPKEEP = ByteRange(2, 1, "exclusive")


class NotADatabase(LogError):
    """The file is not SQLite. A reader may yet find that it is JSON Lines."""


class BlankLog(NotADatabase):
    """The file has nothing in it yet."""


def damaged(path: Path, how: object) -> LogError:
    return LogError(
        f"{path} is damaged ({how}). It was left as it is. Move it away together with any "
        f"{path.name}-wal and {path.name}-shm, which would spoil a copy, then restore it from one."
    )


@contextmanager
def as_log_error(path: Path, doing: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        code = (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            with path.open("rb") as file:
                if int.from_bytes(file.read(72)[68:]) == APPLICATION_ID:
                    raise damaged(path, "its header is broken") from error
            raise NotADatabase(f"{path} is not a callboard log: it is not an SQLite file") from None
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR) or not code:
            raise damaged(path, error) from error
        raise LogError(f"cannot {doing} {path}: {error}") from error
    except OSError as error:
        raise LogError(f"cannot {doing} {path}: {error.strerror or error}") from error


class Connection(sqlite3.Connection):
    """A connection with the locks that back up SQLite's own."""

    file: Path
    index: Path
    lock_file: Path
    locks: LastingLocks

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Every write is made inside this. It keeps SQLite's own checkpoints out too."""
        with self.in_turn(), self.locks.holding(self.index, _NO_CHECKPOINT, patience=_BUSY_SECONDS):
            yield

    def in_turn(self, patience: float = inf) -> AbstractContextManager[None]:
        """An erasure's turn lasts while the whole file is rewritten."""
        return self.locks.holding(self.lock_file, _ONE_WRITE, patience=patience)

    def upkeep(self, check: Callable[[], None]) -> AbstractContextManager[None]:
        while True:
            with suppress(BlockingIOError):
                self.locks.take(self.lock_file, _ONE_UPKEEP, patience=0.1)
                return self.locks.holding(self.lock_file, _ONE_UPKEEP, patience=0)
            check()

    def checkpoint(self) -> bool:
        """Fold the -wal file into the log. False if some of it has to wait for another try."""
        with suppress(OSError, sqlite3.Error):  # what was committed is safe in either file
            with self.in_turn(0), self.locks.holding(self.index, _NO_WRITE, patience=0):
                busy, pages, folded = self.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            return bool(not busy and pages == folded)
        return False

    def close(self) -> None:
        super().close()
        self.locks.release()
        _remove_side_files(self.file)


def _uri(path: Path, options: str) -> str:
    return f"{path.resolve().as_uri()}?{options}"


def _connect_briefly(path: Path, timeout: float = _BUSY_SECONDS) -> closing[sqlite3.Connection]:
    uri = _uri(path, "mode=rw")
    return closing(sqlite3.connect(uri, timeout=timeout, isolation_level=None, uri=True))


def _connect(
    path: Path, options: str, locks: LastingLocks, timeout: float = _BUSY_SECONDS
) -> Connection:
    db = sqlite3.connect(
        _uri(path, options),
        timeout=timeout,
        isolation_level=None,
        check_same_thread=False,
        factory=Connection,
        uri=True,
    )
    db.file, db.locks = path.resolve(), locks
    db.index, db.lock_file = Path(f"{db.file}-shm"), Path(f"{db.file}.lock")
    return db


def _remove_side_files(file: Path) -> None:
    """Only a writable connection does that, and only if it is the last one.

    It would also fold a dead writer's -wal file into the log, so this is for an empty one alone.
    """
    with suppress(OSError, sqlite3.Error):
        if Path(f"{file}-wal").stat().st_size == 0:
            with _connect_briefly(file, timeout=0) as tidier:
                tidier.execute("PRAGMA user_version")


def _is_wal(db: Connection) -> bool:
    return bool(db.execute("PRAGMA journal_mode").fetchone()[0] == "wal")


def _is_blank(db: sqlite3.Connection, path: Path) -> bool:
    """True for a file with nothing in it yet. Raises for any other that is not a log to open."""
    (application,), (version,), (tables,) = (
        db.execute(query).fetchone()
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    if not (application or version or tables):
        if path.stat().st_size == 1:  # SQLite takes any one-byte file for an empty one
            raise NotADatabase(f"{path} is not a callboard log: it is not an SQLite file")
        return True
    if application != APPLICATION_ID:
        raise LogError(f"{path} is not a callboard log: it is another program's SQLite database")
    if version > FORMAT:
        raise LogError(
            f"{path} has the newer log format {version}, and this callboard reads up to {FORMAT}: "
            "upgrade callboard"
        )
    # SQLite reads a cut last page as if it ended in zeros. Only a checkpoint may leave one so.
    wal = Path(f"{path.resolve()}-wal")
    is_cut = path.stat().st_size % db.execute("PRAGMA page_size").fetchone()[0]
    if is_cut and not (wal.exists() and wal.stat().st_size):
        raise damaged(path, "its end is cut off")
    return False


def _look(path: Path) -> tuple[Connection, bool]:
    if path.is_dir():
        raise LogError(f"{path} is a folder, not a callboard log")
    real = path.resolve(strict=True)
    # With no writer's side file there, and no way to make one, nothing can be writing.
    writable = os.access(real.parent, os.W_OK) or Path(f"{real}-wal").exists()
    db = _connect(path, "mode=ro" if writable else "immutable=1", LastingLocks(writer=False))
    try:
        db.locks.take(real, _FILE_IN_USE, patience=_BUSY_SECONDS)
        blank = _is_blank(db, path)
        if _is_wal(db):
            db.locks.take(db.index, _INDEX_IN_USE, patience=_BUSY_SECONDS)
        else:  # in any other mode, the lock would keep a writer out
            db.locks.release()
        return db, blank
    except BaseException:
        db.close()
        raise


def open_to_read(path: Path) -> Connection:
    with as_log_error(path, "read"):
        db, blank = _look(path)
    if blank:
        db.close()
        raise BlankLog(f"{path} is empty: nothing has been logged to it")
    return db


def lock_to_write(path: Path) -> Connection:
    """The lock is an open transaction on a side file, so it ends with its process."""
    with as_log_error(path, "open"):
        if path.exists():
            _is_empty(path)  # raises, so that nothing is made beside a file that is not ours
        name = Path(f"{path.resolve()}.lock")
        _create_private(name)
        lock = _connect(name, "mode=rw", LastingLocks(writer=True), timeout=0)
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
            # The second keeps out an older callboard, which asks SQLite for the whole file.
            lock.locks.take(name, _ONE_WRITER, _FILE_IN_USE, patience=_DEAD_WRITER_SECONDS)
        except (sqlite3.Error, OSError) as error:
            lock.close()
            is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            if is_busy or isinstance(error, BlockingIOError):
                raise HasWriter(
                    f"{path} is open in another runtime. A log has one writer: close that one, "
                    "or use another file. For several processes on one board, keep the log in "
                    'PostgreSQL: log="postgresql://USER@HOST/DATABASE".'
                ) from None
            raise LogError(f"cannot lock {path} with {name}: {error}") from error
        return lock


def open_to_write(path: Path, lock: Connection) -> Connection:
    """`lock` is from `lock_to_write`. Close it last."""
    with as_log_error(path, "open"):
        real = path.resolve()
        if not path.exists() or _is_empty(path):
            _create(real)
        _ensure_wal(path)
        db = _connect_to_write(path, lock.locks)
        try:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            # Each format only adds to the one before, so this is the whole migration.
            with db.committing():
                for statement in _ADDED_IN_3:
                    db.execute(statement)
                if version < FORMAT:
                    db.execute(f"PRAGMA user_version = {FORMAT}")
        except BaseException:
            db.close()
            raise
        return db


def open_beside_writer(path: Path) -> Connection:
    """For a prune or an erasure, which change only what is old."""
    with as_log_error(path, "open"):
        db = _connect_to_write(path, LastingLocks(writer=True))
        if db.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
            db.close()
            raise LogError(f"{path} is open in another release of callboard: close that first")
        return db


def _connect_to_write(path: Path, locks: LastingLocks) -> Connection:
    db = _connect(path, "mode=rw", locks)
    try:
        locks.take(db.file, _FILE_IN_USE, patience=_BUSY_SECONDS)
        db.execute("PRAGMA user_version")  # the first read makes the index, or rebuilds it
        locks.take(db.index, _INDEX_IN_USE, _INDEX_NOT_REBUILT, patience=_BUSY_SECONDS)
        db.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 0"
        )
    except BaseException:
        db.close()
        raise
    return db


def _is_empty(path: Path) -> bool:
    db, blank = _look(path)
    db.close()
    return blank


def _ensure_wal(path: Path) -> None:
    """A copy that was made with `VACUUM INTO` is in another mode."""
    with closing(_look(path)[0]) as db:
        if _is_wal(db):
            return
    with _connect_briefly(path) as switcher:
        switcher.execute("PRAGMA journal_mode = WAL")


def _create(path: Path) -> None:
    """Built under another name, so that a crash cannot leave half a log."""
    draft = Path(f"{path}-draft")
    for leftover in (draft, Path(f"{path}-wal"), Path(f"{path}-shm")):
        leftover.unlink(missing_ok=True)
    _create_private(draft)
    with _connect_briefly(draft) as db:
        db.executescript(f"PRAGMA journal_mode = OFF; {_SCHEMA} PRAGMA journal_mode = WAL")
    draft.replace(path)


def _create_private(path: Path) -> None:
    # Never opens a file that exists: closing it would drop this process's SQLite locks on it.
    if not path.exists():
        path.touch(0o600)
