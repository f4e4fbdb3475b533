"""One agent's hold on its alias at the project's server, which lasts through restarts."""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
import httpx2
from mcp import MCPError, types

from callboard.actors.errors import CallboardError

from ..tools.results import ToolResult, failure
from ..tools.schemas import MOST_WAIT_SECONDS
from .autostart import StartFailed, ensure_server
from .client import NoServer, ServerRefused, find_server, tls_context
from .home import Home
from .tokens import Kind, TokenRefused, TokenStore

_RETURN_SECONDS = 20  # how long a call waits for a server to come back
_RETRY_SECONDS = 0.2
_RESTART_SECONDS = 2  # left to whoever stopped a server in mid-call, to start the next themselves
_WATCH_SECONDS = 1
_LEAVE_SECONDS = 2
_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": "2025-11-25",
}


class AnswerLost(NoServer):
    """The server may have carried out the request."""


class Attachment:
    """Making one locks out the alias's earlier one."""

    def __init__(self, home: Home, alias: str, report: Callable[[str], None]) -> None:
        self._home = home
        self._report = report
        self._tokens = TokenStore(home)
        self._secret = self._tokens.issue(alias, Kind.ATTACHMENT)

    async def tools(self) -> list[types.Tool]:
        return types.ListToolsResult.model_validate(await self._rpc("tools/list", {})).tools

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Whatever goes wrong is a result, so that the model hears why."""
        keyed = name == "peer_send" and not arguments.get("relay")  # a relay is safe to repeat
        if keyed and arguments.get("key") in (None, ""):
            arguments = arguments | {"key": f"auto-{secrets.token_hex(8)}"}
        try:
            return await self._call_until_answered(name, arguments)
        except (TokenRefused, ServerRefused) as error:
            return failure(error.reason, str(error))
        except (NoServer, StartFailed) as error:
            advice = f". If you send this again, pass key {arguments['key']}" if keyed else ""
            return failure("no_server", f"Tell your user that {error}{advice}")
        except (CallboardError, OSError) as error:
            return failure("failed", str(error))

    async def keep_online(self) -> None:
        """Until locked out. It starts no server, or one could never be stopped."""
        told, due = None, 0.0
        while True:
            pause: float = _WATCH_SECONDS
            try:
                self._tokens.check(self._secret)
                if (server := find_server(self._home)) != told or time.monotonic() >= due:
                    renewal = (await self._post("/api/presence", {}))["lease_seconds"] / 3
                    told, due = server, time.monotonic() + renewal
                pause = min(pause, due - time.monotonic())
            except TokenRefused as error:
                return self._report(str(error))
            except (CallboardError, OSError):
                told = None
            await anyio.sleep(pause)

    async def leave(self) -> None:
        """The server refuses this from one that is locked out, so its successor stays online."""
        with anyio.move_on_after(_LEAVE_SECONDS, shield=True), suppress(CallboardError):
            await self._post("/api/presence", {"online": False})
        if self._home.tokens.exists():
            self._tokens.discard(self._secret)

    async def _call_until_answered(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        began, lost_at, asked = time.monotonic(), None, arguments
        while True:
            self._tokens.check(self._secret)
            try:
                if lost_at is None or time.monotonic() - lost_at >= _RESTART_SECONDS:
                    await self._ensure_server()
                return await self._call_once(name, arguments)
            except NoServer as error:
                if name == "exec_actions" and isinstance(error, AnswerLost):
                    return failure(
                        "outcome_unknown",
                        "The server went away during this call, so any of its steps may have run. "
                        "Check with get_fragments, and by their effects, before you repeat one.",
                    )
                lost_at = lost_at or time.monotonic()
                if time.monotonic() - lost_at > _RETURN_SECONDS:
                    raise
            await anyio.sleep(_RETRY_SECONDS)
            if name == "peer_inbox" and type(asked.get("wait")) in (int, float):
                wait = min(asked["wait"], MOST_WAIT_SECONDS)
                arguments = asked | {"wait": min(wait, max(0, began + wait - time.monotonic()))}

    async def _ensure_server(self) -> None:
        if not self._home.running_server():
            await anyio.to_thread.run_sync(
                ensure_server, self._home, None, self._report, abandon_on_cancel=True
            )

    async def _call_once(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        answer = await self._rpc("tools/call", {"name": name, "arguments": arguments})
        result: ToolResult = answer["structuredContent"]
        if result.get("reason") in ("stopping", "session_closed"):
            raise AnswerLost(result["error"])
        return result

    async def _rpc(self, method: str, params: dict[str, Any]) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = await self._post("/mcp", request)
        if error := answer.get("error"):
            raise MCPError(error["code"], error["message"])
        return answer["result"]

    async def _post(self, path: str, body: dict[str, Any]) -> Any:
        """`Client` cannot hang up on a cancelled poll, which would then mark new mail as read.

        Each request has its own connection, so that a stale one is never taken for a lost answer.
        """
        server = find_server(self._home)
        headers = _HEADERS | {"Authorization": f"Bearer {self._secret}"}
        # A bound tool may take any time. Plain HTTP has no certificate, so none need be loaded.
        timeout, verify = httpx2.Timeout(None, connect=5), tls_context(server) or False
        content = json.dumps(body)  # httpx would raise on a NaN, where the server explains it
        try:
            async with httpx2.AsyncClient(verify=verify, timeout=timeout, trust_env=False) as http:
                response = await http.post(server.url + path, content=content, headers=headers)
        except httpx2.TransportError as error:
            unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            kind = NoServer if unsent else AnswerLost
            raise kind(f"the server at {server.url} did not answer") from error
        status = response.status_code
        if response.headers.get("Content-Type") != "application/json":
            raise AnswerLost(f"the server at {server.url} failed ({status}): see its output")
        answer = response.json()
        if status == 200 or "jsonrpc" in answer:
            return answer
        if answer["error"] == "stopping":
            raise NoServer(answer["detail"])
        raise ServerRefused(status, answer["error"], answer["detail"])
