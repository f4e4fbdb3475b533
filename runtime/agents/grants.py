"""What the operator's words grant: one use of a tool, or with `always` a rule for the job.

Each use falls under exactly one rule, so a rule covers a later use only if that use would have
been offered the same one. No pattern is matched, and a `*` in a command means nothing here.
"""

import hashlib
import json
import re
from urllib.parse import urlsplit

from attrs import frozen

from .allow import simple_commands
from .driver import ToolUse

_EDITS = ("Edit", "Write", "NotebookEdit")
# These run the project's own code whatever their arguments, so any arguments give little more.
_CHECKS = re.compile(
    r"((uv|poetry) run |python3? -m |npx )?(pytest|unittest|mypy|ruff|tsc|eslint|jest|vitest)"
    r"|go (test|build|vet)|cargo (test|build|check|clippy)|(npm|pnpm|yarn) test"
)


@frozen
class Rule:
    words: str  # for the question
    key: str


def key_of(use: ToolUse) -> str:
    """The same for a use that does the same, although a model describes it afresh each time."""
    details = use.arguments
    if use.name == "Bash" and use.summary:
        details = details.get("cwd") if isinstance(details, dict) else None
    return _digest(use.name, use.summary, use.leaves_sandbox, use.diff or details)


def rule_for(use: ToolUse) -> Rule:
    where = " outside the sandbox" if use.leaves_sandbox else ""
    if words := _wider_than(use):
        return Rule(f"{words}{where}", _digest(words, use.leaves_sandbox))
    return Rule(f"exactly this {'command' if use.name == 'Bash' else 'use'}{where}", key_of(use))


def _wider_than(use: ToolUse) -> str | None:
    if use.name in _EDITS and use.summary:
        return f"any edit of {use.summary}"
    if use.name.startswith("mcp__"):
        return f"any use of {use.name}"
    if use.name == "WebFetch" and (site := _site_of(use.summary)):
        return f"any fetch from {site}"
    if use.name == "Bash" and not use.leaves_sandbox and (check := _check_in(use.summary)):
        return f"`{check}` with any arguments"
    return None


def _site_of(url: str) -> str | None:
    """`None` if another parser might find another host in it."""
    if re.match(r"https?://[A-Za-z0-9.-]+(:\d+)?([/?#]|\Z)", url):
        return "://".join(urlsplit(url)[:2])
    return None


def _check_in(line: str) -> str | None:
    """The program, if the line is one command that builds or tests."""
    if len(commands := simple_commands(line)) != 1:
        return None
    starts = (commands[0][:count] for count in (1, 2, 3))
    names = (" ".join(words) for words in starts if not any(" " in word for word in words))
    return next(filter(_CHECKS.fullmatch, names), None)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]
