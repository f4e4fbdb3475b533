"""An ACP agent's tool calls, under the names that `allow` uses."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from acp.schema import FileEditToolCallContent, ToolCallUpdate
from attrs import evolve

from ..allow import Request, allows, file_request, out_of_reach, path_from
from ..diffs import unified_diff
from ..driver import Permission, Settings, ToolUse

_FILE_TOOLS = {"read": "Read", "edit": "Edit", "delete": "Edit", "move": "Edit"}
_MCP_TITLES = (
    re.compile(r"mcp__(?P<server>[\w-]+?)__(?P<tool>[\w.-]+)"),
    re.compile(r"(?P<tool>[\w.-]+) \((?P<server>[\w-]+) MCP Server\)"),
)


def tool_use(call: ToolCallUpdate, folder: Path) -> ToolUse:
    arguments = call.raw_input if isinstance(call.raw_input, dict) else {}
    summary = title = call.title or call.name or "a tool"
    if not (name := _mcp_name(call, arguments)):
        if call.kind == "execute":
            # A title may be shortened or be the model's own words, so no rule is matched with it.
            command = _command(arguments.get("command"))
            name, summary = ("Bash", command) if command else ("Execute", title)
        elif call.kind in _FILE_TOOLS and (paths := _paths(call, folder)):
            name, summary = _FILE_TOOLS[call.kind], ", ".join(paths)
        else:
            name = {"fetch": "WebFetch", "search": "Search"}.get(call.kind or "", "Other")
    diff = "".join(
        unified_diff(path_from(folder, each.path), each.old_text, each.new_text)
        for each in call.content or ()
        if isinstance(each, FileEditToolCallContent)
    )
    return ToolUse(name=name, summary=summary, arguments=call.raw_input, diff=diff)


def result_of(call: ToolCallUpdate) -> str:
    parts = (getattr(each, "content", None) for each in call.content or ())
    result = (
        "\n".join(filter(None, (getattr(part, "text", "") for part in parts))) or call.raw_output
    )
    return result if isinstance(result, str) else json.dumps(result) if result else ""


def tool_request(call: ToolCallUpdate, settings: Settings) -> Request:
    use, paths = tool_use(call, settings.cwd), _paths(call, settings.cwd)
    if use.name in _FILE_TOOLS.values():
        return file_request(settings, use, paths)
    named = [(settings.cwd / path).resolve() for path in paths]
    if refusal := out_of_reach(settings, named, changing=False):
        return Request(use, refusal)
    if use.name in ("Bash", "Execute"):
        # It has no sandbox, and may have written what `pytest` runs. So no pattern bounds it.
        is_allowed = use.name in settings.allow
        use = evolve(use, leaves_sandbox=True)
    else:
        is_allowed = allows(settings.allow, use)
    return Request(use, Permission(True) if is_allowed else None)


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
    return list(dict.fromkeys(path_from(folder, path) for path in named))
