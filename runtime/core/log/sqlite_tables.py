"""A log's tables in an SQLite file."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Self

from callboard.actors.errors import LogError

from .archive import COLUMNS, ArchiveRow
from .rows import Row
from .sqlite_file import (
    Connection,
    as_log_error,
    damaged,
    open_beside_writer,
    open_to_read,
    open_to_write,
)
from .tables import Statement

_ROWS_PER_INSERT = 300
_GIVE_WAY_SECONDS = 0.01
_PAGE_BYTES = 4096
_BYTES_PER_CHECKPOINT = 1000 * _PAGE_BYTES  # as SQLite's own would be


class SqliteTables:
    def __init__(
        self, path: Path, lock: Connection | None = None, db: Connection | None = None
    ) -> None:
        """With the `lock` from `lock_to_write` it can write, and it closes that in the end."""
        self._path, self._lock = path, lock
        self._db = db or (open_to_write(path, lock) if lock else open_to_read(path))
        self._syncs = True
        # Roughly, since the last checkpoint. A crash may have left any number.
        self._wal_bytes = _BYTES_PER_CHECKPOINT

    @classmethod
    def beside_writer(cls, path: Path) -> Self:
        return cls(path, db=open_beside_writer(path))

    def read(self, query: str, *values: object) -> list[Any]:
        with as_log_error(self._path, "read"):
            return self._db.execute(query, values).fetchall()

    def has(self, table: str) -> bool:
        return bool(self.read("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def write(self, statements: Iterable[Statement], sync: bool = True) -> None:
        if not (isinstance(statements, list) and len(statements) <= 1):
            statements = chain([("BEGIN IMMEDIATE", ())], statements, [("COMMIT", ())])
        with as_log_error(self._path, "write to"), self._db.committing():
            if sync != self._syncs:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._syncs = sync
            for statement in statements:
                self._db.execute(*statement)
        if not self._lock:  # the runtime looks for its turn only now and then
            self._db.checkpoint()
            time.sleep(_GIVE_WAY_SECONDS)

    def append(
        self,
        rows: Sequence[Row],
        snapshot: tuple[int, bytes] | None,
        sync: bool,
        archived: Collection[ArchiveRow] = (),
    ) -> None:
        statements = _inserts("INSERT INTO records", rows)
        size = sum(len(entry) for _, _, entry in rows)
        if archived:
            statements += _inserts(f"REPLACE INTO archive ({COLUMNS})", list(archived))
            size += sum(len(row.value) + _PAGE_BYTES // 8 for row in archived)
        if snapshot:
            statements.append(("REPLACE INTO snapshots VALUES ('latest', ?, ?)", snapshot))
            size += len(snapshot[1])
        self.write(statements, sync)
        # A commit also writes again the pages that it adds to.
        self._wal_bytes += size + 2 * _PAGE_BYTES
        if self._wal_bytes >= _BYTES_PER_CHECKPOINT and self._db.checkpoint():
            self._wal_bytes = 0

    def compact(self) -> None:
        self._rewrite()

    def scrub(self) -> None:
        """Free pages, the gaps in others and the -wal file may all have old copies."""
        if not self._rewrite():
            raise LogError(
                f"cannot empty {self._path}-wal, which may still have what was erased: another "
                "program has a transaction open on the log. End that, and try again."
            )

    def _rewrite(self) -> bool:
        """False if a reader kept the -wal file from being emptied."""
        with as_log_error(self._path, "compact"):
            with self._db.committing():
                self._db.execute("VACUUM")
            with self._db.in_turn():
                return not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    @contextmanager
    def upkeep(self, check: Callable[[], None]) -> Iterator[None]:
        with as_log_error(self._path, "lock"), self._db.upkeep(check):
            yield

    def size(self) -> int:
        return self._path.stat().st_size

    def damaged(self, how: object) -> LogError:
        return damaged(self._path, how)

    def close(self) -> None:
        if self._lock is None:
            self._db.close()
            return
        with closing(self._lock), as_log_error(self._path, "close"), closing(self._db):
            # SQLite itself skips this while a reader has the file open.
            self._db.executescript("PRAGMA busy_timeout = 250; PRAGMA wal_checkpoint(TRUNCATE)")


def _inserts(insert: str, rows: Sequence[Sequence[object]]) -> list[Statement]:
    """SQLite lets go of the GIL at each statement, and a busy thread then keeps it for 5 ms.

    So there are few statements, of many rows each.
    """
    statements: list[Statement] = []
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        chunk = rows[start : start + _ROWS_PER_INSERT]
        places = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
        statements.append((f"{insert} VALUES {places}", list(chain.from_iterable(chunk))))
    return statements
