"""Ways to look inside a log's file, to hold up its commits, and to crash its writer."""

import json
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager

from hosting import PATIENCE

from callboard.core.log import codec
from callboard.core.log.rows import from_entry


def sql(path, query, *values):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(query, values).fetchall()


def logged(path):
    """The type of each committed command."""
    rows = sql(path, "SELECT entry FROM records ORDER BY n")
    return [in_full(entry)["command"]["type"] for (entry,) in rows]


def in_full(entry):
    """A row's entry with no short forms, as an export has it."""
    return json.loads(codec.to_text(codec.encode(from_entry(1, 0.0, entry))))


def back_up(path, copy):
    """Beside a live writer, the copy is what a crash at this moment would leave."""
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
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
    """Another connection has SQLite's write lock, so every commit waits."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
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
    return child.returncode, output.splitlines()
