"""A log's records, its snapshots, and the replies and results that outlast pruned records."""

import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

from pydantic_core import to_json

from callboard.actors.board import Board, Record
from callboard.actors.errors import LogError
from callboard.actors.events import Answered, JobAnswered
from callboard.actors.messages import Message
from callboard.actors.plain_json import Json
from callboard.actors.view import KeptReply

from . import codec
from .location import Database, LogPath, location_of
from .rows import Row, from_entry, message_from_text, message_to_text, parse
from .sqlite_file import BlankLog, lock_to_write
from .sqlite_tables import SqliteTables
from .tables import Statement, Tables

# `base` is the state before the first record of a pruned log; `latest` is where recovery starts.
Role = Literal["base", "latest"]
_ROWS_PER_READ = 256
_REPLIES_PER_COMMIT = 256


def apply_record(
    apply: Callable[[Record], None],
    record: Record,
    fail: Callable[[str], LogError],
    problem: str = "does not fit",
    allow: type[Exception] | tuple[()] = (),
) -> None:
    """A record that decodes but cannot be applied means that its log is damaged."""
    try:
        apply(record)
    except allow:
        raise
    except codec.MALFORMED as error:
        raise fail(f"command {record.n} {problem}: {error!r}") from error


def packed(snapshot: Json) -> bytes:
    return zlib.compress(to_json(snapshot), 1)


