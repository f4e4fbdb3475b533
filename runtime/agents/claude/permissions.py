"""Only `allow` approves a tool, and not the allow rules in the user's own settings.

Claude Code cannot leave those out, so each is overridden by an ask rule. An ask rule also beats
`allow`, so where the two overlap, `is_allowed` gives the answer.
"""

from collections.abc import Iterable

from ..allow import allows
from ..driver import MCP_SERVER, Settings, ToolUse
from .connection import Frame

BOARD_TOOLS = f"mcp__{MCP_SERVER}"
_READING_TOOLS = ("Read", "Glob", "Grep")  # An ask rule would cover the project's own files too.
_OTHER_EDITING_TOOLS = ("Write", "NotebookEdit")


def approved_rules(settings: Settings) -> list[str]:
    # Claude Code's `Edit(PATH)` covers all its tools that edit, but its bare `Edit` only one.
    any_edit = not {"Edit", "Edit(*)"}.isdisjoint(settings.allow)
    return [BOARD_TOOLS, *settings.allow, *(_OTHER_EDITING_TOOLS if any_edit else ())]


def chooses_permission_mode(settings: Settings) -> bool:
    flags = ("--permission-mode", "--dangerously-skip-permissions")
    return any(word.startswith(flags) for word in settings.command)


def rules_to_override(settings: Settings, in_force: Iterable[Frame]) -> list[str]:
    if chooses_permission_mode(settings):
        return []
    approved = approved_rules(settings)
    return [
        rule
        for each in in_force
        if each["behavior"] == "allow" and each["source"] != "cliArg"
        if (rule := each["rule"]) not in approved
        if (tool := rule.partition("(")[0]) not in _READING_TOOLS
        if not any(_names_tool(own, tool) for own in approved)
    ]


def is_allowed(settings: Settings, use: ToolUse, overridden: Iterable[str]) -> bool:
    """Whether `allow` surely covers a use that an override may have turned into a question."""
    if not any(_names_tool(rule.partition("(")[0], use.name) for rule in overridden):
        return False
    # Claude Code's rules for paths and domains have more forms than `allows` reads.
    is_readable = use.name == "Bash" or use.name.startswith("mcp__")
    return is_readable and allows(approved_rules(settings), use)


def _names_tool(rule: str, tool: str) -> bool:
    server = rule.removesuffix("__*")
    return rule == tool or (rule.startswith("mcp__") and tool.startswith(f"{server}__"))
