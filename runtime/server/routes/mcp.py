"""`/mcp`: the tools, over streamable HTTP, for protocol versions with and without a handshake."""

from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from callboard.actors.errors import CallboardError
from callboard.api.served import ServedBoard
from callboard.tools.mcp_listing import instructions, listing, tool_result
from callboard.tools.results import failure

from ..http.cancellation import Cancellations
from ..http.errors import cancelled, refusal_of
from ..http.long_polls import CALL, AuthedRequest, Polls, authed_request
from ..leases import Leases
from ..shared_tokens import SharedTokens
from .metrics import Metrics


async def _add_instructions(
    ctx: ServerRequestContext[Any, Any], call_next: CallNext
) -> HandlerResult:
    """They name the caller, and the SDK's own are the same for everyone."""
    result = await call_next(ctx)
    if ctx.method not in ("initialize", "server/discover"):
        return result
    assert isinstance(result, dict)
    assert ctx.request is not None
    return result | {"instructions": instructions(authed_request(ctx.request).token.alias)}


class Endpoint:
    def __init__(
        self,
        board: ServedBoard,
        leases: Leases,
        polls: Polls,
        metrics: Metrics,
        shared: SharedTokens | None,
        most_bytes: int,
    ) -> None:
        has_catalog = board.has_catalog()
        self._board = board
        self._leases = leases
        self._polls = polls
        self._cancellations = Cancellations(polls, shared)
        self._shared = shared
        self._metrics = metrics
        self._tools = [types.Tool.model_validate(tool) for tool in listing(has_catalog)]
        self._names = [tool.name for tool in self._tools]
        server = Server(
            "callboard",
            version=version("callboard"),
            on_list_tools=self._list,
            on_call_tool=self._call,
            # No argument is mirrored in a header, so the SDK need not search a schema on each call.
            get_tool_input_schema=lambda name: None,
        )
        server.middleware.append(_add_instructions)
        # With no protocol sessions, a restart costs a client nothing.
        self.manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=most_bytes
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call: AuthedRequest = scope[CALL]
        async with self._cancellations.watching(call):
            lease = call.lease = await self._leases.acquire(call.token)
            try:
                await self.manager.handle_request(scope, receive, send)
            finally:
                self._leases.release(lease)

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in self._names:
            names = ", ".join(self._names)
            raise MCPError(types.INVALID_PARAMS, f"there is no such tool: use one of {names}")
        assert context.request is not None
        try:
            result = await self._run(
                authed_request(context.request), params.name, params.arguments or {}
            )
        except CallboardError as error:
            result = failure(refusal_of(error).reason, str(error))
        self._metrics.count_tool_call(params.name, result["ok"])
        return types.CallToolResult.model_validate(tool_result(params.name, result))

    async def _run(
        self, call: AuthedRequest, name: str, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        assert call.lease is not None
        if name == "peer_inbox" and call.cancelled:
            raise cancelled()
        if self._shared:
            await self._shared.lock_out_others(call.token)
        running = self._board.call_tool(call.lease.session, name, arguments)
        if name == "peer_inbox" and arguments.get("wait"):
            return await self._polls.run(call, running)
        return await running
