"""A log's tables in an SQLite file."""

from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from callboard.actors.errors import LogError

from .rows import Row
from .sqlite_file import Connection, as_log_error, damaged, open_to_read, open_to_write
from .tables import Statement

_ROWS_PER_INSERT = 300
_PAGE_BYTES = 4096
_BYTES_PER_CHECKPOINT = 1000 * _PAGE_BYTES  # as SQLite's own would be


class SqliteTables:
    def __init__(self, path: Path, lock: Connection | None = None) -> None:
        """With the `lock` from `lock_to_write` it can write, and it closes that in the end."""
        self._path, self._lock = path, lock
        self._db = open_to_write(path, lock) if lock else open_to_read(path)
        self._syncs = True
        # Roughly, since the last checkpoint. A crash may have left any number.
        self._wal_bytes = _BYTES_PER_CHECKPOINT

    def read(self, query: str, *values: object) -> list[Any]:
        with as_log_error(self._path, "read"):
            return self._db.execute(query, values).fetchall()

    def has(self, table: str) -> bool:
        return bool(self.read("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def write(self, statements: Sequence[Statement], sync: bool = True) -> None:
        if len(statements) > 1:
            statements = [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())]
        with as_log_error(self._path, "write to"), self._db.committing():
            if sync != self._syncs:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._syncs = sync
            for statement in statements:
                self._db.execute(*statement)

    def append(self, rows: Sequence[Row], snapshot: tuple[int, bytes] | None, sync: bool) -> None:
        values = list(chain.from_iterable(rows))
        # SQLite lets go of the GIL at each statement, and a busy thread then keeps it for 5 ms.
        # So there are few statements, of many rows each.
        statements: list[Statement] = []
        for start in range(0, len(values), 3 * _ROWS_PER_INSERT):
            chunk = values[start : start + 3 * _ROWS_PER_INSERT]
            places = ",".join(["(?,?,?)"] * (len(chunk) // 3))
            statements.append((f"INSERT INTO records VALUES {places}", chunk))
        size = sum(len(entry) for _, _, entry in rows)
        if snapshot:
            statements.append(("REPLACE INTO snapshots VALUES ('latest', ?, ?)", snapshot))
            size += len(snapshot[1])
        self.write(statements, sync)
        # A commit also writes again the pages that it adds to.
        self._wal_bytes += size + 2 * _PAGE_BYTES
        if self._wal_bytes >= _BYTES_PER_CHECKPOINT and self._db.checkpoint():
            self._wal_bytes = 0

    def compact(self) -> None:
        with as_log_error(self._path, "compact"):
            with self._db.committing():
                self._db.execute("VACUUM")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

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
