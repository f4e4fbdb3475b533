"""Accepts as many connections as the open-file limit has room for, and answers the rest with 503.

asyncio's own server accepts until no file is left, not even for the log or the tokens.
"""

import asyncio
import json
import math
import resource
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from attrs import frozen

from callboard.core.base.logger import logger

_MOST_FILES = 16_384  # memory is a limit too
_FEWEST_OWN_FILES = 32
_CLOSED = -1
_BATCH = 100  # accepted before other work gets a turn
_PAUSE_SECONDS = 0.02
_LINGER_SECONDS = 0.5
_REFUSAL_HANDSHAKE_SECONDS = 2
_WARNING_SECONDS = 60

_Tasks = set[asyncio.Task[None]]


@frozen(kw_only=True)
class Capacity:
    served: int
    refusing: int  # a connection needs a file even to be refused

    @classmethod
    def of_this_process(cls) -> "Capacity":
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = _MOST_FILES if limit == resource.RLIM_INFINITY else min(limit, _MOST_FILES)
        refusing = files // 8
        own = max(_FEWEST_OWN_FILES, files // 8)
        return cls(served=max(1, files - refusing - own), refusing=refusing)


class Acceptor:
    def __init__(
        self,
        listener: socket.socket,
        protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._protocol = protocol
        self._served: set[socket.socket] = set()
        self._tls = tls
        self._capacity = Capacity.of_this_process()
        self._opening: _Tasks = set()
        self._refusing: _Tasks = set()
        self._resuming: asyncio.TimerHandle | None = None
        self._warned_at = -math.inf

    def start(self) -> None:
        self._listener.setblocking(False)
        self._loop.add_reader(self._listener, self._accept)

    async def stop(self) -> None:
        self._loop.remove_reader(self._listener)
        if self._resuming:
            self._resuming.cancel()
        await asyncio.sleep(0)  # a task that is cancelled before it starts leaves its socket open
        tasks = self._opening | self._refusing
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _accept(self) -> None:
        most = self._capacity.served
        if len(self._served) + _BATCH > most:  # closed ones are forgotten only once it matters
            self._served = {each for each in self._served if each.fileno() != _CLOSED}
        for _ in range(_BATCH):
            full = len(self._served) >= most
            if full and len(self._refusing) >= self._capacity.refusing:
                return self._pause()
            try:
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return None
            except OSError as error:  # something else has used up the files
                self._warn("cannot_accept", str(error))
                return self._pause()
            if full:
                self._warn("too_many_connections", _advice(most))
                self._spawn(self._refusing, self._refuse(connection))
            else:
                self._served.add(connection)
                self._spawn(self._opening, self._open(connection))
        return None

    def _pause(self) -> None:
        """Meanwhile new connections wait in the system's queue, where they need no file."""
        self._loop.remove_reader(self._listener)
        self._resuming = self._loop.call_later(_PAUSE_SECONDS, self.start)

    def _spawn(self, tasks: _Tasks, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    async def _open(self, connection: socket.socket) -> None:
        with suppress(OSError):  # a failed TLS handshake, which the client is told of
            await self._loop.connect_accepted_socket(self._protocol, connection, ssl=self._tls)

    async def _refuse(self, connection: socket.socket) -> None:
        with suppress(OSError):
            transport, protocol = await self._loop.connect_accepted_socket(
                _Discarding,
                connection,
                ssl=self._tls,
                ssl_handshake_timeout=_REFUSAL_HANDSHAKE_SECONDS if self._tls else None,
            )
            try:
                transport.write(_refusal(self._capacity.served))
                # Closing before the request has come would reset the connection, and lose this.
                await asyncio.wait_for(protocol.closed.wait(), _LINGER_SECONDS)
            finally:
                transport.abort()

    def _warn(self, event: str, detail: str) -> None:
        if self._loop.time() - self._warned_at >= _WARNING_SECONDS:
            self._warned_at = self._loop.time()
            logger.warning(event, detail=detail)


class _Discarding(asyncio.Protocol):
    def __init__(self) -> None:
        self.closed = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


def _advice(most: int) -> str:
    return (
        f"the server has room for {most:,} connections, and all are in use: try again shortly, "
        "or start it with a higher `ulimit -n`"
    )


def _refusal(most: int) -> bytes:
    body = json.dumps({"error": "too_many_connections", "detail": _advice(most)})
    return (
        "HTTP/1.1 503 Service Unavailable\r\n"
        "Content-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n"
        "Retry-After: 1\r\n"
        "Connection: close\r\n"
        f"\r\n{body}"
    ).encode()
