"""`callboard mcp`: an MCP server on standard input and output, in front of the project's server.

A client begins its first turn without the tools of a server that is slow to list them. So the
handshake waits for nothing, and neither the MCP SDK nor the runtime is imported.
"""

import asyncio
import json
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from callboard.actors.errors import CallboardError
from callboard.server.project.client import NoServer
from callboard.server.project.home import Home
from callboard.tools.mcp_listing import tool_result

from . import stdio_protocol as protocol
from .connection import AgentConnection
from .conversations import Conversations
from .forwarding import call_tool
from .stdio_protocol import Json, Request, RequestId, RpcError
from .tool_list import Tools, expected_tools

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def run(
    home: Home, alias: str, groups: list[str], config: str | None, report: Callable[[str], None]
) -> bool:
    """Returns when the client closes standard input: whether the agent got on the board."""
    connection = AgentConnection(home, alias, groups=groups, config=config, report=report)
    warnings = _separate_board(home)
    for warning in warnings:
        report(f"warning: {warning}")
    try:
        if home.running_server():
            with suppress(NoServer):  # it is on its way down
                connection.join()
        expected = connection.tools or expected_tools(home, config)
        asyncio.run(_Server(connection, expected, warnings).serve())
    finally:
        connection.leave()
    return connection.tools is not None


def _separate_board(home: Home) -> list[str]:
    main = Home.of_main_checkout(Path.cwd())
    if main is None or main == home or not home.is_nearest:
        return []
    return [
        f"this git worktree uses the board in {home.path}, and its main checkout the one in "
        f"{main.path}, so their agents cannot reach each other. To share one, set "
        f"CALLBOARD_HOME={main.path}. To keep them apart, set CALLBOARD_HOME={home.path}"
    ]


class _Server:
    def __init__(
        self, connection: AgentConnection, expected: Tools | None, warnings: list[str]
    ) -> None:
        self._connection = connection
        self._expected = expected
        self._warnings = warnings  # for the next tool result: clients hide standard error
        self._conversations = Conversations(connection.alias)
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()  # an empty one is the end
        self._open: dict[asyncio.Task[None], Request] = {}

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        for number in _SIGNALS:
            loop.add_signal_handler(number, self._end_by_signal, number)
        threading.Thread(target=self._read, args=(loop,), daemon=True).start()
        joining = self._begin_joining()
        while line := await self._lines.get():
            if line.strip():
                self._receive(line)
        for task, request in self._open.items():
            if request.method == "tools/call":
                task.cancel()
        await asyncio.wait([joining, *self._open])

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not through sys.stdin, whose lock this thread would hold as Python exits.
        with suppress(RuntimeError):  # the loop has ended
            with suppress(OSError), open(sys.stdin.fileno(), "rb", closefd=False) as lines:
                for line in lines:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._lines.put_nowait, b"")

    def _write(self, message: Json) -> None:
        try:
            with open(sys.stdout.fileno(), "wb", closefd=False) as output:
                output.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        except ConnectionError:  # the client has died
            self._lines.put_nowait(b"")

    def _begin_joining(self) -> asyncio.Future[None]:
        """A failure is reported, and each tool call tries again and tells the model."""
        connection, launching = self._connection, ExitStack()
        if connection.tools is None:
            launching.enter_context(connection.home.launching())

        def join() -> None:
            with launching:
                try:
                    connection.join()
                except (CallboardError, OSError) as error:
                    connection.report(str(error))

        return asyncio.get_running_loop().run_in_executor(None, join)

    def _receive(self, line: bytes) -> None:
        try:
            request = protocol.parse(line)
        except RpcError as error:
            self._write(error.answer(None))
            return
        if request.id is not None:
            task = asyncio.create_task(self._answer(request))
            self._open[task] = request
            task.add_done_callback(self._open.pop)
        elif request.method == "notifications/cancelled":
            self._cancel(request.params.get("requestId"))

    def _cancel(self, id: RequestId | None) -> None:
        """This hangs up on the server, which ends a poll before it can read any mail."""
        for task, request in self._open.items():
            if request.id == id:
                task.cancel()

    async def _answer(self, request: Request) -> None:
        try:
            answer = request.answer(await self._result(request))
        except RpcError as error:
            answer = error.answer(request.id)
        except Exception as error:  # whatever it is, the client must not be left waiting
            answer = RpcError(protocol.INTERNAL_ERROR, str(error) or repr(error)).answer(request.id)
        self._write(answer)

    async def _result(self, request: Request) -> Json:
        request.check_version()
        if request.method == "tools/list":
            known = self._connection.tools or self._expected
            return {"tools": known or await asyncio.to_thread(self._connection.join)}
        if request.method == "tools/call":
            return await self._call(request)
        return protocol.fixed_result(request, self._connection.alias)

    async def _call(self, request: Request) -> Json:
        name, arguments = request.tool_call()
        result = self._conversations.refusal(request.meta) or await call_tool(
            self._connection, name, arguments, self._warnings.extend
        )
        if self._warnings:
            result = result | {"warning": f"Tell your user: {' Also, '.join(self._warnings)}"}
            self._warnings.clear()
        return tool_result(name, result)

    def _end_by_signal(self, number: int) -> None:
        """A thread may be waiting for a server to start, so the signal has to end the process."""
        try:
            self._connection.leave()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
