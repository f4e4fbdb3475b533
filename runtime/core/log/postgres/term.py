"""The commits of one term as the active process. `seat.py` explains terms and calls."""

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

from attrs import frozen
from pydantic_core import to_json

from ..archive import COLUMNS, ArchiveRow
from ..location import Database
from ..rows import Row
from ..tables import DatabaseAway, Replaced
from .connection import as_log_error
from .seat import channels, lines
from .tables import PostgresTables

RETRY_SECONDS = 0.5
_APPEND = """
WITH still_active AS (
    UPDATE callboard SET last = %(last)s, seen = now()
    WHERE active = %(id)s AND term = %(term)s AND last = %(after)s RETURNING last
), new_records AS (
    INSERT INTO records SELECT %(after)s + place, at, entry FROM still_active, unnest(
        string_to_array(%(times)s, chr(10))::float8[], string_to_array(%(entries)s, chr(10))
    ) WITH ORDINALITY AS given (at, entry, place)
), new_answers AS (
    INSERT INTO calls (process, serial, n, answer)
    SELECT ids[1], ids[2], ids[3], answer FROM still_active, unnest(
        string_to_array(%(calls)s, chr(10)), string_to_array(%(answers)s, chr(10))
    ) AS given (call, answer), CAST(string_to_array(call, ' ') AS bigint[]) AS ids
    ON CONFLICT (process, serial)
    DO UPDATE SET command = NULL, n = excluded.n, answer = excluded.answer
), new_snapshot AS (
    INSERT INTO snapshots SELECT 'latest', last, %(state)s::bytea FROM still_active
    WHERE %(state)s::bytea IS NOT NULL
    ON CONFLICT (role) DO UPDATE SET n = excluded.n, state = excluded.state
)
SELECT pg_notify(%(to_standbys)s, '') FROM still_active
"""
_NEW_COLUMNS = ", ".join(f"excluded.{name}" for name in ArchiveRow._fields)
_APPEND_AND_ARCHIVE = _APPEND.replace(
    "), new_snapshot AS (",
    f"""), new_archive AS (
    INSERT INTO archive SELECT given.*
    FROM still_active, json_populate_recordset(NULL::archive, %(archived)s::json) AS given
    ON CONFLICT (kind, name) DO UPDATE SET ({COLUMNS}) = ({_NEW_COLUMNS})
), new_snapshot AS (""",
)
_HAS_RECORD = "SELECT FROM records WHERE n = ? AND at = ? AND entry = ?"


@frozen
class Answer:
    process: int
    serial: int
    n: int  # the board's last record once the command had been decided
    text: str


class TermWriter:
    """It has a connection of its own, and tries again for as long as `may_retry` says."""

    def __init__(
        self,
        database: Database,
        id: int,
        term: int,
        last: int,
        may_retry: Callable[[DatabaseAway], bool],
    ) -> None:
        self.term = term
        self.answers: deque[Answer] = deque()  # each is committed along with its record
        self._database, self._id, self._last, self._may_retry = database, id, last, may_retry
        self._tables: PostgresTables | None = None

    def append(
        self,
        rows: Sequence[Row],
        snapshot: tuple[int, bytes] | None,
        sync: bool,
        archived: Collection[ArchiveRow] = (),
    ) -> None:
        """Raises `Replaced` if none of it was committed, or ever will be."""
        last, answers = self._last + len(rows), []
        while self.answers and self.answers[0].n <= last:
            answers.append(self.answers.popleft())
        if not (rows or answers or snapshot):
            return
        values = {
            "id": self._id,
            "term": self.term,
            "after": self._last,
            "last": last,
            "times": lines(at for _, at, _ in rows),
            "entries": lines(entry for _, _, entry in rows),
            "calls": lines(f"{each.process} {each.serial} {each.n}" for each in answers),
            "answers": lines(each.text for each in answers),
            "state": snapshot[1] if snapshot else None,
            "archived": to_json([row._asdict() for row in archived]).decode() if archived else None,
        }
        while not self._attempt(values, rows):
            time.sleep(RETRY_SECONDS)
        self._last = last

    def _attempt(self, values: dict[str, Any], rows: Sequence[Row]) -> bool:
        was_connected = self._tables is not None
        try:
            tables = self._tables = self._tables or PostgresTables(self._database)
            with as_log_error(self._database, "write to"):
                query = _APPEND_AND_ARCHIVE if values["archived"] else _APPEND
                done = tables.prepared.run(query, values | channels(tables.key))
            # An earlier attempt may have been committed, and only its reply lost.
            if done or (rows and tables.read(_HAS_RECORD, *rows[-1])):
                return True
        except DatabaseAway as error:
            self.close()
            if was_connected:
                return self._attempt(values, rows)
            if self._may_retry(error):
                return False
            raise
        raise Replaced(f"another process has taken over {self._database}")

    def close(self) -> None:
        if self._tables:
            self._tables.close()
        self._tables = None
