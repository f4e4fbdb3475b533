"""The tools that one `add_mcp` takes from a server."""

import re
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from attrs import frozen

from callboard.actors.errors import BadArgument
from callboard.actors.names import listed, nearest
from callboard.actors.oracle.schemas import schema_fault

from .functions import BoundTool, without_titles
from .mcp_address import McpAddress
from .mcp_servers import McpServers

if TYPE_CHECKING:
    from mcp.types import Tool


@frozen
class McpTool:
    """The binding of a server's tool. Unlike a function, it can be stopped while it runs."""

    servers: McpServers
    address: McpAddress
    name: str
    timeout: float | None

    def __call__(self, session: Any, step: Any, args: Any) -> Future[Any]:
        """It only begins the call. `servers.result` gives its value."""
        return self.servers.begin_call(self.address, self.name, args, self.timeout)


@frozen(kw_only=True)
class McpSelection:
    address: McpAddress
    view: str | None
    only: tuple[str, ...] | None
    next: tuple[str, ...]
    prefix: str
    timeout: float | None
    approve: bool

    def tools(self, offered: "list[Tool]", servers: McpServers) -> list[BoundTool]:
        names = [tool.name for tool in offered]
        for name in self.only or ():
            if name not in names:
                near = nearest(name, names)
                advice = f"did you mean {near[0]}?" if near else f"it has {listed(names) or 'none'}"
                raise BadArgument(f"only names {name!r}, which it lacks: {advice}")
        chosen = [tool for tool in offered if self.only is None or tool.name in self.only]
        return [self._bound(tool, servers) for tool in chosen]

    def _bound(self, tool: "Tool", servers: McpServers) -> BoundTool:
        if fault := schema_fault(tool.input_schema):
            raise BadArgument(
                f"the schema of {tool.name} is not valid ({fault[1]}): leave it out with only="
            )

        return BoundTool(
            # MCP allows dots in a name, and model providers do not.
            name=self.prefix + re.sub(r"[^A-Za-z0-9_-]", "_", tool.name),
            description=tool.description or "",
            input_schema=without_titles(tool.input_schema),
            binding=McpTool(servers, self.address, tool.name, self.timeout),
        )
