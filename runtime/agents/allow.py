"""Whether an agent's `allow` rules approve a tool use. The rules are written as Claude Code's are.

    WebFetch           any use of that tool
    Edit, Write        any edit in the agent's folder
    Edit(src/**)       of a file whose path matches
    Bash(pytest *)     of a command that matches; in `a && b | c`, each must match some rule
    mcp__git           any tool of that MCP server
    mcp__git__git_log  one of its tools

What cannot be read with certainty is not approved, and so a person is asked.
"""

import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from .driver import Permission, Settings, ToolUse

_EDITS = ("Edit", "Write")
# Neither a rule nor the operator's yes grants it: either would hand the text to every account.
NO_SHARED_EDIT = Permission(
    False,
    "Other accounts can read that file, so a job with an account may not change it. "
    "Put the text in your answer.",
)
# What is in these decides what programs run, outside any sandbox.
_SETTINGS = {".git", ".codex", ".claude", ".mcp.json"}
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


@frozen
class Request:
    use: ToolUse
    decided: Permission | None = None  # without asking the operator
    edited: tuple[Path, ...] = ()  # real paths


def file_request(settings: Settings, use: ToolUse, paths: Sequence[str]) -> Request:
    """For an `Edit` or a `Read` of `paths`. An edit that names none may be of any file."""
    is_edit, worktree = use.name == "Edit", settings.confinement.worktree
    real = [Path(os.path.realpath(settings.cwd / path)) for path in paths]
    if refusal := out_of_reach(settings, real, changing=is_edit):
        return Request(use, refusal)

    def is_approved(path: Path) -> bool:
        if is_in_own_folder(settings, path) and (worktree or not is_edit):
            return True
        if is_edit and not _SETTINGS.isdisjoint(_parts(path, settings.cwd)):
            return False
        return allows(settings.allow, evolve(use, summary=path_from(settings.cwd, path)))

    stays = bool(real) and all(is_in_own_folder(settings, path) for path in real)
    decided = Permission(True) if real and all(map(is_approved, real)) else None
    if is_edit and settings.confinement.for_one_account:
        return Request(use, NO_SHARED_EDIT)
    use = evolve(use, leaves_sandbox=is_edit and not stays)
    return Request(use, decided, tuple(real) if is_edit else ())


def out_of_reach(settings: Settings, paths: Iterable[Path], *, changing: bool) -> Permission | None:
    """The refusal, if one of these real paths is something that no rule or answer opens."""
    confinement = settings.confinement
    guarded = (*confinement.hidden, *(confinement.read_only if changing else ()))
    for path in paths:
        if any(_is_same(each, place) for each in guarded for place in (path, *path.parents)):
            return Permission(False, f"No agent may {'change' if changing else 'read'} {path}.")
    return None


def is_in_own_folder(settings: Settings, path: Path) -> bool:
    """Whether this real path is in what its sandbox would let it change."""
    worktree = settings.confinement.worktree
    folder = (worktree or settings.cwd).resolve()
    excluded = {".git"} if worktree else _SETTINGS  # nothing is loaded from a worktree
    return path.is_relative_to(folder) and excluded.isdisjoint(_parts(path, folder))


def path_from(folder: Path, path: str | Path) -> str:
    """Relative to `folder`, or absolute if it leads outside that."""
    folder = folder.resolve()
    real = Path(os.path.realpath(folder / path))
    return str(real.relative_to(folder) if real.is_relative_to(folder) else real)


def changes_files(rules: Iterable[str]) -> bool:
    return any(rule.partition("(")[0].strip() in (*_EDITS, "Bash") for rule in rules)


def allows(rules: Iterable[str], use: ToolUse) -> bool:
    """A pattern is matched with `use.summary`: the whole command for `Bash`, otherwise one path.

    A path within the agent's folder must be given relative to it.
    """
    patterns = []
    for rule in rules:
        if (parts := _RULE.fullmatch(rule.strip())) and _names(parts[1], use.name):
            if parts[2] in (None, "*"):
                if use.name not in _EDITS or _matches_path("**", use.summary):
                    return True
                continue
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
    return rule == tool or (rule in _EDITS and tool in _EDITS)


def _parts(path: Path, folder: Path) -> tuple[str, ...]:
    return Path(path_from(folder, path).casefold()).parts


def _is_same(one: Path, other: Path) -> bool:
    """A hard link, or on some disks another case, names the same file."""
    with suppress(OSError):
        return one.samefile(other)
    return one == other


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
