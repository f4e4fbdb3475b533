"""Codex's tool calls, under the names that `allow` uses."""

import glob
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from attrs import evolve

from ..allow import allows, simple_commands
from ..driver import ToolUse

# The model may choose the shell, so any other stays part of the command.
_SHELL = re.compile(r"(/usr|/usr/local|/opt/homebrew)?/bin/(ba|z|da)?sh")
_READING = re.compile(
    r"(cat|grep|head|ls|nl|pwd|rg|tail|wc|git (diff|log|show|status))( .*)?"
    r"|sed -n \d+(,\d+)?p( [^ -]\S*)*"
)
_READING_OPTION = re.compile(
    r"-[A-Za-z0-9]*|--(|cached|files|glob|hidden|name-only|oneline|porcelain|short|staged|stat)"
)


def tool_use(item: dict[str, Any], folder: Path) -> ToolUse | None:
    """`None` for an item of a thread that is not a tool call."""
    match item["type"]:
        case "commandExecution":
            return command_use(item, folder)
        case "fileChange":
            paths = [_relative(path, folder) for path in _changed_paths(item["changes"])]
            arguments = {"paths": paths, "changes": item["changes"]}
            return ToolUse(name="Edit", summary=", ".join(paths), arguments=arguments)
        case "mcpToolCall":
            name = f"mcp__{item['server']}__{item['tool']}"
            return ToolUse(name=name, summary="", arguments=item["arguments"])
        case "collabAgentToolCall":
            return ToolUse(name="Agent", summary=item.get("prompt") or item["tool"])
        case "webSearch":
            return ToolUse(name="WebSearch", summary=item.get("query") or "")
        case "imageView":
            return ToolUse(name="Read", summary=_relative(item["path"], folder))
    return None


def command_use(call: dict[str, Any], folder: Path) -> ToolUse:
    command = _without_shell(call.get("command") or "")
    cwd = _relative(call.get("cwd") or ".", folder)
    arguments = {"command": command, "cwd": cwd}
    if Path(cwd).is_absolute():
        command = f"cd {shlex.quote(cwd)} && {command}"
    # No pattern matches brackets, so a rule for a command does not approve these too.
    if network := call.get("networkApprovalContext"):
        command = f"(connect to {network['host']}) {command}"
    elif call.get("kind", "command") != "command":
        command = f"(input for a running command) {command}"
    return ToolUse(name="Bash", summary=command, arguments=arguments)


def is_approved(use: ToolUse, rules: Iterable[str], folder: Path) -> bool:
    if use.name == "Edit":
        paths = use.arguments["paths"] or ["/"]
        return all(allows(rules, evolve(use, summary=path)) for path in paths)
    if use.name == "Bash" and (commands := simple_commands(use.summary)):
        # Codex has no tool but the shell to read files with.
        cwd = folder / use.arguments["cwd"]
        return all(
            _only_reads(words, cwd, folder) or allows(rules, evolve(use, summary=shlex.join(words)))
            for words in commands
        )
    return allows(rules, use)


def _only_reads(words: list[str], cwd: Path, folder: Path) -> bool:
    """Whether it is a well-known command that reads, and names nothing outside `folder`."""
    if " " in words[0] or not _READING.fullmatch(" ".join(words)):
        return False
    if words[0] in ("git", "sed") and any(" " in word for word in words[1:3]):
        return False
    if any(word.startswith("~") or _is_outside(word, cwd, folder) for word in words[1:]):
        return False
    expanded = [name for word in words[1:] for name in glob.glob(word, root_dir=cwd)]
    options = [word for word in words[1:] + expanded if word.startswith("-")]
    if words[0] == "sed" and options != ["-n"]:
        return False
    return all(map(_READING_OPTION.fullmatch, options)) and not any(
        _is_outside(name, cwd, folder) for name in expanded
    )


def _is_outside(path: str, cwd: Path, folder: Path) -> bool:
    return Path(_relative(str(cwd / path), folder)).is_absolute()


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


def _relative(path: str, folder: Path) -> str:
    """Absolute if it leads outside `folder`."""
    folder = folder.resolve()
    real = Path(os.path.realpath(folder / path))
    return str(real.relative_to(folder) if real.is_relative_to(folder) else real)
