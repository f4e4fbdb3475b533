"""The tokens of a board whose log is in PostgreSQL. They are one row in its schema.

An edit is one statement, on condition that the row is still as it was read. So a frozen process
holds no lock.
"""

import json
import threading
from collections.abc import Callable
from secrets import token_hex
from typing import Any, TypeVar

from callboard.core.log.location import Database
from callboard.core.log.postgres.tables import PostgresTables
from callboard.core.log.tables import DatabaseAway

from .tokens import DAMAGED, Token, Tokens, tokens_in

_T = TypeVar("_T")
_READ = "SELECT version, CASE WHEN version IS DISTINCT FROM ? THEN saved END FROM tokens"
_SWAP = "UPDATE tokens SET version = ?, saved = ? WHERE version = ? RETURNING version"


class DatabaseTokens(Tokens):
    """`current` gives what `refresh` last found. That and every edit block on the database."""

    def __init__(self, database: Database, hear: Callable[[str], None] | None = None) -> None:
        """During a `refresh`, `hear` gets what any process has given to `tell` since the last."""
        super().__init__()
        self.database = database
        self._hear = hear
        self._lock = threading.RLock()
        self._tables: PostgresTables | None = None
        self._version: str | None = None
        self._tokens: dict[str, Token] = {}

    def current(self) -> dict[str, Token]:
        return self._tokens

    def refresh(self) -> None:
        with self._lock:
            had_connection = self._tables is not None
            try:
                rows = self._run(_READ, self._version)
            except DatabaseAway:
                if not had_connection:
                    raise
                rows = self._run(_READ, self._version)  # it may only have been cut while idle
            try:
                ((version, saved),) = rows
                if saved is not None:
                    self._version, self._tokens = version, tokens_in(saved)
            except DAMAGED:
                raise self._connected().damaged("its tokens cannot be read") from None

    def edit(self, change: Callable[[dict[str, Token]], _T]) -> _T:
        with self._lock:
            while True:
                self.refresh()
                result = change(tokens := dict(self._tokens))
                if tokens == self._tokens:
                    return result
                version, saved = token_hex(8), json.dumps(self._to_save(tokens))
                if self._run(_SWAP, version, saved, self._version):
                    self._version, self._tokens = version, tokens
                    return result

    def tell(self, word: str) -> None:
        with self._lock:
            self.refresh()
            self._run("SELECT pg_notify(?, ?)", _channel(self._connected()), word)

    def close(self) -> None:
        with self._lock:
            tables, self._tables = self._tables, None
            if tables:
                tables.close()

    def _run(self, query: str, *values: object) -> list[Any]:
        try:
            return self._connected().read(query, *values)
        except DatabaseAway:
            self.close()
            raise

    def _connected(self) -> PostgresTables:
        if self._tables is None:
            self._tables = tables = PostgresTables(self.database)
            if hear := self._hear:
                tables.connection.add_notify_handler(lambda note: hear(note.payload))
                tables.write([(f"LISTEN {_channel(tables)}", ())])
        return self._tables


def _channel(tables: PostgresTables) -> str:
    return f"callboard_{tables.key}_servers"
