"""Whether a call of one of Claude Code's tools runs, is refused, or is put to the operator.

It is applied in a PreToolUse hook, whose refusal beats every other hook, mode and rule.
"""

import os
import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from attrs import evolve, frozen

from ..allow import NO_SHARED_EDIT, allows, simple_commands
from ..driver import MCP_SERVER, Permission, Settings, ToolUse
from .connection import Frame
from .sandbox import PROGRAM_SETTINGS, Sandbox, is_within
from .tools import diff_of, tool_use

BOARD_TOOLS = f"mcp__{MCP_SERVER}"
_GRANTED = Permission(True)
_NOT_FOR_AN_ACCOUNT = Permission(False, "In a job with an account, read only in your own folder.")
_LEAVES_FOLDER = re.compile(r"(^|[{,])\s*[/~]|\.\.")
_READING = ("Read", "Glob", "Grep")
_EDITING = ("Edit", "Write", "NotebookEdit")
# These change nothing themselves, and each call that they lead to is decided in its turn.
_HARMLESS = re.compile(
    r"Agent|Skill|ToolSearch|TodoWrite|Task(Create|Get|List|Update|Output|Stop)?|LSP"
    r"|(List|Read)McpResource\w*|WaitForMcpServers|ReportFindings"
)

# What these may read is up to the sandbox: this says only that they change nothing.
_LOOKING = re.compile(
    r"(ls|cat|head|tail|wc|grep|rg|find|diff|stat|cut|nl|which|pwd|cd|echo"
    r"|git (status|log|diff|show|blame|ls-files|rev-parse))( .*)?",
    re.DOTALL,
)
_ACTING_OPTION = re.compile(r"-(exec|ok|delete|fprint|fls)|--(ou|pre($|=)|hostname-bin|ext)")


def chooses_permission_mode(settings: Settings) -> bool:
    flags = ("--permission-mode", "--dangerously-skip-permissions")
    return any(word.startswith(flags) for word in settings.command)


def seems_to_change_nothing(use: ToolUse) -> bool:
    """Such a command needs no question if Claude Code, which reads it more closely, agrees."""
    if use.name != "Bash" or use.leaves_sandbox:
        return False
    commands = simple_commands(use.summary)
    return bool(commands) and all(map(_only_looks, commands))


def _only_looks(words: list[str]) -> bool:
    is_named = _LOOKING.fullmatch(" ".join(words)) and " " not in words[0]
    return bool(is_named) and not any(map(_ACTING_OPTION.match, words))


