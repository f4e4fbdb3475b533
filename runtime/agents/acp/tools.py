"""An ACP agent's tool calls, under the names that `allow` uses."""

import re
import shlex
from pathlib import Path
from typing import Any

from acp.schema import FileEditToolCallContent, ToolCallUpdate

from ..driver import MCP_SERVER, ToolUse

_FILE_TOOLS = {"read": "Read", "edit": "Edit", "delete": "Edit", "move": "Edit"}
_MCP_TITLES = (
    re.compile(r"mcp__(?P<server>[\w-]+?)__(?P<tool>[\w.-]+)"),
    re.compile(r"(?P<tool>[\w.-]+) \((?P<server>[\w-]+) MCP Server\)"),
)


def tool_uses(call: ToolCallUpdate, folder: Path) -> list[ToolUse]:
    """One use for each file that it touches, or else just one."""
    arguments = call.raw_input if isinstance(call.raw_input, dict) else {}
    title = call.title or call.name or "a tool"
    if name := _mcp_name(call, arguments):
        summaries = [title]
    elif call.kind == "execute":
        # A title may be shortened or be the model's own words, so no rule is matched with it.
        command = _command(arguments.get("command"))
        name, summaries = ("Bash", [command]) if command else ("Execute", [title])
    elif call.kind in _FILE_TOOLS and (paths := _paths(call, folder)):
        name, summaries = _FILE_TOOLS[call.kind], paths
    elif call.kind == "fetch":
        name, summaries = "WebFetch", [title]
    else:
        name, summaries = "Search" if call.kind == "search" else "Other", [title]
    return [ToolUse(name=name, summary=each, arguments=call.raw_input) for each in summaries]


def is_board_tool(use: ToolUse) -> bool:
    return use.name.startswith(f"mcp__{MCP_SERVER}__")


def _mcp_name(call: ToolCallUpdate, arguments: dict[str, Any]) -> str | None:
    """ACP has no field for a tool's MCP server, so each agent has its own way to say it."""
    if (call.field_meta or {}).get("is_mcp_tool_call"):
        return f"mcp__{arguments.get('server')}__{arguments.get('tool')}"
    if call.kind in (None, "other"):
        for pattern in _MCP_TITLES:
            if parts := pattern.fullmatch(call.name or "") or pattern.fullmatch(call.title or ""):
                return f"mcp__{parts['server']}__{parts['tool']}"
    return None


def _command(command: object) -> str | None:
    match command:
        case str():
            return command
        case [str(shell), "-c" | "-lc", str(script)] if re.fullmatch(
            r"((/usr)?/bin/)?(ba|z)?sh", shell
        ):
            return script
        case list():
            return shlex.join(map(str, command))
    return None


def _paths(call: ToolCallUpdate, folder: Path) -> list[str]:
    named = [location.path for location in call.locations or ()]
    named += [each.path for each in call.content or () if isinstance(each, FileEditToolCallContent)]
    folder = folder.resolve()
    paths = dict.fromkeys((folder / path).resolve() for path in named)
    return [
        str(path.relative_to(folder) if path.is_relative_to(folder) else path) for path in paths
    ]
