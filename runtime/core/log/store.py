"""Records, snapshots and the replies of pruned records, in a log's file."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, Self

from pydantic_core import to_json

from callboard.actors.board import Board, Record
from callboard.actors.errors import BadArgument, LogError
from callboard.actors.events import Answered, JobAnswered
from callboard.actors.messages import Message
from callboard.actors.plain_json import Json
from callboard.actors.view import KeptReply

from . import codec
from .rows import Row, from_entry, message_from_text, message_to_text, parse
from .sqlite_file import (
    BlankLog,
    as_log_error,
    damaged,
    lock_to_write,
    open_to_read,
    open_to_write,
)

LogPath = str | os.PathLike[str]
# `base` is the state before the first record of a pruned log; `latest` is where recovery starts.
Role = Literal["base", "latest"]
_Statement = tuple[str, Sequence[object]]
_ROWS_PER_READ = 256
_REPLIES_PER_COMMIT = 256
_ROWS_PER_INSERT = 300
_PUT_SNAPSHOT = "INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)"
_PAGE_BYTES = 4096
_BYTES_PER_CHECKPOINT = 1000 * _PAGE_BYTES  # as SQLite's own would be


def path_of(log: object) -> Path:
    name = os.fspath(log) if isinstance(log, str | os.PathLike) else None
    if not isinstance(name, str) or name in ("", ":memory:") or "\0" in name:
        raise BadArgument(f"log must be the path of a file, or None for no log, not {log!r}")
    return Path(os.path.expanduser(name))


def apply_record(
    apply: Callable[[Record], None],
    record: Record,
    fail: Callable[[str], LogError],
    problem: str = "does not fit",
    allow: type[Exception] | tuple[()] = (),
) -> None:
    """A record that decodes but cannot be applied means that its file is damaged."""
    try:
        apply(record)
    except allow:
        raise
    except codec.MALFORMED as error:
        raise fail(f"command {record.n} {problem}: {error!r}") from error


class Reader:
    """Reads beside a live writer. It holds no transaction between pages, so it never blocks one."""

    def __init__(self, log: LogPath) -> None:
        self.path = path_of(log)
        self._db = open_to_read(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def span(self) -> tuple[int, int]:
        """The number of the last pruned record (or 0), and of the last one."""
        query = """SELECT coalesce((SELECT n FROM snapshots WHERE role = 'base'), 0),
                          coalesce((SELECT max(n) FROM records), 0),
                          coalesce((SELECT max(n) FROM snapshots), 0)"""
        with as_log_error(self.path, "read"):
            base, last, snapped = self._db.execute(query).fetchone()
        if not (isinstance(base, int) and isinstance(snapped, int)):
            raise damaged(self.path, "a snapshot has no number")
        if snapped > max(base, last):
            raise damaged(self.path, f"the commands after {last} are missing")
        return base, max(base, last)

    def snapshot(self, role: Role) -> Board:
        with as_log_error(self.path, "read"):
            row = self._db.execute("SELECT state FROM snapshots WHERE role = ?", [role]).fetchone()
        try:
            return Board.from_snapshot(parse(zlib.decompress(row[0]))) if row else Board()
        except (zlib.error, *codec.MALFORMED) as error:
            how = f"its {role} snapshot cannot be read: {error}"
            if role == "latest":
                how += "; if the log replays, deleting that row of `snapshots` mends it"
            raise damaged(self.path, how) from error

    def records(self, after: int, until: int) -> Iterator[Record]:
        """The records numbered above `after`, up to and with `until`."""
        query = "SELECT n, at, entry FROM records WHERE n > ? AND n <= ? ORDER BY n LIMIT ?"
        while after < until:
            with as_log_error(self.path, "read"):
                rows = self._db.execute(query, (after, until, _ROWS_PER_READ)).fetchall()
            for n, at, entry in rows or [(None, None, None)]:
                after += 1
                if n != after:
                    raise damaged(self.path, f"command {after} is missing")
                try:
                    record = from_entry(n, float(at), entry)
                except codec.MALFORMED as error:
                    raise damaged(self.path, f"command {n} cannot be read: {error!r}") from error
                yield record

    def reply(self, kept: KeptReply) -> Message | None:
        """From its record or, once that has been pruned, from `replies`."""
        if kept.record > self.span()[0]:
            (record,) = self.records(kept.record - 1, kept.record)
            replies = (e.message for e in record.events if isinstance(e, Answered | JobAnswered))
            return next((reply for reply in replies if reply.id == kept.id), None)
        with as_log_error(self.path, "read"):
            # A file of format 1 or 2 has no such table until it is opened for writing.
            if not self._db.execute("PRAGMA table_info(replies)").fetchall():
                return None
            row = self._db.execute("SELECT message FROM replies WHERE id = ?", [kept.id]).fetchone()
        try:
            return message_from_text(row[0]) if row else None
        except codec.MALFORMED as error:
            raise damaged(self.path, f"the reply {kept.id} cannot be read: {error!r}") from error

    def step_result(self, n: int) -> Any:
        """What the `once` of this record gave, from `results` if the record has been pruned."""
        query = """SELECT entry FROM records WHERE n = ?
                   UNION ALL SELECT entry FROM results WHERE n = ?"""
        with as_log_error(self.path, "read"):
            row = self._db.execute(query, [n, n]).fetchone()
        if row is None:
            raise LogError(f"the result of a step, in command {n}, was pruned from {self.path}")
        try:
            return parse(row[0])["command"].get("result")
        except codec.MALFORMED as error:
            raise damaged(self.path, f"command {n} cannot be read: {error!r}") from error

    def board_at(self, n: int) -> Board:
        """The board after record `n`, from the nearest snapshot. Nothing is decided again."""
        with as_log_error(self.path, "read"):
            query = "SELECT role FROM snapshots WHERE n <= ? ORDER BY n DESC"
            nearest = self._db.execute(query, [n]).fetchone()
        board = self.snapshot(nearest[0]) if nearest else Board()
        fail = partial(damaged, self.path)
        for record in self.records(board.view.n, n):
            apply_record(board.restore, record, fail)
        return board

    def snapshot_number(self) -> int:
        with as_log_error(self.path, "read"):
            return self._db.execute("SELECT max(n) FROM snapshots").fetchone()[0] or 0


class Writer(Reader):
    """The one writer. It recovers `board` before it opens the file for writing."""

    def __init__(self, log: LogPath) -> None:
        self.path = path_of(log)
        self._lock = lock_to_write(self.path)
        try:
            self.board = _recovered(self.path)
            self._db = open_to_write(self.path, self._lock)
        except BaseException:
            self._lock.close()
            raise
        self._syncs = True
        # Roughly, since the last checkpoint. A crash may have left any number.
        self._wal_bytes = _BYTES_PER_CHECKPOINT

    def close(self) -> None:
        try:
            # SQLite itself skips this while a reader has the file open.
            with as_log_error(self.path, "close"), closing(self._db):
                self._db.executescript("PRAGMA busy_timeout = 250; PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._lock.close()

    def append(self, rows: Sequence[Row], state: tuple[int, Json] | None, sync: bool) -> None:
        """One transaction, of records and perhaps the snapshot after the last of them."""
        values = list(chain.from_iterable(rows))
        # SQLite lets go of the GIL at each statement, and a busy thread then keeps it for 5 ms.
        # So there are few statements, of many rows each.
        statements: list[_Statement] = []
        for start in range(0, len(values), 3 * _ROWS_PER_INSERT):
            chunk = values[start : start + 3 * _ROWS_PER_INSERT]
            places = ",".join(["(?,?,?)"] * (len(chunk) // 3))
            statements.append((f"INSERT INTO records VALUES {places}", chunk))
        size = sum(len(entry) for _, _, entry in rows)
        if state:
            packed = _packed(state[1])
            statements.append((_PUT_SNAPSHOT, ("latest", state[0], packed)))
            size += len(packed)
        self._transact(statements, sync)
        # A commit also writes again the pages that it adds to.
        self._wal_bytes += size + 2 * _PAGE_BYTES
        if self._wal_bytes >= _BYTES_PER_CHECKPOINT and self._db.checkpoint():
            self._wal_bytes = 0

    def drop_through(self, n: int) -> None:
        """Replace the records up to `n` with the state after it, and give the space back.

        Of their replies, those that the latest state still refers to are moved to `replies`, and
        the results that waiting mail needs to `results`.
        """
        needed = {kept.id: kept for kept in self.board.view.replies_by_record() if kept.record <= n}
        with as_log_error(self.path, "read"):
            saved = {id for (id,) in self._db.execute("SELECT id FROM replies")}
        self._save_replies(kept for id, kept in needed.items() if id not in saved)
        statements: list[_Statement] = [
            ("DELETE FROM replies WHERE id = ?", [id]) for id in saved - needed.keys()
        ]
        if n > self.span()[0]:
            results = to_json([*self.board.view.results_by_record()]).decode()
            is_needed = "n IN (SELECT value FROM json_each(?))"
            save = f"INSERT INTO results SELECT n, entry FROM records WHERE n <= ? AND {is_needed}"
            statements += [
                (f"DELETE FROM results WHERE NOT {is_needed}", [results]),
                (save, [n, results]),
                (_PUT_SNAPSHOT, ("base", n, _packed(self.board_at(n).snapshot()))),
                ("DELETE FROM snapshots WHERE role = 'latest' AND n <= ?", [n]),
                ("DELETE FROM records WHERE n <= ?", [n]),
            ]
        if not statements:
            return
        self._transact(statements, sync=True)
        with as_log_error(self.path, "compact"):
            with self._db.committing():
                self._db.execute("VACUUM")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _save_replies(self, replies: Iterator[KeptReply]) -> None:
        """A few at a time, since they may not all fit in memory. A crash leaves only copies."""
        while batch := list(islice(replies, _REPLIES_PER_COMMIT)):
            # One that an older callboard has pruned may be in memory still, or be gone.
            messages = filter(None, (kept.message or self.reply(kept) for kept in batch))
            insert = "INSERT INTO replies VALUES (?, ?)"
            self._transact([(insert, (m.id, message_to_text(m))) for m in messages], sync=True)

    def _transact(self, statements: Sequence[_Statement], sync: bool) -> None:
        if len(statements) > 1:
            statements = [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())]
        with as_log_error(self.path, "write to"), self._db.committing():
            if sync != self._syncs:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._syncs = sync
            for statement in statements:
                self._db.execute(*statement)


def _recovered(path: Path) -> Board:
    try:
        reader = Reader(path) if path.exists() else None
    except BlankLog:
        reader = None
    if reader is None:
        return Board()
    with reader:
        return reader.board_at(reader.span()[1])


def _packed(snapshot: Json) -> bytes:
    return zlib.compress(to_json(snapshot), 1)
