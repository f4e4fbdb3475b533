"""Whether an agent's `allow` rules approve a tool use. The rules are written as Claude Code's are.

    Edit               any use of that tool
    Edit(src/**)       of a file whose path matches
    Bash(pytest *)     of a command that matches; in `a && b | c`, each must match some rule
    mcp__git           any tool of that MCP server
    mcp__git__git_log  one of its tools

What cannot be read with certainty is not approved, and so a person is asked.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable

from .driver import ToolUse

_RULE = re.compile(r"([^()]+)(?:\((.*)\))?", re.DOTALL)

# The only shell syntax that is understood. It has no expansion that runs a command, no subshell,
# no comment, and no redirection to a file.
_SHELL_TOKEN = re.compile(
    r"""
      (?P<ignored> [ \t]+ | (?: [12]?>&[12] | [12]?>[ ]?/dev/null ) (?= [ \t\n;&|] | \Z ) )
    | (?P<separator> && | \|\| | [;|\n] )
    | (?P<word> (?: [\w@%+=:,./*?~^\[\]-] | '[^']*' | "(?: [^"$`\\] | \\[^\n$`] )*" )+ )
    """,
    re.VERBOSE,
)


def allows(rules: Iterable[str], use: ToolUse) -> bool:
    """A pattern is matched with `use.summary`: the whole command for `Bash`, otherwise one path.

    A path within the agent's folder must be given relative to it.
    """
    patterns = []
    for rule in rules:
        if (parts := _RULE.fullmatch(rule.strip())) and _names(parts[1], use.name):
            if parts[2] in (None, "*"):
                return True
            patterns.append(parts[2])
    if use.name != "Bash":
        return any(_matches_path(pattern, use.summary) for pattern in patterns)
    commands = simple_commands(use.summary)
    return bool(commands) and all(
        any(_matches_command(pattern, words) for pattern in patterns) for words in commands
    )


def _names(rule: str, tool: str) -> bool:
    if rule.startswith("mcp__") and rule.removesuffix("__*").count("__") == 1:
        return tool.startswith(rule.removesuffix("__*") + "__")
    return rule == tool


def simple_commands(line: str) -> list[list[str]]:
    """The words of each command in `line`, or nothing if any of it is not understood."""
    commands: list[list[str]] = [[]]
    position = 0
    while position < len(line):
        if not (token := _SHELL_TOKEN.match(line, position)):
            return []
        if token["separator"]:
            commands.append([])
        elif token["word"]:
            commands[-1] += shlex.split(token["word"])
        position = token.end()
    return [words for words in commands if words]


def _matches_command(pattern: str, words: list[str]) -> bool:
    if re.search(r"\s", words[0]):  # 'pytest x/y' is the path of another program
        return False
    try:
        pattern = " ".join(shlex.split(re.sub(r":\*$", " *", pattern)))
    except ValueError:
        return False
    expression = ".*".join(map(re.escape, pattern.removesuffix(" *").split("*")))
    arguments = "( .*)?" if pattern.endswith(" *") else ""
    return bool(re.fullmatch(expression + arguments, " ".join(words), re.DOTALL))


def _matches_path(pattern: str, path: str) -> bool:
    """As in .gitignore, from the agent's folder. `//` begins an absolute path."""
    path = posixpath.normpath(path)
    if path.split("/")[0] == ".." or path.startswith("/") != pattern.startswith("//"):
        return False
    if "/" not in pattern.rstrip("/"):
        pattern = f"**/{pattern}"
    pattern = pattern.removeprefix("./").removeprefix("/").rstrip("/")
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*"}
    parts = re.split(r"(\*\*/|\*\*|\*)", pattern)
    expression = "".join(wildcards.get(part) or re.escape(part) for part in parts)
    return bool(re.fullmatch(f"{expression}(/.*)?" if "*" not in parts else expression, path))
