"""An MCP server on stdio, or with a descriptor as its argument on that listening socket."""

import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("sample")


@server.tool(name="process.id", structured_output=False)
def process_id() -> str:
    return str(os.getpid())


@server.tool()
def secret(context: Context) -> dict[str, str | None]:
    request = context.request_context.request
    return {"secret": request.headers.get("x-secret") if request else os.environ.get("SECRET")}


@server.tool()
def die() -> None:
    print("out of memory, with", os.environ.get("SECRET"), file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
def refuse(context: Context) -> None:
    raise ToolError(f"{secret(context)['secret'].split()[-1]} has expired")


@server.tool()
async def hang(mark: str) -> None:
    Path(mark).touch()
    try:
        await anyio.sleep_forever()
    finally:
        Path(f"{mark}.cancelled").touch()


if __name__ == "__main__":
    if sys.argv[1:]:
        uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="error")
    else:
        server.run()
