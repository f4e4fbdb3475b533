"""Real servers that share a log in PostgreSQL and no folder, behind a load balancer on loopback."""

import socket
import threading
from contextlib import ExitStack, suppress
from itertools import count
from urllib.parse import urlsplit

from serving import Served, _Server, callboard

from callboard.core.log.location import location_of
from callboard.server.project.log_source import tokens_of
from callboard.server.project.tokens import Kind


class Balancer(_Server):
    """Each request goes to the next server that takes a connection."""

    def __init__(self, folder, log):
        self.folder, self.log, self.servers = folder, log, []
        self._stack, self._turns = ExitStack(), count()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def add(self, *arguments, log=None):
        (folder := self.folder / f"machine-{len(self.servers)}").mkdir()
        server = self._stack.enter_context(Served(folder, "--log", log or self.log, *arguments))
        self.servers.append(server)
        return server

    def token(self, alias, *groups):
        kind = Kind.OPERATOR if alias == "operator" else Kind.AGENT
        with tokens_of(None, location_of(self.log)) as tokens:
            return tokens.issue(alias, kind, groups=groups)

    def command(self, *arguments, **variables):
        """From a machine that has no state folder."""
        (folder := self.folder / "laptop").mkdir(exist_ok=True)
        done = callboard(folder, *arguments, **variables)
        assert not list(folder.iterdir())
        return done

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._stack.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._link, args=(client,), daemon=True).start()

    def _connect_to_next(self):
        for _ in self.servers:
            port = urlsplit(self.servers[next(self._turns) % len(self.servers)].url).port
            with suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", port))
        raise ConnectionRefusedError

    def _link(self, client):
        with suppress(OSError), client:
            if not (head := client.recv(1 << 16)):
                return
            with self._connect_to_next() as server:
                # So that a browser's next request is balanced too.
                server.sendall(head.replace(b"Connection: keep-alive", b"Connection: close", 1))
                threading.Thread(target=_copy, args=(client, server), daemon=True).start()
                _copy(server, client)


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
