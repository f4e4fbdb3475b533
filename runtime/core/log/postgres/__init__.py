"""A log in PostgreSQL, which any number of processes share. It needs the `postgres` extra."""

from callboard.actors.errors import LogError

try:
    import psycopg  # noqa: F401
except ImportError as error:  # also if it is there without libpq
    raise LogError(
        "a log in PostgreSQL needs psycopg: install callboard's `postgres` extra"
    ) from error