@frozen
class Policy:
    settings: Settings
    sandbox: Sandbox
    denied: tuple[str, ...]  # the user's own rules

    def decide(self, name: str, arguments: Frame, cwd: str | None = None) -> Permission | ToolUse:
        """A `ToolUse` is a question for the operator."""
        use = tool_use(name, arguments)
        if name.startswith(f"{BOARD_TOOLS}__"):
            return _GRANTED
        if name == "Bash":
            return self._command(use)
        if name in _READING:
            return self._read(use, self._path(arguments, cwd))
        if name in _EDITING:
            return self._edit(use, self._path(arguments, cwd))
        if _HARMLESS.fullmatch(name):
            if arguments.get("isolation"):
                return Permission(False, "Leave out `isolation`: a subagent works in your folder.")
            return _GRANTED
        is_allowed = allows(self.settings.allow, use) or self._allows_site(use)
        return _GRANTED if is_allowed else evolve(use, leaves_sandbox=True)

    def _command(self, use: ToolUse) -> Permission | ToolUse:
        if allows(self.denied, use):
            return Permission(False, "The user's own settings deny that command.")
        if self.settings.confinement.for_one_account and not allows(self.settings.allow, use):
            return Permission(False, "In a job with an account, you may not run that command.")
        if use.arguments.get("dangerouslyDisableSandbox") or not self.sandbox.is_on:
            return evolve(use, leaves_sandbox=True)
        if self.settings.confinement.worktree or allows(self.settings.allow, use):
            return _GRANTED
        # As in `cd src && pytest | tail`, where a rule names only pytest.
        acting = [shlex.join(w) for w in simple_commands(use.summary) if not _only_looks(w)]
        is_allowed = allows(self.settings.allow, ToolUse(name="Bash", summary="; ".join(acting)))
        return _GRANTED if is_allowed else use

    def _read(self, use: ToolUse, path: Path) -> Permission | ToolUse:
        places = self.sandbox.places
        if self.sandbox.hides(path) or path == Path("/"):
            return Permission(False, f"{path} is out of every agent's reach.")
        if self.settings.confinement.for_one_account:
            return _GRANTED if self._is_no_other_accounts(use, path) else _NOT_FOR_AN_ACCOUNT
        # Claude Code keeps long results and skills in these.
        kept = (places.generated, places.config / "projects", places.config / "plugins")
        if is_within(path, (places.top, places.temporary, *kept)) or self._allows("Read", path):
            return _GRANTED
        # In the sandbox, a command could read it unasked.
        return _GRANTED if self.sandbox.is_on else evolve(use, leaves_sandbox=True)

    def _is_no_other_accounts(self, use: ToolUse, path: Path) -> bool:
        """A folder that has the programs' own files in it, such as a home, is not open either."""
        places = self.sandbox.places
        if use.name == "Glob" and _LEAVES_FOLDER.search(str(use.arguments.get("pattern"))):
            return False
        if is_within(path, (places.temporary, places.generated, places.config / "plugins")):
            return True
        stores = (places.config, places.home / ".codex", places.temporary)
        if any(is_within(path, [each]) or is_within(each, [path]) for each in stores):
            return False
        is_own = is_within(path, [places.folder]) and not is_within(
            places.temporary, [places.folder]
        )
        return is_own or self._allows("Read", path)

    def _edit(self, use: ToolUse, path: Path) -> Permission | ToolUse:
        places = self.sandbox.places
        is_inside = path.is_relative_to(places.folder)
        if self.sandbox.protects(path) or ".git" in map(str.lower, path.parts):
            return Permission(False, f"No agent may change {path}.")
        if self.settings.confinement.for_one_account and not self._is_no_other_accounts(use, path):
            return _NOT_FOR_AN_ACCOUNT
        if (is_inside and self.settings.confinement.worktree) or is_within(
            path, [places.temporary]
        ):
            return _GRANTED
        if self.settings.confinement.for_one_account:
            return NO_SHARED_EDIT
        is_settings = is_within(path, [places.cwd / name for name in PROGRAM_SETTINGS])
        if not is_settings and (self._allows("Edit", path) or self._allows(use.name, path)):
            return _GRANTED
        diff = diff_of(path, use.arguments)
        return evolve(use, summary=str(path), diff=diff, leaves_sandbox=not is_inside)

    def _allows(self, tool: str, path: Path) -> bool:
        """Only a rule with an absolute path reaches outside the agent's folder."""
        places = self.sandbox.places
        rules = [rule.replace("(~/", f"(/{places.home}/", 1) for rule in self.settings.allow]
        if path.is_relative_to(places.folder):
            relative = os.path.relpath(path, places.cwd)
            if allows(rules, ToolUse(name=tool, summary=relative)):
                return True
        return allows([r for r in rules if "(//" in r], ToolUse(name=tool, summary=str(path)))

    def _allows_site(self, use: ToolUse) -> bool:
        """Not for a URL in which another parser might find another host."""
        if use.name != "WebFetch" or not re.match(r"https?://[\w.:-]+([/?#]|\Z)", use.summary):
            return False
        rules = (re.fullmatch(r"WebFetch\(domain:(.+)\)", rule) for rule in self.settings.allow)
        host = urlsplit(use.summary).hostname or ""
        return any(rule and fnmatchcase(host, rule[1].lower()) for rule in rules)

    def _path(self, arguments: Frame, cwd: str | None) -> Path:
        given = (
            arguments.get("file_path") or arguments.get("notebook_path") or arguments.get("path")
        )
        text = re.sub(r"^~(?=/|$)", lambda _: str(self.sandbox.places.home), (given or ".").strip())
        # Claude Code drops `link/..` before it follows any link.
        return Path(os.path.realpath(os.path.normpath(Path(cwd or self.settings.cwd) / text)))
