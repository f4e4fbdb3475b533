"""How an MCP server fails. These errors reach models and the log, but for `McpStartError`."""

from callboard.actors.errors import CallboardError


class McpServerError(CallboardError):
    """A server did not start, or did not answer."""


class McpToolError(CallboardError):
    """A result with `isError`."""


class McpStartError(McpServerError):
    """For whoever mounts a server, with its command line and error output.

    Anyone else is given `brief`.
    """

    def __init__(self, whole: str, brief: McpServerError) -> None:
        super().__init__(whole)
        self.brief = brief
