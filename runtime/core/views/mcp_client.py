"""The client of one MCP server, which connects again once the server has gone.

What a call raises goes to a model. So a server's error output goes to the logger instead.
"""

import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, TextIO

import anyio
import httpx2
from anyio.abc import TaskGroup, TaskStatus
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from mcp.types import CallToolResult, TextContent, Tool

from callboard.core.base.hiding import OutputTail, Secrets
from callboard.core.base.logger import logger

from .mcp_address import McpAddress
from .mcp_errors import McpServerError, McpStartError, McpToolError

START_SECONDS = 60.0
_MOST_STDERR_CHARACTERS = 1000
_SEE_LOGGER = "The host's `callboard` logger has the details"


_is_our_connection = ContextVar("callboard_mcp_connection", default=False)


def _drop_quoted_output(record: logging.LogRecord) -> bool:
    """The SDK's tracebacks quote a server's stray lines, cut so that no secret can be found."""
    if _is_our_connection.get():
        record.exc_info = None
    return True


logging.getLogger("mcp.client.stdio").addFilter(_drop_quoted_output)


async def hold_connections(*, task_status: TaskStatus[TaskGroup]) -> None:
    """Gives the task group that clients connect in, and keeps it open until cancelled."""
    async with anyio.create_task_group() as tasks:
        task_status.started(tasks)
        await anyio.sleep_forever()


class McpClient:
    """Used on one event loop. Its connections are tasks of `tasks`, and end with it."""

    def __init__(self, address: McpAddress, tasks: TaskGroup) -> None:
        self._address, self._tasks = address, tasks
        self._secrets = address.secrets()
        self._folder = os.getcwd() if address.command else None  # the same at each start
        self._connection: _Connection | None = None

    async def list_tools(self) -> list[Tool]:
        async with self._connected() as connection:
            return connection.tools

    async def call(self, tool: str, args: dict[str, Any], timeout: float | None) -> Any:
        """Cancelling it cancels the call at the server."""
        try:
            try:
                result = await self._call(tool, args, timeout)
            except SessionNotFoundError:  # the server has restarted, and did not run the call
                result = await self._call(tool, args, timeout)
        except McpStartError as error:
            raise error.brief from None
        except McpServerError:
            raise
        except Exception as error:  # it may quote the server, or the URL
            raise McpServerError(self._secrets.hide(f"{type(error).__name__}: {error}")) from None
        return _value_of(result, self._secrets)

    async def _call(self, tool: str, args: dict[str, Any], timeout: float | None) -> CallToolResult:
        name = self._address.short_name
        async with self._connected() as connection:
            try:
                return await connection.client.call_tool(tool, args, timeout)
            except RequestTimeoutError as error:
                raise McpServerError(
                    f"the MCP server {name} gave no answer in {timeout} s, and may still act"
                ) from error
            except ConnectionClosedError as error:
                connection.retired = True
                await connection.log_end(_cause(error))
                raise McpServerError(
                    f"the MCP server {name} went away during the call, which may have taken "
                    f"effect. {_SEE_LOGGER}"
                ) from None
            except Exception:
                # Servers differ in how they say that they have forgotten an HTTP session.
                connection.retired |= bool(self._address.url)
                raise

    async def _start_error(self, connection: "_Connection") -> McpStartError:
        await connection.log_end(connection.failure)
        address, output = self._address, await connection.stderr.ending()
        what = "could not be reached" if address.url else "did not start"
        return McpStartError(
            f"the MCP server {address.name} {what} ({self._secrets.hide(connection.failure)})"
            + (f". Its stderr ends: {output}" if output else ""),
            McpServerError(f"the MCP server {address.short_name} {what}. {_SEE_LOGGER}"),
        )

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator["_Connection"]:
        if self._connection is None or self._connection.retired:
            self._connection = _Connection(self._address, self._folder, self._secrets)
            self._tasks.start_soon(self._connection.run)
        connection = self._connection
        connection.users += 1
        try:
            await connection.started.wait()
            if connection.failure:
                raise await self._start_error(connection)
            yield connection
        finally:
            connection.users -= 1
            connection.end_if_unused()


