"""Ways to look inside a log in either store, to hold up its commits, and to crash its writer."""

import json
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager

from hosting import PATIENCE

from callboard.core.log import codec
from callboard.core.log.location import Database, location_of
from callboard.core.log.rows import from_entry


def in_postgres(log):
    return isinstance(location_of(log), Database)


@contextmanager
def connected(log):
    """In autocommit."""
    if in_postgres(log):
        from callboard.core.log.postgres.connection import connect

        db = connect(location_of(log))
    else:
        db = sqlite3.connect(log, isolation_level=None)
    with closing(db):
        yield db


def sql(log, query, *values):
    with connected(log) as db:
        cursor = db.execute(query.replace("?", "%s") if in_postgres(log) else query, values)
        return cursor.fetchall() if cursor.description else []


def logged(path):
    """The type of each committed command."""
    rows = sql(path, "SELECT entry FROM records ORDER BY n")
    return [in_full(entry)["command"]["type"] for (entry,) in rows]


def in_full(entry):
    """A row's entry with no short forms, as an export has it."""
    return json.loads(codec.to_text(codec.encode(from_entry(1, 0.0, entry))))


def back_up(path, copy):
    """Beside a live writer, the copy is what a crash at this moment would leave."""
    if in_postgres(path):
        return _back_up_schema(location_of(path).schema, copy)
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy


def _back_up_schema(schema, copy):
    """The copy has no active process, as after the wait for a dead one."""
    from callboard.core.log.postgres.tables import PostgresTables

    tables = ("records", "snapshots", "archive", "replies", "results")
    statements = [
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        *(f"INSERT INTO {table} SELECT * FROM {schema}.{table}" for table in tables),
        f"UPDATE callboard SET last = (SELECT last FROM {schema}.callboard)",
    ]
    with closing(PostgresTables(location_of(copy), create=True)) as target:
        target.write([(statement, ()) for statement in statements])
    return copy


def contents(folder):
    """The bytes of each file, less those that hold only locks and SQLite's index."""
    files = [file for file in folder.iterdir() if not file.name.endswith(("-shm", ".lock"))]
    return {file.name: file.read_bytes() for file in files if file.is_file()}


def engine_of(board):
    return board._operations.engine


def connection_of(board):
    return engine_of(board).journal._writer._db


@contextmanager
def commits_held(path):
    """Another connection has the lock to write, so every commit waits."""
    with connected(path) as db:
        db.execute("BEGIN; LOCK records IN SHARE MODE" if in_postgres(path) else "BEGIN IMMEDIATE")
        yield


def fill_the_disk(board):
    """From now on, a commit that needs a new page fails with SQLITE_FULL."""
    with engine_of(board).journal._writing:
        connection_of(board).execute("PRAGMA max_page_count = 1")


@contextmanager
def process(source, *arguments):
    """A Python program with pipes to and from it. It gets SIGKILL when the block ends."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def run_to_end(source, *arguments):
    """Its exit status and its lines of output."""
    with process(source, *arguments) as child:
        output, _ = child.communicate(timeout=3 * PATIENCE)
    for url in (each for each in arguments if str(each).startswith("postgresql://")):
        # A killed process keeps its place for a while. The next one is spared that wait.
        sql(url, "UPDATE callboard SET active = NULL")
    return child.returncode, output.splitlines()
