"""The socket, TLS and web server under `callboard serve`."""

import asyncio
import errno
import ipaddress
import logging
import re
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from callboard.actors.errors import BadArgument

from .http.connections import Acceptor

_GRACE_SECONDS = 5


class PortInUse(BadArgument):
    pass


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])  # IPv4 first
        # asyncio turns off Nagle's delay only on a socket that names its protocol.
        listener = socket.socket(family, kind, protocol)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen(2048)
        except OSError:
            listener.close()
            raise
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise PortInUse(f"port {port} is in use: choose another with --port") from None
        raise BadArgument(
            f"cannot listen on {host!r}, port {port} ({error}): check --host and --port"
        ) from None
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def local_host(listener: socket.socket) -> str:
    """The host by which this machine reaches the socket, as a URL spells it."""
    address = listener.getsockname()[0]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"[{address}]" if ":" in address else address


def own_certificate(certificate: Path, key: Path | None) -> str:
    """Checks the pair, and gives the first certificate of the chain as PEM."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise BadArgument(
            f"cannot use {certificate} for TLS ({error}): --tls-cert needs a PEM certificate, "
            "and --tls-key its private key with no passphrase"
        ) from None
    pem = re.search(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", certificate.read_text("latin-1"), re.S)
    if pem is None:
        raise BadArgument(f"{certificate} has no block that starts {ssl.PEM_HEADER}")
    return pem[0]


def _is_news(record: logging.LogRecord) -> bool:
    """uvicorn says in one line that it cut requests short, and then gives each a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


class WebServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, certificate: Path | None, key: Path | None) -> None:
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        super().__init__(
            uvicorn.Config(
                app,
                ssl_certfile=certificate,
                ssl_keyfile=key,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,  # longer than clients keep an idle connection
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn gets no socket: its own limit applies only after a connection is accepted."""
        await super().startup([])
        self._acceptors = [
            Acceptor(listener, self._protocol, self.config.ssl) for listener in sockets or []
        ]
        for acceptor in self._acceptors:
            acceptor.start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for acceptor in self._acceptors:
            await acceptor.stop()
        await super().shutdown(sockets)

    def _protocol(self) -> asyncio.Protocol:
        create: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        return create(config=self.config, server_state=self.server_state, app_state={})

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Left to the caller, which has long polls to end and a board to close."""
        yield
