"""Copying a log from its SQLite file into PostgreSQL."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from callboard.actors.errors import LogError

from .location import Database
from .rows import Row
from .sqlite_file import NotADatabase, lock_to_write
from .store import Reader
from .tables import HasWriter

_ROWS_PER_READ = 64


def copy_log(file: Path, database: Database) -> tuple[int, int]:
    """All of it or nothing. It returns the log's span, and leaves the file as it is."""
    from .postgres.tables import PostgresTables  # psycopg is an extra

    with ExitStack() as stack:
        source = _hold_still(file, stack)
        source.latest_board()  # raises if no runtime could open it
        pruned, last = source.span()
        tables = stack.enter_context(closing(PostgresTables.alone(database, create=True)))
        if Reader(database, tables).span()[1]:
            raise LogError(
                f"{database} already has a log, which a copy cannot add to: give another schema "
                f"with ?schema=NAME, or drop the schema {database.schema} if nothing needs it"
            )
        others = filter(source.tables.has, ("snapshots", "archive", "replies", "results"))
        rows = {table: _rows(source, table) for table in others}
        tables.fill({"records": _records(source, pruned), **rows}, last)
    return pruned, last


def _hold_still(file: Path, stack: ExitStack) -> Reader:
    try:
        Reader(file).close()  # so that no lock is made beside what is not a log
        # Where no lock is and none can be made, there is no writer either.
        if os.access(file.resolve().parent, os.W_OK) or Path(f"{file.resolve()}.lock").exists():
            stack.enter_context(closing(lock_to_write(file)))
    except NotADatabase as error:
        raise LogError(f"{error}. Only a runtime's own log can be copied.") from None
    except HasWriter:
        raise LogError(
            f"{file} is open in a runtime, and the copy would lack what that does next: close it"
        ) from None
    return stack.enter_context(Reader(file))


def _records(source: Reader, pruned: int) -> Iterator[Row]:
    for n, row in enumerate(_rows(source, "records", pruned), pruned + 1):
        source.decoded(row, n)  # raises for one that is missing or damaged
        yield row


def _rows(source: Reader, table: str, after: int = 0) -> Iterator[Any]:
    query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
    while page := source.tables.read(query, after, _ROWS_PER_READ):
        yield from (row[1:] for row in page)
        after = page[-1][0]
