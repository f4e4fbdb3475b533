"""Where a log is: a file, or a schema of a PostgreSQL database."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from attrs import field, frozen

from callboard.actors.errors import BadArgument
from callboard.core.base.urls import is_like_a_url

_URL = re.compile(r"([a-z][a-z0-9+]+)://(.*)", re.IGNORECASE | re.DOTALL)
_SCHEMES = ("postgresql", "postgres")
_SCHEMA_NAME = re.compile(r"[a-z_][a-z0-9_]{0,62}")
_DEFAULT_SCHEMA = "callboard"
_SHOWN_OPTIONS = ("host", "port", "dbname", "user", "service")
_PASSWORDS = re.compile(
    r"^postgresql://[^:@/?]*:([^@/?]*)@|(?<=[?&])\w*(?:password|secret)=([^&]*)"
)
_ENCODE = "write @ / ? # and % in a password or an option as %40 %2F %3F %23 and %25"
URL_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE&OPTION=VALUE"
_HOST = re.compile(r"(\[[^]]*]|[^:\s]*)(:\d*)?")


@frozen
class Database:
    """As text, it has no password."""

    url: str = field(repr=False)  # for libpq
    schema: str
    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def passwords(self) -> set[str]:
        return {unquote(each) for found in _PASSWORDS.findall(self.url) for each in found if each}

    def without_passwords(self) -> str:
        """A URL for the same log, with its other options, such as `sslmode`."""
        address, _, query = _PASSWORDS.sub(_less_password, self.url).partition("?")
        options = [each for each in query.split("&") if each]
        options += [] if self.schema == _DEFAULT_SCHEMA else [f"schema={self.schema}"]
        return f"{address}?{'&'.join(options)}" if options else address


def _less_password(found: re.Match[str]) -> str:
    return "" if found[1] is None else f"postgresql://{found[0].split(':')[1][2:]}@"


Location = Path | Database
LogPath = str | os.PathLike[str] | Database


def location_of(log: object) -> Location:
    if isinstance(log, Database):
        return log
    name = os.fspath(log) if isinstance(log, str | os.PathLike) else None
    if isinstance(name, str) and (url := _URL.fullmatch(name.strip())):
        return _database(url[1].lower(), url[2])
    if isinstance(name, str) and name.lower().startswith(("postgresql:/", "postgres:/")):
        raise BadArgument("a database's URL starts with postgresql://, and is text and not a Path")
    if isinstance(log, str) and is_like_a_url(log):
        raise BadArgument(f"write a database's URL as {URL_FORM}, or start a file's name with ./")
    if not isinstance(name, str) or name in ("", ":memory:") or "\0" in name:
        given = repr(log) if isinstance(name, str) else type(log).__name__  # which may hold a URL
        raise BadArgument(
            f"log must be the path of a file, a postgresql:// URL, or None for no log, not {given}"
        )
    return Path(os.path.expanduser(name))


def _database(scheme: str, rest: str) -> Database:
    """No error quotes the URL: where it is malformed, any part of it may be the password."""
    if scheme.partition("+")[0] not in _SCHEMES:  # SQLAlchemy's URLs name a driver after a plus
        raise BadArgument(f"a log is a file or a postgresql:// URL, and cannot be at {scheme}://")
    address, _, query = rest.partition("?")
    authority, slash, database = address.partition("/")
    options = [each.partition("=") for each in query.split("&") if each]
    is_ambiguous = authority.count("@") > 1 or "@" in database or "\0" in rest
    if is_ambiguous or ("@" in query and ":" in authority):
        raise BadArgument(f"the log's URL is ambiguous: {_ENCODE}")
    if re.search("%(?![0-9a-fA-F]{2})", rest):
        raise BadArgument(f"the log's URL has a stray %: {_ENCODE}")
    schema = unquote({key: value for key, _, value in options}.get("schema", _DEFAULT_SCHEMA))
    if not _SCHEMA_NAME.fullmatch(schema):
        raise BadArgument(
            "the schema in the log's URL must have 1 to 63 lower-case letters, digits and "
            "underscores, and not start with a digit"
        )
    login, at, host = authority.rpartition("@")
    passed = [each for each in options if each[0] != "schema"]
    shown = [each for each in passed if each[0] in _SHOWN_OPTIONS]
    user, hosts = unquote(login.partition(":")[0]), host.split(",")
    names = unquote(" ".join([user, host, database, *(value for _, _, value in shown)]))
    if ":" in user or "=" in names or "://" in names or not all(map(_HOST.fullmatch, hosts)):
        raise BadArgument(f"the log's URL is malformed: write it as {URL_FORM}, PORT as a number")
    shown += [] if schema == _DEFAULT_SCHEMA else [("schema", "=", schema)]
    name = f"postgresql://{login.partition(':')[0]}{at}{host}{slash}{database}{_query(shown)}"
    return Database(f"postgresql://{address}{_query(passed)}", schema, name)


def _query(options: list[tuple[str, str, str]]) -> str:
    return "?" + "&".join(map("".join, options)) if options else ""
