"""Archiving at a moment of the test's choosing, and looking at all that a log holds."""

import zlib
from pathlib import Path

from logfiles import in_postgres, sql


def engine_of(board):
    return board._operations.engine


def archive_now(board):
    """All that is idle leaves the state."""
    with (engine := engine_of(board)).lock:
        engine.catch_up()
        engine.archiver.archive(keep=0)


def all_rows(log):
    """With each snapshot unpacked."""
    states = [zlib.decompress(state) for (state,) in sql(log, "SELECT state FROM snapshots")]
    tables = ["records", "archive", "replies", "results"] + ["calls"] * in_postgres(log)
    return b"".join(states + [str(sql(log, f"SELECT * FROM {name}")).encode() for name in tables])


def all_bytes(log):
    """Those of its rows and, in SQLite, of its files."""
    files = [] if in_postgres(log) else Path(log).parent.glob(f"{Path(log).name}*")
    return all_rows(log) + b"".join(file.read_bytes() for file in files)
