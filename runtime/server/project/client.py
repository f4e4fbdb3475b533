"""How a local command calls its project's server. It never goes through a proxy."""

import http.client
import json
import os
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from callboard.actors.errors import BadArgument, CallboardError
from callboard.actors.messages import OPERATOR

from .defaults import OPERATOR_TOKEN_VARIABLE, URL_VARIABLE
from .home import Home, ServerInfo
from .tokens import Kind, TokenStore

_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": "2025-11-25",
}
_CONNECT_SECONDS = 5
_URL = r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?(/[\w./-]*)?"


class NoServer(CallboardError):
    """No server is running, or it went away before it had answered."""


class AnswerLost(NoServer):
    """The server may have carried out the request."""


class ServerRefused(CallboardError):
    """The server answered with an error. `reason` is its word for why."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.reason = reason


class ServerFailed(ServerRefused):
    """The answer was not JSON, as after a crash in the middle of the request."""


def find_server(home: Home) -> ServerInfo:
    if server := home.running_server():
        return server
    raise NoServer(
        f"no server is running for {home.path}: start one with `callboard serve`, "
        "or name another project's folder with --home"
    )


def tls_context(server: ServerInfo) -> ssl.SSLContext | None:
    """Trusts the server's own certificate alone, whatever name it is for. `None` without TLS."""
    if server.certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=server.certificate)
    return context


class Client:
    """Each call finds the server and connects afresh.

    So it follows a restart, and never mistakes a stale connection for a lost answer.
    """

    def __init__(self, where: Home | str, secret: str) -> None:
        """`where` is a server's state folder, or its URL."""
        self._where = where
        self._secret = secret

    def get(self, path: str, query: Mapping[str, Any] | None = None, *, timeout: float = 70) -> Any:
        return self._call("GET", f"{path}?{urlencode(query)}" if query else path, None, timeout)

    def post(self, path: str, body: Mapping[str, Any] | None = None, *, timeout: float = 70) -> Any:
        return self._call("POST", path, body or {}, timeout)

    def events(
        self, path: str, query: Mapping[str, Any], last_id: str | None
    ) -> Iterator[tuple[str, str | None, Any]]:
        """The name, id and data of each server-sent event, until the response ends."""
        headers, path = {"Last-Event-ID": last_id} if last_id else {}, f"{path}?{urlencode(query)}"
        with self._response("GET", path, None, 70, headers=headers) as response:
            if response.headers.get_content_type() != "text/event-stream":
                _value_of(response)
            fields: dict[str, str] = {}
            for line in response:
                name, _, value = line.decode().rstrip("\r\n").partition(": ")
                fields[name] = value
                if not line.strip():
                    if "data" in fields:
                        yield fields["event"], fields.get("id"), json.loads(fields["data"])
                    fields = {}

    @contextmanager
    def in_background(
        self, method: str, path: str, body: Mapping[str, Any] | None, *, timeout: float | None
    ) -> Iterator[Future[Any]]:
        """Leaving the block hangs up, so that an abandoned poll cannot mark new mail as read."""
        answer: Future[Any] = Future()
        connected: Future[socket.socket] = Future()

        def on_connect(sock: socket.socket) -> None:
            # A duplicate, because the calling thread may close its own at any moment.
            connected.set_result(socket.socket(fileno=os.dup(sock.fileno())))

        def call() -> None:
            try:
                answer.set_result(self._call(method, path, body, timeout, on_connect))
            except Exception as error:
                answer.set_exception(error)

        answer.set_running_or_notify_cancel()
        # Not an executor's thread, which would keep the process from exiting.
        threading.Thread(target=call, daemon=True).start()
        try:
            yield answer
        finally:
            connected.add_done_callback(_hang_up)

    def _call(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None,
        timeout: float | None,
        on_connect: Callable[[socket.socket], None] = lambda sock: None,
    ) -> Any:
        with self._response(method, path, body, timeout, on_connect) as response:
            return _value_of(response)

    @contextmanager
    def _response(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None,
        timeout: float | None,
        on_connect: Callable[[socket.socket], None] = lambda sock: None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        url, context = self._find()
        _, address, prefix, _, _ = urlsplit(url)
        to_connect = timeout or _CONNECT_SECONDS
        connection = (
            http.client.HTTPSConnection(address, timeout=to_connect, context=context)
            if context
            else http.client.HTTPConnection(address, timeout=to_connect)
        )
        headers = {**_HEADERS, **(headers or {}), "Authorization": f"Bearer {self._secret}"}
        content = None if body is None else json.dumps(body).encode()
        lost = NoServer
        try:
            with closing(connection):
                connection.connect()
                lost = AnswerLost
                connection.sock.settimeout(timeout)
                on_connect(connection.sock)
                # The server may refuse a request and close before it has read all of it.
                with suppress(ConnectionError, ssl.SSLEOFError):
                    connection.request(method, prefix + path, content, headers)
                with connection.getresponse() as response:
                    yield response
        except (OSError, http.client.HTTPException) as error:
            raise lost(f"the server at {url} did not answer: {error}") from error

    def _find(self) -> tuple[str, ssl.SSLContext | None]:
        if isinstance(url := self._where, str):
            return url, ssl.create_default_context() if url.startswith("https:") else None
        server = find_server(url)
        return server.url, tls_context(server)


def _value_of(response: http.client.HTTPResponse) -> Any:
    status, answer = response.status, response.read()
    if response.getheader("Content-Type") != "application/json":
        raise ServerFailed(status, "failed", f"the server failed ({status}): see its output")
    value = json.loads(answer)
    if status == 200 or "jsonrpc" in value:
        return value
    if not {"error", "detail"} <= set(value):  # a load balancer's own answer
        raise ServerFailed(status, "failed", f"the server failed ({status}): see its output")
    raise error_in(status, value)


def error_in(status: int, refusal: Mapping[str, str]) -> CallboardError:
    if refusal["error"] == "stopping":
        return NoServer(refusal["detail"])
    return ServerRefused(status, refusal["error"], refusal["detail"])


def _hang_up(connected: Future[socket.socket]) -> None:
    with connected.result() as sock, suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


@contextmanager
def as_operator(home: Home, *, seconds: float | None = 120) -> Iterator[Client]:
    """A client with an operator's token that lasts as long as the block."""
    home.await_launches()
    find_server(home)
    with TokenStore(home).temporary(OPERATOR, Kind.OPERATOR, seconds=seconds) as secret:
        yield Client(home, secret)


def for_command(home: Path | None, *, seconds: float) -> AbstractContextManager[Client]:
    """For the server that the variables name, unless a folder is given, or else the project's."""
    if home or not (url := os.environ.get(URL_VARIABLE)):
        return as_operator(Home.find(home), seconds=seconds)
    if not re.fullmatch(_URL, url, re.ASCII):
        raise BadArgument(f"{URL_VARIABLE} must be an address such as https://app.example/board")
    secret = os.environ.get(OPERATOR_TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[\w-]+", secret, re.ASCII):
        raise BadArgument(
            f"{URL_VARIABLE} needs {OPERATOR_TOKEN_VARIABLE}: issue one with "
            "callboard token --operator"
        )
    return nullcontext(Client(url.rstrip("/"), secret))
