"""Passes a tool call to the project's server, through a restart if need be."""

import asyncio
import secrets
import time
from collections.abc import Callable
from typing import Any

from callboard.actors.errors import CallboardError
from callboard.server.project.autostart import StartFailed, ensure_server
from callboard.server.project.client import (
    AnswerLost,
    Client,
    NoServer,
    ServerFailed,
    ServerRefused,
)
from callboard.server.project.home import Home
from callboard.server.project.stopping import last_stop
from callboard.server.project.tokens import TokenRefused
from callboard.tools.results import ToolResult, failure
from callboard.tools.schemas import MOST_WAIT_SECONDS

from .connection import AgentConnection
from .stdio_protocol import RpcError

_RETURN_SECONDS = 20  # how long a call waits for a server to come back
_RETRY_SECONDS = 0.2
_RESTART_SECONDS = 2  # time for whoever stopped the server to start the next one


async def call_tool(
    connection: AgentConnection,
    name: str,
    arguments: dict[str, Any],
    warn: Callable[[list[str]], None],
) -> ToolResult:
    """Whatever goes wrong is a result, so that the model hears why."""
    keyed = name == "peer_send" and not arguments.get("relay")  # a relay is safe to repeat
    if keyed and arguments.get("key") in (None, ""):
        arguments = arguments | {"key": f"auto-{secrets.token_hex(8)}"}
    try:
        if not connection.has_taken_over:
            warn(await asyncio.to_thread(connection.take_over))
        return await _call_until_answered(connection, name, arguments)
    except (TokenRefused, ServerRefused) as error:
        return failure(error.reason, str(error))
    except (NoServer, StartFailed) as error:
        advice = f". If you send this again, pass key {arguments['key']}" if keyed else ""
        return failure("no_server", f"Tell your user that {error}{advice}")
    except (CallboardError, OSError) as error:
        return failure("failed", str(error))


async def _call_until_answered(
    connection: AgentConnection, name: str, arguments: dict[str, Any]
) -> ToolResult:
    home = connection.home
    began, lost_at, asked, stop = time.monotonic(), None, arguments, last_stop(home)
    while True:
        secret = connection.secret()
        try:
            may_start = lost_at is None or time.monotonic() - lost_at >= _RESTART_SECONDS
            if may_start and not home.running_server():
                await asyncio.to_thread(ensure_server, home, None, connection.report)
            return await _call_once(home, secret, name, arguments)
        except NoServer as error:
            if name == "exec_actions" and isinstance(error, AnswerLost):
                return failure(
                    "outcome_unknown",
                    "The server went away during this call, so any of its steps may have run. "
                    "Check with get_fragments, and by their effects, before you repeat one.",
                )
            if last_stop(home) != stop:
                raise NoServer(
                    "the board was stopped with `callboard down`. End your turn, since another "
                    "call would start it again"
                ) from error
            lost_at = lost_at or time.monotonic()
            if time.monotonic() - lost_at > _RETURN_SECONDS:
                raise
        await asyncio.sleep(_RETRY_SECONDS)
        if name == "peer_inbox" and type(asked.get("wait")) in (int, float):
            arguments = asked | {"wait": _rest_of_wait(asked["wait"], time.monotonic() - began)}


def _rest_of_wait(asked: float, spent: float) -> float:
    wait = min(asked, MOST_WAIT_SECONDS)
    return min(wait, max(0, wait - spent))


async def _call_once(home: Home, secret: str, name: str, arguments: dict[str, Any]) -> ToolResult:
    params = {"name": name, "arguments": arguments}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    try:
        # No timeout, because a bound tool may take any time.
        with Client(home, secret).in_background("POST", "/mcp", request, timeout=None) as pending:
            answer = await asyncio.wrap_future(pending)
    except ServerFailed as error:
        raise AnswerLost(str(error)) from error
    if refusal := answer.get("error"):
        raise RpcError(refusal["code"], refusal["message"])
    result: ToolResult = answer["result"]["structuredContent"]
    if result.get("reason") in ("stopping", "session_closed"):
        raise AnswerLost(result["error"])
    return result
