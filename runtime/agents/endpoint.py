"""The loopback MCP endpoint at which run agents call the board's tools. One serves them all."""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextvars import Context
from hashlib import sha256
from importlib.metadata import version
from typing import Any

from attrs import frozen
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from callboard.models.mending import mended_json
from callboard.server.listener import WebServer, listen
from callboard.server.project.defaults import MAX_REQUEST_BYTES
from callboard.tools.mcp_listing import listing, tool_result
from callboard.tools.results import ToolResult
from callboard.tools.schemas import IN_A_TURN

from .driver import MCP_SERVER

_CALLER = "callboard.caller"
_LEFT_OUT = ("peer_inbox", "peer_card")  # its mail is its prompt, and its card is its owner's
# Some models see only this until they look a tool up.
_INSTRUCTIONS = "peer_send messages the other agents on your board, and peer_list shows them."


@frozen
class Caller:
    has_catalog: bool
    call: Callable[[str, dict[str, Any]], Awaitable[ToolResult]]

    def tools(self) -> list[types.Tool]:
        kept = [tool for tool in listing(self.has_catalog) if tool["name"] not in _LEFT_OUT]
        for tool in kept:
            tool["description"] = IN_A_TURN.get(tool["name"], tool["description"])
        return [types.Tool.model_validate(tool) for tool in kept]


class Endpoint:
    """It listens from its first token on, and keeps no process alive."""

    def __init__(self) -> None:
        self._callers: dict[bytes, Caller] = {}  # by the digest of each token
        self._serving: asyncio.Task[None] | None = None
        self._url = ""
        server = Server(
            MCP_SERVER,
            version=version("callboard"),
            instructions=_INSTRUCTIONS,
            on_list_tools=_list_tools,
            on_call_tool=_call_tool,
        )
        self._manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=MAX_REQUEST_BYTES
        )

    def admit(self, caller: Caller) -> tuple[str, str]:
        """The URL, and a token that speaks only for this caller."""
        if self._serving is None:
            listener = listen("127.0.0.1", 0)
            self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            self._serving = asyncio.create_task(self._serve(listener), context=Context())
        token = secrets.token_urlsafe(32)
        self._callers[_digest(token)] = caller
        return self._url, token

    def revoke(self, token: str) -> None:
        self._callers.pop(_digest(token), None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = Headers(scope=scope).get("authorization", "").partition(" ")[2]
        if caller := self._callers.get(_digest(token)):
            await self._manager.handle_request({**scope, _CALLER: caller}, _mending(receive), send)
        else:
            refusal = {"ok": False, "error": "this endpoint is only for agents that callboard runs"}
            await JSONResponse(refusal, 403)(scope, receive, send)

    async def _serve(self, listener: socket.socket) -> None:
        async with self._manager.run():
            await WebServer(self, None, None).serve([listener])


def _mending(receive: Receive) -> Receive:
    """The SDK would refuse a whole call for half an emoji in its arguments."""

    async def whole_body() -> Message:
        body = bytearray()
        while (event := await receive())["type"] == "http.request":
            body += event.get("body", b"")
            if not event.get("more_body") or len(body) > MAX_REQUEST_BYTES:
                # The escapes are ASCII, and Latin-1 leaves every other byte as it is.
                return {**event, "body": mended_json(body.decode("latin-1")).encode("latin-1")}
        return event

    return whole_body


def _digest(token: str) -> bytes:
    return sha256(token.encode()).digest()


def _caller_of(context: ServerRequestContext[Any]) -> Caller:
    assert context.request is not None
    caller: Caller = context.request.scope[_CALLER]
    return caller


async def _list_tools(context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=_caller_of(context).tools())


async def _call_tool(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    caller = _caller_of(context)
    names = [tool.name for tool in caller.tools()]
    if params.name not in names:
        raise MCPError(
            types.INVALID_PARAMS, f"there is no such tool: use one of {', '.join(names)}"
        )
    result = await caller.call(params.name, params.arguments or {})
    return types.CallToolResult.model_validate(tool_result(params.name, result))


endpoint = Endpoint()
