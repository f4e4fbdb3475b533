"""Where an MCP server is: a command line to run, or a URL."""

import os
import shlex
from base64 import b64encode
from collections.abc import Iterator, Mapping
from urllib.parse import unquote, unquote_plus, urlsplit

from attrs import field, frozen

from callboard.actors.errors import BadArgument
from callboard.core.base import validation
from callboard.core.base.hiding import Secrets

_Pairs = tuple[tuple[str, str], ...]


@frozen(kw_only=True)
class McpAddress:
    """Equal addresses are one server."""

    name: str = field(eq=False)  # for the owner of the board
    short_name: str = field(eq=False)  # for models, since an argument may be a secret
    command: tuple[str, ...] = ()
    env: _Pairs = field(default=(), repr=False)
    url: str = field(default="", repr=False)
    headers: _Pairs = field(default=(), repr=False)

    def secrets(self) -> Secrets:
        # A server that refuses "Bearer abc" may well name only the "abc".
        tokens = [(name, value.rpartition(" ")[2]) for name, value in self.headers]
        return Secrets([*self.env, *self.headers, *tokens, *_credentials(self.url)])


def _credentials(url: str) -> Iterator[tuple[str, str]]:
    """Its user, password and query, as written and as the server gets them."""
    parts = urlsplit(url)
    user, password = parts.username or "", parts.password or ""
    if user or password:
        yield "CREDENTIALS", b64encode(unquote(f"{user}:{password}").encode()).decode()
    for name, value in (("USER", user), ("PASSWORD", password)):
        yield from ((name, value), (name, unquote(value)))
    for pair in parts.query.split("&"):
        value = pair.split("=", 1)[-1]
        yield from (("QUERY", value), ("QUERY", unquote_plus(value)))


def address_of(server: object, env: object, headers: object) -> McpAddress:
    try:
        if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
            parts = urlsplit(server)
            host = parts.netloc.rpartition("@")[2]
            address = McpAddress(
                name=f"{parts.scheme}://{host}{parts.path}",
                short_name=host,
                url=server,
                headers=_pairs("headers", headers),
            )
        else:
            command, variables = _words(server), _pairs("env", env)
            address = McpAddress(
                name=shlex.join(map(Secrets(variables).hide, command)),
                short_name=os.path.basename(command[0]),
                command=command,
                env=variables,
            )
    except BadArgument:
        raise
    except ValueError as error:
        raise BadArgument(f"server is not a command line or a URL: {error}") from error
    if env if address.url else headers:
        raise BadArgument("env is for a command line, and headers are for a URL")
    return address


def _words(server: object) -> tuple[str, ...]:
    words = [server] if isinstance(server, os.PathLike) else server
    if isinstance(words, str):
        words = shlex.split(words)
    if (
        isinstance(words, list | tuple)
        and words
        and all(isinstance(each, str | os.PathLike) for each in words)
    ):
        return tuple(map(os.fspath, words))
    raise validation.wrong("server", server, "a command line, a list of its words, or a URL")


def _pairs(name: str, value: object) -> _Pairs:
    if value is None:
        return ()
    if isinstance(value, Mapping) and all(isinstance(x, str) for x in (*value, *value.values())):
        return tuple(sorted(value.items()))
    raise BadArgument(f"{name} must map names to strings")  # the values may be secrets
