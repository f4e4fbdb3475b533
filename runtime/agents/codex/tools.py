"""Codex's tool calls, under the names that `allow` uses."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from ..allow import path_from
from ..diffs import unified_diff
from ..driver import ToolUse

# The model may choose the shell, so any other stays part of the command.
_SHELL = re.compile(r"(/usr|/usr/local|/opt/homebrew)?/bin/(ba|z|da)?sh")


def tool_use(item: dict[str, Any], folder: Path) -> ToolUse | None:
    """`None` for an item of a thread that is not a tool call."""
    match item["type"]:
        case "commandExecution":
            return command_use(item, folder)
        case "fileChange":
            paths = [path_from(folder, path) for path in _changed_paths(item["changes"])]
            diff = "".join(_diff(change, folder) for change in item["changes"])
            arguments = {"paths": paths}
            return ToolUse(name="Edit", summary=", ".join(paths), arguments=arguments, diff=diff)
        case "mcpToolCall":
            name = f"mcp__{item['server']}__{item['tool']}"
            return ToolUse(name=name, summary="", arguments=item["arguments"])
        case "collabAgentToolCall":
            return ToolUse(name="Agent", summary=item.get("prompt") or item["tool"])
        case "webSearch":
            return ToolUse(name="WebSearch", summary=item.get("query") or "")
        case "imageView":
            return ToolUse(name="Read", summary=path_from(folder, item["path"]))
    return None


def has_failed(item: dict[str, Any]) -> bool:
    return bool(
        item.get("status") in ("failed", "declined") or item.get("exitCode") or item.get("error")
    )


def result_of(item: dict[str, Any]) -> str:
    result = item.get("error") or item.get("aggregatedOutput") or item.get("result") or ""
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


def command_use(call: dict[str, Any], folder: Path) -> ToolUse:
    command = _without_shell(call.get("command") or "")
    cwd = path_from(folder, call.get("cwd") or ".")
    arguments = {"command": command, "cwd": cwd}
    if Path(cwd).is_absolute():
        command = f"cd {shlex.quote(cwd)} && {command}"
    # No pattern matches brackets, so a rule for a command does not approve these too.
    if network := call.get("networkApprovalContext"):
        command = f"(connect to {network['host']}) {command}"
    elif call.get("kind", "command") != "command":
        command = f"(input for a running command) {command}"
    return ToolUse(name="Bash", summary=command, arguments=arguments)


def _without_shell(command: str) -> str:
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    if len(words) == 3 and _SHELL.fullmatch(words[0]) and words[1] in ("-c", "-lc"):
        return words[2]
    return command


def _changed_paths(changes: list[dict[str, Any]]) -> list[str]:
    pairs = [(change["path"], change["kind"].get("move_path")) for change in changes]
    return [path for pair in pairs for path in pair if path]


def _diff(change: dict[str, Any], folder: Path) -> str:
    """Codex gives the hunks of an update, and the whole text of a file that comes or goes."""
    path, kind, text = path_from(folder, change["path"]), change["kind"], change["diff"]
    if kind["type"] == "update":
        moved = path_from(folder, kind.get("move_path") or path)
        return f"--- {path}\n+++ {moved}\n{text.rstrip(chr(10))}\n"
    if kind["type"] == "add":
        return unified_diff(path, None, text)
    return unified_diff(path, text, None)