class Reader:
    """Reads beside a live writer. It holds no transaction between pages, so it never blocks one."""

    def __init__(self, log: LogPath, tables: Tables | None = None) -> None:
        self.location = location = location_of(log)
        self.tables = tables or (
            SqliteTables(location) if isinstance(location, Path) else _in_postgres(location)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.tables.close()

    def span(self) -> tuple[int, int]:
        """The number of the last pruned record (or 0), and of the last one."""
        ((base, last, snapped),) = self.tables.read(
            """SELECT coalesce((SELECT n FROM snapshots WHERE role = 'base'), 0),
                      coalesce((SELECT max(n) FROM records), 0),
                      coalesce((SELECT max(n) FROM snapshots), 0)"""
        )
        if not (isinstance(base, int) and isinstance(snapped, int)):
            raise self.tables.damaged("a snapshot has no number")
        if snapped > max(base, last):
            raise self.tables.damaged(f"the commands after {last} are missing")
        return base, max(base, last)

    def snapshot(self, role: Role) -> Board:
        rows = self.tables.read("SELECT state FROM snapshots WHERE role = ?", role)
        try:
            return Board.from_snapshot(parse(zlib.decompress(rows[0][0]))) if rows else Board()
        except (zlib.error, *codec.MALFORMED) as error:
            how = f"its {role} snapshot cannot be read: {error}"
            if role == "latest":
                how += "; if the log replays, deleting that row of `snapshots` mends it"
            raise self.tables.damaged(how) from error

    def records(self, after: int, until: int) -> Iterator[Record]:
        """The records numbered above `after`, up to and with `until`."""
        query = "SELECT n, at, entry FROM records WHERE n > ? AND n <= ? ORDER BY n LIMIT ?"
        while after < until:
            for row in self.tables.read(query, after, until, _ROWS_PER_READ) or [(0, 0.0, "")]:
                after += 1
                yield self.decoded(row, after)

    def decoded(self, row: Row, expected: int) -> Record:
        n, at, entry = row
        if n != expected:
            raise self.tables.damaged(f"command {expected} is missing")
        try:
            return from_entry(n, float(at), entry)
        except codec.MALFORMED as error:
            raise self.tables.damaged(f"command {n} cannot be read: {error!r}") from error

    def reply(self, kept: KeptReply) -> Message | None:
        """From its record or, once that has been pruned, from `replies`."""
        if kept.record > self.span()[0]:
            (record,) = self.records(kept.record - 1, kept.record)
            replies = (e.message for e in record.events if isinstance(e, Answered | JobAnswered))
            return next((reply for reply in replies if reply.id == kept.id), None)
        if not self.tables.has("replies"):  # in format 1 or 2, until it is opened for writing
            return None
        rows = self.tables.read("SELECT message FROM replies WHERE id = ?", kept.id)
        try:
            return message_from_text(rows[0][0]) if rows else None
        except codec.MALFORMED as error:
            raise self.tables.damaged(f"the reply {kept.id} cannot be read: {error!r}") from error

    def step_result(self, n: int) -> Any:
        """What the `once` of this record gave, from `results` if the record has been pruned."""
        query = """SELECT entry FROM records WHERE n = ?
                   UNION ALL SELECT entry FROM results WHERE n = ?"""
        if not (rows := self.tables.read(query, n, n)):
            raise LogError(f"the result of a step, in command {n}, was pruned from {self.location}")
        try:
            return parse(rows[0][0])["command"].get("result")
        except codec.MALFORMED as error:
            raise self.tables.damaged(f"command {n} cannot be read: {error!r}") from error

    def board_at(self, n: int) -> Board:
        """The board after record `n`, from the nearest snapshot. Nothing is decided again."""
        nearest = self.tables.read("SELECT role FROM snapshots WHERE n <= ? ORDER BY n DESC", n)
        board = self.snapshot(nearest[0][0]) if nearest else Board()
        for record in self.records(board.view.n, n):
            apply_record(board.restore, record, self.tables.damaged)
        return board

    def latest_board(self) -> Board:
        return self.board_at(self.span()[1])

    def snapshot_number(self) -> int:
        return self.tables.read("SELECT max(n) FROM snapshots")[0][0] or 0


class Writer(Reader):
    """It has the log to itself. `board` is the latest state."""

    def __init__(self, log: LogPath) -> None:
        if isinstance(location := location_of(log), Path):
            self.board, tables = open_file(location)
            super().__init__(location, tables)
            return
        super().__init__(location, _in_postgres(location, alone=True))
        try:
            self.board = self.latest_board()
        except BaseException:
            self.close()
            raise

    def drop_through(self, n: int) -> None:
        """Replace the records up to `n` with the state after it, and give the space back.

        Of their replies, those that the latest state still refers to are moved to `replies`, and
        the results that waiting mail needs to `results`.
        """
        needed = {kept.id: kept for kept in self.board.view.replies_by_record() if kept.record <= n}
        saved = {id for (id,) in self.tables.read("SELECT id FROM replies")}
        self._save_replies(kept for id, kept in needed.items() if id not in saved)
        statements: list[Statement] = [
            ("DELETE FROM replies WHERE id = ?", [id]) for id in saved - needed.keys()
        ]
        if n > self.span()[0]:
            results = {each for each in self.board.view.results_by_record() if each <= n}
            moved = {each for (each,) in self.tables.read("SELECT n FROM results")}
            move = "INSERT INTO results SELECT n, entry FROM records WHERE n = ?"
            base = packed(self.board_at(n).snapshot())
            statements += [
                *(("DELETE FROM results WHERE n = ?", [each]) for each in moved - results),
                *((move, [each]) for each in results - moved),
                ("DELETE FROM snapshots WHERE n <= ?", [n]),
                ("INSERT INTO snapshots VALUES ('base', ?, ?)", [n, base]),
                ("DELETE FROM records WHERE n <= ?", [n]),
            ]
        if statements:
            self.tables.write(statements)
            self.tables.compact()

    def _save_replies(self, replies: Iterator[KeptReply]) -> None:
        """A few at a time, since they may not all fit in memory. A crash leaves only copies."""
        while batch := list(islice(replies, _REPLIES_PER_COMMIT)):
            # One that an older callboard has pruned may be in memory still, or be gone.
            messages = filter(None, (kept.message or self.reply(kept) for kept in batch))
            insert = "INSERT INTO replies VALUES (?, ?)"
            self.tables.write([(insert, (m.id, message_to_text(m))) for m in messages])


def open_file(path: Path) -> tuple[Board, SqliteTables]:
    """As its one writer. The board is recovered first, so a damaged file is left as it is."""
    lock = lock_to_write(path)
    try:
        return _recovered(path), SqliteTables(path, lock)
    except BaseException:
        lock.close()
        raise


def _in_postgres(database: Database, *, alone: bool = False) -> Tables:
    from .postgres.tables import PostgresTables  # psycopg is an extra, and slow to import

    return PostgresTables.alone(database) if alone else PostgresTables(database)


def _recovered(path: Path) -> Board:
    try:
        reader = Reader(path) if path.exists() else None
    except BlankLog:
        reader = None
    if reader is None:
        return Board()
    with reader:
        return reader.latest_board()
