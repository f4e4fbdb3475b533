"""How a runtime joins a cluster."""

import re
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from callboard.actors.errors import BadArgument
from callboard.actors.names import name_of
from callboard.core.base import validation

_SHORTEST_LEASE = 0.5
_URL = re.compile(
    r"(?:(nats|tls)://)?([^/?#\[\],\s]*@)?([\w.-]+|\[[\da-fA-F:.]+\])(?::(?P<port>\d{1,5}))?/?"
)


def _servers(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):  # a comma before an @ may be in a password, which must stay whole
        value = re.split(r",(?=\s*\w+://|[^@]*$)", value)
    if not isinstance(value, list | tuple) or not all(isinstance(url, str) for url in value):
        raise BadArgument("cluster must be a URL such as nats://host:4222, or a list of them")
    found = tuple(_server(url.strip()) for url in value if url.strip())
    if not found:
        raise BadArgument("cluster has no server: give a URL such as nats://host:4222")
    return found


def _server(url: str) -> str:
    parts = _URL.fullmatch(url)
    if parts is None or int(parts["port"] or 0) > 65535:
        advice = ". A password with any of / ? # [ ] , or a space goes in options" * ("@" in url)
        raise BadArgument(f"{without_secret(url)!r} is not a URL such as nats://host:4222{advice}")
    scheme, user, host, port = parts.groups("")
    return f"{scheme or 'nats'}://{user}{host}:{port or 4222}"


def without_secret(url: str) -> str:
    return re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.DOTALL)


def _lease(value: float) -> float:
    if validation.amount("lease", value) < _SHORTEST_LEASE:
        raise BadArgument(f"lease must be at least {_SHORTEST_LEASE} seconds")
    return float(value)


def _board(value: str) -> str:
    return name_of(value, "a board's name")


def _wait(value: float) -> float:
    return validation.amount("wait", value)


def _replicas(value: int | None) -> int | None:
    return None if value is None else validation.whole("replicas", value, 1)


def _options(value: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):  # the value is not shown, since it may be a credential
        raise BadArgument('options must be a mapping for nats.connect, such as {"token": ...}')
    return value


@frozen(repr=False)
class Cluster:
    """A runtime's `cluster`, where a URL alone is not enough.

    `wait` is how long a send waits for another node's verdict, and `lease` how long a silent node
    counts as alive, in seconds. `options` go to `nats.connect`: `user_credentials`, `tls`, etc.
    """

    servers: tuple[str, ...] = field(converter=_servers)
    board: str = field(default="default", kw_only=True, converter=_board)
    wait: float = field(default=5.0, kw_only=True, converter=_wait)
    lease: float = field(default=10.0, kw_only=True, converter=_lease)
    replicas: int | None = field(default=None, kw_only=True, converter=_replicas)
    options: Mapping[str, Any] = field(factory=dict, kw_only=True, converter=_options)

    def __repr__(self) -> str:
        return f"Cluster({addresses(self)!r}, board={self.board!r})"


def addresses(cluster: Cluster) -> str:
    return ",".join(without_secret(url) for url in cluster.servers)


class ClusterWarning(UserWarning):
    """Another node's config differs, or the broker was away when the runtime opened."""