class _Connection:
    """One run of a server's process, or one HTTP session."""

    client: Client

    def __init__(self, address: McpAddress, folder: str | None, secrets: Secrets) -> None:
        self._address, self._folder, self._secrets = address, folder, secrets
        self._end_is_logged = False
        self._unused = anyio.Event()
        self.started = anyio.Event()  # or failed to
        self.failure = ""
        self.stderr = _StderrTail(secrets)
        self.tools: list[Tool] = []
        self.retired = False  # it takes no new calls, and ends with the last of those it has
        self.users = 0

    def end_if_unused(self) -> None:
        if self.retired and not self.users:
            self._unused.set()

    async def log_end(self, cause: str) -> None:
        """Tell the host why it failed, once however many calls that cut off."""
        output = await self.stderr.ending()
        if not self._end_is_logged:
            self._end_is_logged = True
            cause = self._secrets.hide(cause)
            logger.warning(
                "mcp_server_failed", server=self._address.name, cause=cause, stderr=output
            )

    async def run(self) -> None:
        _is_our_connection.set(True)
        transport = self._http() if self._address.url else self._stdio()
        try:
            with anyio.fail_after(START_SECONDS) as start:
                async with Client(transport) as self.client:
                    await self._list_tools()
                    start.deadline = float("inf")
                    self.started.set()
                    await self._unused.wait()
        except Exception as error:
            self.failure = _cause(error)
        finally:
            self.retired = True
            self.started.set()

    async def _list_tools(self) -> None:
        cursor = None
        while True:
            page = await self.client.list_tools(cursor=cursor)
            self.tools += page.tools
            if not (cursor := page.next_cursor):
                return

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        timeout = httpx2.Timeout(START_SECONDS, read=None)  # each call has its own
        async with (
            httpx2.AsyncClient(headers=self._address.headers, timeout=timeout) as http,
            streamable_http_client(
                self._address.url, http_client=http, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        program, *args = self._address.command
        parameters = StdioServerParameters(
            command=program, args=args, env=dict(self._address.env), cwd=self._folder
        )
        async with AsyncExitStack() as stack:
            with self.stderr.open() as errlog:
                read, write = await stack.enter_async_context(stdio_client(parameters, errlog))
            # The SDK does not tell of a server that ends between calls, so watch its output.
            send, receive = anyio.create_memory_object_stream[Any]()
            stack.enter_context(send)
            stack.enter_context(receive)
            tasks = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(tasks.cancel_scope.cancel)
            tasks.start_soon(self._relay, read, send)
            yield receive, write

    async def _relay(self, read: Any, send: Any) -> None:
        with send, suppress(anyio.BrokenResourceError):
            async for message in read:
                await send.send(message)
        self.retired = True
        if self.started.is_set():
            await self.log_end("its output ended")
        self.end_if_unused()


class _StderrTail:
    """The end of what a process has written to stderr."""

    def __init__(self, secrets: Secrets) -> None:
        self._tail = OutputTail(secrets, _MOST_STDERR_CHARACTERS)
        self._reader: threading.Thread | None = None

    def open(self) -> TextIO:
        read, write = os.pipe()
        self._reader = threading.Thread(
            target=self._read, args=(read,), name="callboard-mcp-stderr", daemon=True
        )
        self._reader.start()
        return open(write, "w", encoding="utf-8")

    def _read(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while chunk := pipe.read(65536):
                self._tail.add(chunk)

    async def ending(self) -> str:
        if self._reader:  # not for long, since a child of the server may hold the pipe open
            await anyio.to_thread.run_sync(self._reader.join, 1)
        return self._tail.text()


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer in {START_SECONDS:g} s"
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    return str(error) or type(error).__name__


def _value_of(result: CallToolResult, secrets: Secrets) -> Any:
    texts = [each.text for each in result.content if isinstance(each, TextContent)]
    if result.is_error:
        reason = "\n".join(texts) or result.structured_content or "no reason was given"
        raise McpToolError(secrets.hide(str(reason)))
    if len(texts) < len(result.content):
        return [x.model_dump(mode="json", by_alias=True, exclude_none=True) for x in result.content]
    return "\n".join(texts) if result.structured_content is None else result.structured_content
