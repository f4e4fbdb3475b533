"""Real servers on loopback: `callboard serve` in a process, or the app in a thread."""

import asyncio
import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import hosting
from attrs import frozen

from callboard import AsyncRuntime
from callboard.mcp import create_app
from callboard.server import listener
from callboard.server.project.client import tls_context
from callboard.server.project.home import FOLDER, Home
from callboard.server.project.tokens import Kind, TokenStore

PATIENCE = 40  # seconds; only a failing test waits this long
MODERN, LEGACY = "2026-07-28", "2025-11-25"


def eventually(condition, what="the condition"):
    """Servers are slow to start, and limit how often they may be asked."""
    return hosting.eventually(condition, what, patience=PATIENCE, pause=0.02)


def environment(**extra):
    return {name: value for name, value in os.environ.items() if name != "CALLBOARD_HOME"} | extra


def callboard(folder, *arguments, input=None, **variables):
    """Run one command in a project's folder."""
    return subprocess.run(
        [sys.executable, "-m", "callboard", *map(str, arguments)],
        cwd=folder,
        env=environment(**variables),
        input=input,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
    )


@frozen
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class _Server:
    """What a test can do with either kind. Each has `home` and `url`."""

    tls = None

    @property
    def tokens(self):
        return TokenStore(self.home)

    def token(self, alias, *groups):
        kind = Kind.OPERATOR if alias == "operator" else Kind.AGENT
        return self.tokens.issue(alias, kind, groups=groups)

    def connect(self):
        address = urlsplit(self.url).netloc
        if self.tls:
            return http.client.HTTPSConnection(address, timeout=PATIENCE, context=self.tls)
        return http.client.HTTPConnection(address, timeout=PATIENCE)

    def begin(self, method, path, token=None, body=None, headers=None):
        """Send a request, and return its connection. A mapping is sent as JSON."""
        usual = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        if token:
            usual["Authorization"] = f"Bearer {token}"
        connection = self.connect()
        content = json.dumps(body) if isinstance(body, dict) else body
        # A refusal may close the connection before the whole body has gone.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request(
                method, urlsplit(self.url).path + path, content, usual | (headers or {})
            )
        return connection

    def request(self, *args, **kwargs):
        return finish(self.begin(*args, **kwargs))

    def begin_rpc(self, token, method, params=None, *, era=MODERN, headers=None):
        params, routing = dict(params or {}), {"MCP-Protocol-Version": era}
        if era == MODERN:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": era,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
            routing["Mcp-Method"] = method
            if "name" in params:
                routing["Mcp-Name"] = params["name"]
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.begin("POST", "/mcp", token, body, routing | (headers or {}))

    def rpc(self, *args, **kwargs):
        return finish(self.begin_rpc(*args, **kwargs))

    def call(self, token, tool, /, era=MODERN, **arguments):
        """A tool's structured result."""
        reply = self.rpc(token, "tools/call", {"name": tool, "arguments": arguments}, era=era)
        assert reply.status == 200, reply.text
        return reply.json["result"]["structuredContent"]

    def metric(self, name):
        lines = self.request("GET", "/metrics").text.splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{name} ")), 0)

    def await_polls(self, count):
        eventually(lambda: self.metric("callboard_long_polls") == count, f"{count} long polls")


def finish(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())


class Served(_Server):
    """`callboard serve *arguments` in `folder`. A second `start` keeps the port."""

    def __init__(self, folder, *arguments):
        self.folder = Path(folder)
        self.home = Home(self.folder / FOLDER).create()
        self.arguments = [str(argument) for argument in arguments]
        self.process = None
        self._output = self.folder / "serve.out"

    def start(self):
        port = [] if self.home.last_server() else ["--port", "0"]
        with self._output.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "callboard", "serve", *port, *self.arguments],
                cwd=self.folder,
                env=environment(),
                stdout=output,
                stderr=output,
            )
        eventually(lambda: self.home.running_server() or self.process.poll() is not None, "serve")
        assert self.process.poll() is None, self.output
        info = self.home.running_server()
        self.url, self.tls = info.url, tls_context(info)
        return self

    @property
    def output(self):
        return self._output.read_text("utf-8")

    def stop(self, how=signal.SIGTERM):
        """Returns its exit status."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def command(self, *arguments, **options):
        return callboard(self.folder, *arguments, **options)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Embedded(_Server):
    """The app on a board of the test's own. `run` awaits a coroutine on the board's loop."""

    def __init__(
        self, folder, config=None, *, clock=None, log=None, wrap=None, prefix="", **options
    ):
        self.home = Home(Path(folder) / FOLDER).create()
        self.board = AsyncRuntime(config, clock=clock, log=log)
        self._listener = listener.listen("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}{prefix}"
        self.app = create_app(self.board, home=self.home.path, url=self.url, **options)
        self._web = listener.WebServer(wrap(self.app) if wrap else self.app, None, None)
        self._loop = None
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    async def _serve(self):
        self._loop = asyncio.get_running_loop()
        async with self.board:
            await self._web.serve([self._listener])
            await self.app.__aexit__()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    def peers(self):
        return {peer.alias: peer for peer in self.run(self.board.peers())}

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self._web.started, "the web server")
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self.app.drain)
        self._web.should_exit = True
        self._thread.join(PATIENCE)
