"""The MCP servers of one `mount`, with a thread of their own so that any runtime can call them."""

import atexit
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from callboard.actors.errors import CallboardError

from .mcp_address import McpAddress

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal
    from mcp.types import Tool

    from .mcp_client import McpClient

_ENDED = "the MCP servers were stopped, because the board closed or mounted other views"


class McpServers:
    """Every method is safe from any thread, and all but `begin_call` may block."""

    _portal: "BlockingPortal"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._closed = False
        self._pid = os.getpid()
        self._clients: dict[McpAddress, McpClient] = {}

    @property
    def started(self) -> bool:
        return bool(self._clients)

    def start(self, addresses: Iterable[McpAddress]) -> "dict[McpAddress, list[Tool]]":
        """Start them side by side, and give the tools of each."""
        _require_sdk()
        from anyio.from_thread import start_blocking_portal

        from .mcp_client import McpClient, hold_connections

        with self._lock:
            if self._closed:
                raise CallboardError(_ENDED)
            portal = self._stack.enter_context(start_blocking_portal(name="callboard-mcp"))
            self._stack.callback(portal.call, portal.stop, True)  # which cancels every task
            _, tasks = portal.start_task(hold_connections)
            atexit.register(self.close)
            self._portal = portal
            self._clients = {address: McpClient(address, tasks) for address in addresses}
            lists = {at: portal.start_task_soon(c.list_tools) for at, c in self._clients.items()}
        return {address: self.result(tools) for address, tools in lists.items()}

    def begin_call(
        self, address: McpAddress, tool: str, args: Any, timeout: float | None
    ) -> Future[Any]:
        """Cancelling what it gives cancels the call at the server."""
        if not self._closed:  # `close` holds the lock until the processes have ended
            with self._lock:
                if not self._closed:
                    call = self._clients[address].call
                    return self._portal.start_task_soon(call, tool, args, timeout)
        raise CallboardError(_ENDED)

    def result(self, call: Future[Any]) -> Any:
        try:
            return call.result()
        except Exception as error:
            if self._closed:
                raise CallboardError(_ENDED) from error
            raise
        finally:
            call.cancel()  # after Ctrl-C, tell the server

    def close(self) -> None:
        """Returns once the processes have ended."""
        if self._pid != os.getpid():  # a forked child must not end its parent's servers
            return
        with self._lock:
            self._closed = True
            self._stack.close()
            atexit.unregister(self.close)


def _require_sdk() -> None:
    try:
        found = version("mcp")
    except PackageNotFoundError:
        found = "none"
    if not found.startswith("2."):
        raise CallboardError(
            f"add_mcp needs version 2 of the mcp package, and this environment has {found}: "
            "in callboard's source folder, run pip install '.[mcp]'"
        )
