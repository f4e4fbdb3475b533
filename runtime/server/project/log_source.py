"""What a log that is named on the command line, or in `server.json`, refers to."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from callboard.core.log.location import Database, Location, location_of

from .defaults import LOG_VARIABLE
from .home import Home
from .tokens import Tokens, TokenStore


def log_named(name: str) -> Location:
    """A URL with no password takes that of the variable, if that names the same log."""
    location = location_of(name)
    if isinstance(location, Path):
        return location.absolute()
    if not location.passwords and (variable := os.environ.get(LOG_VARIABLE)):
        full = location_of(variable)
        if isinstance(full, Database) and full.without_passwords() == location.without_passwords():
            return full
    return location


def log_name(log: Location) -> str:
    """For `server.json` and a child's arguments, which others may read."""
    return log.without_passwords() if isinstance(log, Database) else str(log)


def database_of(home: Home) -> Database | None:
    """That of the folder's last server, unless its log was a file."""
    last = home.last_server()
    log = log_named(last.log) if last and last.log else None
    return log if isinstance(log, Database) else None


@contextmanager
def tokens_of(home: Home, log: Location | None) -> Iterator[Tokens]:
    """A database has its board's tokens. Those of any other board are in its state folder."""
    if not isinstance(log, Database):
        yield TokenStore(home)
        return
    from .database_tokens import DatabaseTokens  # psycopg is an extra

    with closing(DatabaseTokens(log)) as tokens:
        tokens.refresh()
        yield tokens
