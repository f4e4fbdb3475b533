"""Only `allow` approves a tool, and not the allow rules in the user's own settings.

Claude Code cannot leave those out, so each is overridden by an ask rule. An ask rule also beats
`allow`, so where the two overlap, `is_allowed` gives the answer.
"""

import re
from collections.abc import Iterable

from ._claude_connection import Frame
from ._driver import MCP_SERVER, Settings, ToolUse

BOARD_TOOLS = f"mcp__{MCP_SERVER}"
_READING_TOOLS = ("Read", "Glob", "Grep")  # An ask rule would cover the project's own files too.
# With any other character, a shell might run or write more than the command that is named.
_SIMPLE_COMMAND = re.compile(r"""[\w ./:=,@+%'"-]+""")


def approved_rules(settings: Settings) -> list[str]:
    return [BOARD_TOOLS, *settings.allow]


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
    if use.name != "Bash":
        return use.name.startswith("mcp__") and any(
            _names_tool(rule, use.name) for rule in approved_rules(settings)
        )
    command = use.arguments.get("command", "")
    patterns = (rule[5:-1] for rule in settings.allow if rule.startswith("Bash("))
    is_simple = _SIMPLE_COMMAND.fullmatch(command) is not None
    return is_simple and any(_matches(pattern, command) for pattern in patterns)


def _names_tool(rule: str, tool: str) -> bool:
    server = rule.removesuffix("__*")
    return rule == tool or (rule.startswith("mcp__") and tool.startswith(f"{server}__"))


def _matches(pattern: str, command: str) -> bool:
    """`pytest *` and `pytest:*` both cover `pytest`, with arguments or without."""
    ending = "( .*)?" if pattern.endswith((" *", ":*")) else ""
    parts = (pattern[:-2] if ending else pattern).split("*")
    return re.fullmatch(".*".join(map(re.escape, parts)) + ending, command) is not None
