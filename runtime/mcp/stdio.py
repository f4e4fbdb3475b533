"""`callboard mcp`: an MCP server on standard input and output, in front of the project's server."""

import signal
from collections.abc import Callable
from importlib.metadata import version

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from .attachment import Attachment
from .autostart import config_name, ensure_server
from .client import as_operator
from .endpoint import tool_result
from .home import Home


def run(
    home: Home, alias: str, groups: list[str], config: str | None, report: Callable[[str], None]
) -> None:
    """Returns when the client closes standard input."""
    server = ensure_server(home, config, report)
    if config and config_name(config) != (server.config and config_name(server.config)):
        report(
            f"warning: --config {config} is not in force, since the server was already running "
            f"with {server.config or 'the config in its log'}: to change that, kill {server.pid} "
            f"and run callboard serve {config}"
        )
    # Before attaching, so that a launch with a mistake in it locks nobody out.
    with as_operator(home) as operator:
        operator.post("/api/peers", {"alias": alias, "groups": groups})
    anyio.run(_serve, Attachment(home, alias, report), alias)


async def _serve(attachment: Attachment, alias: str) -> None:
    try:
        server = _front(attachment, alias, await attachment.tools())
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(attachment.keep_online)
            tasks.start_soon(_leave_on_signal, attachment)
            async with stdio_server() as (requests, answers):
                await server.run(requests, answers, server.create_initialization_options())
            tasks.cancel_scope.cancel()
    except* BrokenPipeError:
        pass  # the client has died
    finally:
        await attachment.leave()


def _front(attachment: Attachment, alias: str, tools: list[types.Tool]) -> Server:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        return tool_result(params.name, await attachment.call(params.name, params.arguments or {}))

    return Server(
        "callboard",
        version=version("callboard"),
        instructions=f"You are {alias} on a board shared with other agents.",
        on_list_tools=list_tools,
        on_call_tool=call,
    )


async def _leave_on_signal(attachment: Attachment) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        number = await anext(signals)
        await attachment.leave()
    # The read of standard input cannot be cancelled, so the signal has to end the process.
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
