"""A log's tables in a schema of a PostgreSQL database."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from secrets import token_hex
from typing import Any, Self

from callboard.actors.errors import LogError

from ..codec import FORMAT
from ..location import Database
from ..tables import HasWriter, Statement
from .connection import as_log_error, connect
from .prepared import Prepared

# `seat.py` says what `callboard`, `processes` and `calls` are for.
_CREATE = f"""
CREATE TABLE callboard (
    format integer NOT NULL, last bigint NOT NULL, term bigint NOT NULL, active integer,
    seen timestamptz NOT NULL, secret text
);
INSERT INTO callboard VALUES ({FORMAT}, 0, 0, NULL, now());
CREATE TABLE records (n bigint PRIMARY KEY, at double precision NOT NULL, entry text NOT NULL);
CREATE TABLE snapshots (role text PRIMARY KEY, n bigint NOT NULL, state bytea NOT NULL);
CREATE TABLE replies (id text PRIMARY KEY, message text NOT NULL);
CREATE TABLE results (n bigint PRIMARY KEY, entry text NOT NULL);
CREATE TABLE archive (
    kind text, name text COLLATE "C", n bigint NOT NULL, brief text, replies text, account text,
    conversation text, value text NOT NULL, PRIMARY KEY (kind, name)
);
CREATE INDEX ON archive (kind, n);
CREATE TABLE processes (
    id integer PRIMARY KEY, has_handlers boolean NOT NULL, seen timestamptz NOT NULL
);
CREATE TABLE calls (
    process integer, serial bigint, made timestamptz NOT NULL DEFAULT now(), command text,
    n bigint, answer text, PRIMARY KEY (process, serial)
);
CREATE INDEX ON calls (process, serial) WHERE answer IS NULL;
CREATE TABLE tokens (version text NOT NULL, saved text NOT NULL);
INSERT INTO tokens VALUES ('', '{{"tokens": []}}');
"""
# Not `to_regclass`, which sees neither a schema that is closed to the user nor, while it holds a
# cached miss, a table that another process has just made.
_FIND = """SELECT c.oid::bigint FROM pg_class c JOIN pg_namespace s ON s.oid = c.relnamespace
           WHERE s.nspname = ? AND c.relname = ?"""
_CREATING = int.from_bytes(b"CALL")  # the advisory lock for that
IN_USE = 0  # of a board's advisory locks, the one that all its processes share
_UPKEEP = -1  # and the one for a prune or an erasure
_HISTORY = "records, snapshots, archive, replies, results"
# A frozen process would keep that lock from the one that takes over. This needs PostgreSQL 14.
_END_WHEN_IDLE = """SELECT set_config(name, ?, false) FROM pg_settings
                    WHERE name = 'idle_session_timeout'"""
_FROZEN_SECONDS = 60
_LEAVING_SECONDS = 2  # the server frees a lock a moment after its connection was closed


class PostgresTables:
    def __init__(self, database: Database, *, create: bool = False) -> None:
        self.database, self._is_alone = database, False
        self.connection = connect(database)
        self.prepared = Prepared(self.connection)
        try:
            found = self.read(_FIND, database.schema, "callboard") or self._missing(create)
            self.secret: str = self._board_row().get("secret") or ""
        except BaseException:
            self.close()
            raise
        # It tells this board's locks and channels from those of others in the database.
        self.key: int = found[0][0] % 2**31

    @classmethod
    def alone(cls, database: Database, *, create: bool = False) -> Self:
        """No runtime can open the log until this is closed."""
        tables = cls(database, create=create)
        take = "SELECT pg_try_advisory_lock(?::int, ?::int)"
        give_up_at = time.monotonic() + _LEAVING_SECONDS
        try:
            while not tables.read(take, tables.key, IN_USE)[0][0]:
                if time.monotonic() > give_up_at:
                    raise HasWriter(
                        f"{database} is open in a runtime: close every process that has it"
                    )
                time.sleep(0.1)
        except BaseException:
            tables.close()
            raise
        tables._is_alone = True
        return tables

    def read(self, query: str, *values: object) -> list[Any]:
        with as_log_error(self.database, "read"):
            return self.connection.execute(query.replace("?", "%s"), values).fetchall()

    def has(self, table: str) -> bool:
        return bool(self.read(_FIND, self.database.schema, table))

    def write(self, statements: Iterable[Statement]) -> None:
        with as_log_error(self.database, "write to"), self.connection.transaction():
            for query, values in statements:
                self.connection.execute(query.replace("?", "%s"), values)

    def fill(self, rows: Mapping[str, Iterable[Sequence[object]]], last: int) -> None:
        """One transaction, of an empty log's rows by table. `last` numbers its last record."""
        with as_log_error(self.database, "write to"), self.connection.transaction():
            for table, each in rows.items():
                with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    for row in each:
                        copy.write_row(row)
            self.connection.execute("UPDATE callboard SET last = %s", [last])

    def compact(self) -> None:
        with as_log_error(self.database, "compact"):
            self.connection.execute(f"VACUUM FULL {_HISTORY}")

    def scrub(self) -> None:
        """This only frees the old rows' space. `VACUUM FULL` would stop the board meanwhile."""
        with as_log_error(self.database, "compact"):
            self.connection.execute(f"VACUUM {_HISTORY}, calls")

    @contextmanager
    def upkeep(self, check: Callable[[], None]) -> Iterator[None]:
        take = "SELECT pg_try_advisory_lock(?::int, ?::int)"
        while not self.read(take, self.key, _UPKEEP)[0][0]:
            check()
            time.sleep(0.1)
        self.read(_END_WHEN_IDLE, f"{_FROZEN_SECONDS}s")
        try:
            yield
        finally:
            with suppress(LogError):  # it has gone with the connection
                self.read("SELECT pg_advisory_unlock(?::int, ?::int)", self.key, _UPKEEP)

    def size(self) -> int:
        query = "SELECT sum(pg_total_relation_size(name::regclass)) FROM unnest(?::text[]) AS name"
        return int(self.read(query, _HISTORY.split(", "))[0][0])

    def damaged(self, how: object) -> LogError:
        return LogError(
            f"{self.database} is damaged ({how}). It was left as it is: restore the schema "
            f"{self.database.schema} from a backup."
        )

    def close(self) -> None:
        if self._is_alone:  # so that a runtime can open it as soon as this returns
            with suppress(LogError):
                self.read("SELECT pg_advisory_unlock_all()")
        self.connection.close()

    def _missing(self, create: bool) -> list[Any]:
        schema, run = self.database.schema, self.connection.execute
        if not create:
            raise LogError(
                f"{self.database} has no log in the schema {schema}: check the database's name, "
                "and add ?schema=NAME if the board has another"
            )
        with as_log_error(self.database, "create a log in"), self.connection.transaction():
            run("SELECT pg_advisory_xact_lock(%s::bigint)", [_CREATING])
            if found := self.read(_FIND, schema, "callboard"):
                return found
            if not self.read("SELECT FROM pg_namespace WHERE nspname = ?", schema):
                run(f'CREATE SCHEMA "{schema}"')
            names = [*_HISTORY.split(", "), "processes", "calls", "tokens"]
            if taken := [name for name in names if self.has(name)]:
                raise LogError(
                    f"the schema {schema} of {self.database} has another program's table "
                    f"{taken[0]}: give the board a schema of its own, with ?schema=NAME"
                )
            run(_CREATE.replace("CREATE TABLE ", f'CREATE TABLE "{schema}".'))
            run("UPDATE callboard SET secret = %s", [token_hex(16)])
        return self.read(_FIND, schema, "callboard")

    def _board_row(self) -> dict[str, Any]:
        """The row of `callboard`, if its format is one that can be read."""
        # By its full name, or a schema that the user may not use would look empty.
        rows = self.read(f'SELECT to_jsonb(b) FROM "{self.database.schema}".callboard AS b')
        if len(rows) != 1 or not isinstance(format := rows[0][0].get("format"), int):
            raise self.damaged("its table `callboard` does not say which format it has")
        if format > FORMAT:
            raise LogError(
                f"{self.database} has the newer log format {format}, and this callboard reads up "
                f"to {FORMAT}: upgrade callboard"
            )
        return dict(rows[0][0])
