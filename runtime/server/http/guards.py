"""The checks that a request passes before any route sees it."""

import math
import re
from collections import OrderedDict
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from callboard.actors.errors import BadArgument
from callboard.server.project.tokens import TokenRefused

from .errors import HttpError

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_HOST = re.compile(r"([a-z0-9._-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://{_HOST.pattern}")
_MOST_CALLERS = 10_000


class AllowedHosts:
    """Host stops a page that has rebound its name to this address; Origin, any other page."""

    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._hosts = {*_LOOPBACK, *map(_host_name, _each(hosts))}
        self._origins = set(map(_origin, _each(origins)))

    def check(self, headers: Headers) -> None:
        host = ",".join(headers.getlist("host")).lower()
        match = _HOST.fullmatch(host)
        if not match or match[1] not in self._hosts:
            raise HttpError(
                421, "foreign_host", "this server does not go by that name: see --allow-host"
            )
        for origin in map(str.lower, headers.getlist("origin")):
            if origin not in self._origins and origin not in (f"http://{host}", f"https://{host}"):
                raise HttpError(
                    403, "foreign_origin", "that site may not call this server: see --allow-origin"
                )


def _each(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _host_name(text: str) -> str:
    name = text.strip().lower()
    if match := _HOST.fullmatch(name) or _HOST.fullmatch(f"[{name}]"):
        return match[1]
    raise BadArgument(f"{text!r} is not a host: give one name or address, such as board.example")


def _origin(text: str) -> str:
    origin = text.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise BadArgument(f"{text!r} is not an origin: give one such as https://app.example:8443")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)  # as browsers send it


class RateLimiter:
    """A bucket for each caller, which holds a minute's requests and refills evenly."""

    def __init__(self, per_minute: int | None) -> None:
        self._most = per_minute
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def spend(self, caller: str, now: float) -> None:
        if (most := self._most) is None:
            return
        left, at = self._buckets.pop(caller, (most, now))
        left = min(most, left + max(0, now - at) * most / 60)
        self._buckets[caller] = (left - 1 if left >= 1 else left), now
        if len(self._buckets) > _MOST_CALLERS:
            self._buckets.popitem(last=False)
        if left < 1:
            wait = math.ceil((1 - left) * 60 / most)
            raise HttpError(
                429,
                "too_many_requests",
                f"the limit is {most} requests a minute: try again in {wait} s, "
                "and wait for mail rather than poll for it",
                {"Retry-After": str(wait)},
            )


def bearer(headers: Headers) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise TokenRefused(
            "missing_token",
            "send the header `Authorization: Bearer TOKEN`: `callboard token ALIAS` issues one",
        )
    return secret.strip()


async def read_body(headers: Headers, receive: Receive, most: int) -> bytes:
    """Stops at the limit, whatever length was declared."""
    declared = headers.get("content-length", "")
    size = int(declared) if re.fullmatch(r"[0-9]{1,20}", declared) else 0
    body = bytearray()
    while max(size, len(body)) <= most:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        body += message.get("body", b"")
        if len(body) <= most and not message.get("more_body"):
            return bytes(body)
    raise HttpError(
        413, "too_large", f"a request may be {most:,} bytes at most: send a file's path instead"
    )
