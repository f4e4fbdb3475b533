"""Connecting to PostgreSQL, and putting its errors in words that name the fix."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from secrets import token_hex
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from callboard.actors.errors import LogError

from ..location import URL_FORM, Database
from ..tables import DatabaseAway

Connection = psycopg.Connection[Any]
# Unless the URL says otherwise. A connection that has gone silent fails in about 10 seconds.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "4",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
    "fallback_application_name": "callboard",
}
# Whatever the database or the role has set. The last lets go of a frozen process's transaction.
_SETTINGS = """
    SET search_path = "{schema}"; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0; SET lock_timeout = 0; SET extra_float_digits = 3; SET jit = off;
    SET idle_in_transaction_session_timeout = '60s'
"""
_NOTIFY_SECONDS = 3
# By a pattern in the error's words. The first that matches counts.
_ADVICE = {
    "pg_hba.conf": "Let this host and user in, in the server's pg_hba.conf.",
    "authentication failed|no password": "Check the user and the password, in the URL or in "
    "PGPASSWORD.",
    "invalid .*(value|option)|bad value|certificate file|SSL was required|service": "Correct that "
    "option in the URL.",
    "not permitted to log in": "Give that role LOGIN, or correct the user in the URL.",
    'role ".*" does not exist': "Create that role, or correct the user in the URL.",
    "does not exist|no such database": "Create it with CREATE DATABASE, or correct its name in "
    "the URL.",
    "permission denied": "Grant this user CONNECT on the database.",
    "too many|slots are reserved": "Each process needs up to seven connections: raise "
    "max_connections.",
    "": "Check the host and the port, and that the server is running.",
}
_checked_poolers: set[Database] = set()


def connect(database: Database) -> Connection:
    """In autocommit, with the board's schema as its only one."""
    connection = _open(database)
    try:
        with as_log_error(database, "open"):
            _refuse_unfit(database, connection)
            connection.execute(_SETTINGS.format(schema=database.schema))
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def as_log_error(database: Database, doing: str) -> Iterator[None]:
    try:
        yield
    except errors.InsufficientPrivilege as error:
        schema = database.schema
        raise LogError(
            f"cannot {doing} {database}: {_words(error)}. The user must own the schema {schema} "
            f"and its tables: CREATE SCHEMA {schema} AUTHORIZATION the_user, or grant it CREATE "
            "on the database. To read only, it needs USAGE on the schema and SELECT on its tables."
        ) from None
    except errors.ReadOnlySqlTransaction:
        raise DatabaseAway(
            f"cannot {doing} {database}: the server is read-only. Give the primary's address, or "
            "list every host and add target_session_attrs=read-write."
        ) from None
    except psycopg.Error as error:
        is_lasting = (error.sqlstate or "").startswith("54")  # past one of PostgreSQL's limits
        is_passing = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
        is_passing |= isinstance(error, errors.IdleInTransactionSessionTimeout)
        kind = DatabaseAway if is_passing and not is_lasting else LogError
        raise kind(f"cannot {doing} {database}: {_words(error)}") from None


def _words(error: psycopg.Error) -> str:
    """Without its detail, which may quote a row."""
    first = str(error).partition("\n")[0].removeprefix("connection failed: ")
    return " ".join((error.diag.message_primary or first).split())


def _open(database: Database) -> Connection:
    try:
        given = conninfo_to_dict(database.url)
    except (psycopg.Error, UnicodeError):  # its words quote the URL
        raise LogError(
            f"{database} is not a URL that PostgreSQL knows. Write it as {URL_FORM}, in UTF-8, "
            "with only libpq's options and `schema`."
        ) from None
    options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
    try:
        return psycopg.connect(autocommit=True, **options)
    except (psycopg.Error, UnicodeError) as error:
        words = _words(error) if isinstance(error, psycopg.Error) else "no host has such a name"
        advice = next(advice for sign, advice in _ADVICE.items() if re.search(sign, words))
        raise DatabaseAway(f"cannot connect to {database}: {words.rstrip('.')}. {advice}") from None


def _refuse_unfit(database: Database, connection: Connection) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) not in (
        "UTF8",
        "SQL_ASCII",
    ):
        raise LogError(
            f"{database} has the encoding {encoding}, which cannot hold every text: use a database "
            "that was created with ENCODING 'UTF8'"
        )
    is_direct = (connection.info.backend_pid,) == connection.execute(
        "SELECT pg_backend_pid()"
    ).fetchone()
    if not (is_direct or database in _checked_poolers or _hears_others(database, connection)):
        raise LogError(
            f"{database} is behind a pooler that shares its connections, as PgBouncer does in "
            "transaction mode. A board needs LISTEN and locks, which belong to a connection: give "
            "the server's own address, or that of a pool in session mode."
        )
    _checked_poolers.add(database)


def _hears_others(database: Database, connection: Connection) -> bool:
    channel = f"callboard_{token_hex(8)}"
    connection.execute(f"LISTEN {channel}")
    with closing(_open(database)) as other:
        other.execute(f"NOTIFY {channel}")
        heard = list(connection.notifies(timeout=_NOTIFY_SECONDS, stop_after=1))
    connection.execute(f"UNLISTEN {channel}")
    return bool(heard)
