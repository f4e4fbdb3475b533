"""A log in PostgreSQL, which any number of processes share. It needs the `postgres` extra."""

from importlib.util import find_spec

from callboard.actors.errors import LogError

if find_spec("psycopg") is None:
    raise LogError("a log in PostgreSQL needs psycopg: install callboard's `postgres` extra")
