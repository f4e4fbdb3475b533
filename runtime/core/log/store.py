"""A log's records, its snapshots, and the replies and results that outlast pruned records."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic_core import to_json

from callboard.actors.board import Board, Record
from callboard.actors.commands import Recall
from callboard.actors.errors import LogError
from callboard.actors.events import Answered, JobAnswered
from callboard.actors.messages import Message
from callboard.actors.plain_json import Json
from callboard.actors.view import KeptReply

from . import codec
from .archive import ArchiveTable
from .location import Database, LogPath, location_of
from .rows import Row, from_entry, message_from_text, parse
from .sqlite_file import BlankLog, lock_to_write
from .sqlite_tables import SqliteTables
from .tables import Tables

# `base` is the state before the first record of a pruned log; `latest` is where recovery starts.
Role = Literal["base", "latest"]
_ROWS_PER_READ = 256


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
        self.archive = ArchiveTable(self.tables.read, self.tables.damaged)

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
        rows = self.tables.read("SELECT role, state FROM snapshots WHERE role = ?", role)
        return self._board_in(*rows[0]) if rows else Board()

    def _board_in(self, role: str, state: bytes) -> Board:
        try:
            return Board.from_snapshot(parse(zlib.decompress(state)))
        except (zlib.error, *codec.MALFORMED) as error:
            how = f"its {role} snapshot cannot be read: {error}"
            if role != "base":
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

    def time_of(self, n: int) -> float:
        return next(self.records(n - 1, n)).at

    def record(self, n: int) -> Record | None:
        """Once it has been pruned, only one that work under way may need is still there."""
        rows = self.tables.read("SELECT n, at, entry FROM records WHERE n = ?", n)
        if not rows and self.tables.has("results"):
            rows = self.tables.read("SELECT n, 0.0, entry FROM results WHERE n = ?", n)
        return self.decoded(rows[0], n) if rows else None

    def reply(self, kept: KeptReply) -> Message | None:
        """From its record or, once that has been pruned, from `replies`."""
        if record := self.record(kept.record):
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
        """What the `once` of this record gave."""
        if (record := self.record(n)) is None:
            raise LogError(f"the result of a step, in command {n}, was pruned from {self.location}")
        return getattr(record.command, "result", None)

    def board_at(self, n: int, check: Callable[[], None] = lambda: None) -> Board:
        """The board after record `n`, from the nearest snapshot. Nothing is decided again."""
        nearest = "SELECT role, state FROM snapshots WHERE n <= ? ORDER BY n DESC LIMIT 1"
        rows = self.tables.read(nearest, n)
        board = self._board_in(*rows[0]) if rows else Board()
        board.has_archive, board.view.archive = True, self.archive
        for record in self.records(board.view.n, n):
            check()
            self.apply(board, record)
        return board

    def apply(self, board: Board, record: Record) -> None:
        apply_record(board.restore, record, self.tables.damaged)
        for name in record.command.conversations if type(record.command) is Recall else ():
            board.supply(name, self.archive.conversation(name))

    def latest_board(self) -> Board:
        """Beside a writer, a new snapshot or a prune may get in between, so then it tries again."""
        while True:
            snapshot_number, (pruned, last) = self.snapshot_number(), self.span()
            before = pruned, snapshot_number
            try:
                return self.board_at(last)
            except LogError:
                if (self.span()[0], self.snapshot_number()) == before:
                    raise

    def snapshot_number(self) -> int:
        return self.tables.read("SELECT max(n) FROM snapshots")[0][0] or 0


def open_for_upkeep(log: LogPath, *, alone: bool) -> Reader:
    """To prune or erase it. If `alone`, no runtime may have it open: that raises `HasWriter`."""
    if not isinstance(location := location_of(log), Path):
        return Reader(location, _in_postgres(location, alone=alone))
    return Reader(
        location, open_file(location)[1] if alone else SqliteTables.beside_writer(location)
    )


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
