"""A call of one of Claude Code's tools, as a person reads it."""

import difflib
import json
import os
from pathlib import Path

from ..driver import ToolUse
from .connection import Frame

_SUMMARY_KEYS = ("command", "file_path", "notebook_path", "url", "pattern", "query", "description")
_MOST_COMPARED_BYTES = 1_000_000


def tool_use(name: str, arguments: Frame) -> ToolUse:
    summary = next((arguments[key] for key in _SUMMARY_KEYS if arguments.get(key)), None)
    if not isinstance(summary, str):
        summary = json.dumps(arguments, ensure_ascii=False)
    return ToolUse(name=name, summary=summary, arguments=arguments)


def result_of(block: Frame) -> str:
    content = block.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text") or f"[{part.get('type')}]" for part in content)


def diff_of(file: Path, arguments: Frame) -> str:
    """Of a call of Edit, Write or NotebookEdit."""
    is_small = os.path.isfile(file) and file.stat().st_size <= _MOST_COMPARED_BYTES
    before = file.read_text("utf-8", "replace") if is_small else ""
    if "content" in arguments:
        after = arguments["content"]
    elif (old := arguments.get("old_string")) and old in before:
        after = before.replace(
            old, arguments["new_string"], -1 if arguments.get("replace_all") else 1
        )
    else:
        before, after = old or "", arguments.get("new_string") or arguments.get("new_source") or ""
    names = str(file) if file.exists() else os.devnull, str(file)
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), *names, lineterm="")
    return "\n".join(lines)
