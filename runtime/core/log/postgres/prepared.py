"""Statements that take one call into libpq.

psycopg's `execute` gives up the GIL several times, and must win it back from the busy thread that
runs the handlers each time. That would be most of a commit's time.
"""

import re
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from .connection import Connection

_VALUE = re.compile(r"%\((\w+)\)s")


class Prepared:
    """Each statement is prepared at its first use. The server infers the types of its values."""

    def __init__(self, connection: Connection) -> None:
        self._pgconn, self._loader = connection.pgconn, Transformer(connection)
        self._known: dict[str, tuple[bytes, list[str]]] = {}

    def run(self, query: str, values: Mapping[str, object]) -> list[Any]:
        name, order = self._known.get(query) or self._prepare(query)
        given = [values[key] for key in order]
        encoded: Any = [v if isinstance(v, bytes | None) else str(v).encode() for v in given]
        formats = [int(isinstance(value, bytes)) for value in given]
        result = _checked(self._pgconn.exec_prepared(name, encoded, formats))
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def _prepare(self, query: str) -> tuple[bytes, list[str]]:
        name, order = b"callboard_%d" % len(self._known), list(dict.fromkeys(_VALUE.findall(query)))
        numbered = _VALUE.sub(lambda match: f"${order.index(match[1]) + 1}", query)
        _checked(self._pgconn.prepare(name, numbered.encode()))
        self._known[query] = name, order
        return name, order


def _checked(result: pq.abc.PGresult) -> pq.abc.PGresult:
    if result.status in (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK):
        return result
    state = result.error_field(pq.DiagnosticField.SQLSTATE)
    try:
        kind = psycopg.errors.lookup(state.decode()) if state else psycopg.OperationalError
    except KeyError:
        kind = psycopg.DatabaseError
    raise kind(result.error_message.decode(errors="replace"), info=result)
