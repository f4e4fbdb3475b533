"""The entries that each program needs in a project's settings, and how to tell them from others."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from attrs import frozen

from .program import Program
from .settings_file import SettingsError, SettingsFile

SERVER = "callboard"
CLAUDE_TOOLS = f"mcp__{SERVER}"  # as a permission rule: all of that server's tools, and no others
_WAIT_SECONDS = 7 * 24 * 3600
_START_SECONDS = 60
_CODEX_VARIABLES = ("CALLBOARD_ALIAS", "CALLBOARD_HOME")
_HOOK_COMMAND = re.compile(r"\bcallboard['\"]? wait\b.* --hook\b")


@frozen
class _Layout:
    server_file: str
    servers_key: str
    subcommand: str
    hooks_file: str
    hooks: dict[str, dict[str, Any]]  # each event's options


_REWAKE = {"asyncRewake": True, "timeout": _WAIT_SECONDS}
_ASYNC = {"async": True, "timeout": _WAIT_SECONDS}
_LAYOUTS = {
    Program.CLAUDE: _Layout(
        ".mcp.json",
        "mcpServers",
        "mcp",
        ".claude/settings.json",
        {
            "SessionStart": _REWAKE,
            "Stop": _REWAKE,
            "StopFailure": _REWAKE,
            "SessionEnd": {"timeout": 30},
        },
    ),
    Program.CODEX: _Layout(
        ".codex/config.toml",
        "mcp_servers",
        "codex-mcp",
        ".codex/hooks.json",
        {
            # A turn that fails has no Stop, so a hook waits from its start.
            "UserPromptSubmit": _ASYNC,
            "Stop": _ASYNC,
            "SubagentStop": {"async": True, "timeout": 60},
            "SessionEnd": {"timeout": 3},  # the most that Codex allows
        },
    ),
}


@frozen(kw_only=True)
class Options:
    launcher: tuple[str, ...]  # how to run callboard
    alias: str | None = None
    groups: tuple[str, ...] = ()
    config: str | None = None
    home: str | None = None

    @classmethod
    def of_command(cls, words: list[str]) -> Self | None:
        """Parsed from an MCP server's command line. `None` if it does not run callboard."""
        for place, word in enumerate(words[1:], 1):
            if word in ("mcp", "codex-mcp") and Path(words[place - 1]).name == "callboard":
                rest = [part for each in words[place + 1 :] for part in _split_flag(each)]
                pairs = list(zip(rest[::2], rest[1::2], strict=False))
                last = dict(pairs)
                return cls(
                    launcher=tuple(words[:place]),
                    alias=last.get("--alias"),
                    groups=tuple(value for flag, value in pairs if flag == "--group"),
                    config=last.get("--config"),
                    home=last.get("--home"),
                )
        return None

    def flags(self) -> list[str]:
        groups = [word for group in self.groups for word in ("--group", group)]
        return [*self.hook_flags(), *groups, *(("--config", self.config) if self.config else ())]

    def hook_flags(self) -> list[str]:
        given = {"--alias": self.alias, "--home": self.home}
        return [word for flag, value in given.items() if value for word in (flag, value)]


def _split_flag(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def launcher() -> tuple[str, ...]:
    """By name where PATH has it, since these files are often shared with other machines."""
    return (
        ("callboard",) if shutil.which("callboard") else (sys.executable, "-P", "-m", "callboard")
    )


class Setup:
    """One program's files in one project. `add` and `remove` change them only in memory."""

    def __init__(self, program: Program, project: Path) -> None:
        self.program = program
        self.project = project
        self._layout = layout = _LAYOUTS[program]
        self.server_file = SettingsFile(project / layout.server_file)
        self.hooks_file = SettingsFile(project / layout.hooks_file)
        self.files = self.server_file, self.hooks_file
        self._server_keys = layout.servers_key, SERVER

    @property
    def server(self) -> Any:
        return self.server_file.table(*self._server_keys)

    def options(self) -> Options | None:
        """The options in the files, if they have callboard's server."""
        words = self.server.get("command"), *self.server_file.items(*self._server_keys, "args")
        return Options.of_command([str(word) for word in words])

    def hook_events(self) -> list[str]:
        """The events that have a hook of callboard's."""
        return [
            event
            for event in self.hooks_file.table("hooks")
            if any(_is_ours(hook) for group in self._groups(event) for hook in _hooks_in(group))
        ]

    def add(self, options: Options) -> None:
        if self.server and not self.options():
            raise SettingsError(
                f"{self.server_file.path} has a server named {SERVER} that does not run "
                "`callboard mcp`: rename or remove it"
            )
        words = [*options.launcher, self._layout.subcommand, *options.flags()]
        entry: dict[str, Any] = {"command": words[0], "args": words[1:]}
        if self.program is Program.CLAUDE:
            entry["alwaysLoad"] = True
            self._set_claude_approvals(True)
        else:
            passed_on = self.server_file.items(*self._server_keys, "env_vars")
            entry |= {
                "env_vars": _with(passed_on, _CODEX_VARIABLES),
                "required": True,  # or the first turn may start without the tools
                "startup_timeout_sec": _START_SECONDS,
                "default_tools_approval_mode": "approve",
            }
        for key, value in entry.items():
            self.server_file.put((*self._server_keys, key), value)
        self._set_hooks(options)

    def remove(self) -> None:
        if self.options():
            self.server_file.put(self._server_keys, None)
        if self.program is Program.CLAUDE and not self.server:
            self._set_claude_approvals(False)
        self._set_hooks(None)

    def _set_claude_approvals(self, approved: bool) -> None:
        rules = {("enabledMcpjsonServers",): SERVER, ("permissions", "allow"): CLAUDE_TOOLS}
        for keys, ours in rules.items():
            items = self.hooks_file.items(*keys)
            others = [item for item in items if item != ours]
            self.hooks_file.put(keys, _with(items, [ours]) if approved else others)

    def _set_hooks(self, options: Options | None) -> None:
        wanted = {}
        if options:
            program = ("--program", "codex") if self.program is Program.CODEX else ()
            words = *options.launcher, "wait", "--hook", *program, *options.hook_flags()
            command = {"type": "command", "command": shlex.join(words)}
            wanted = {event: command | extra for event, extra in self._layout.hooks.items()}
        for event in _with(self.hook_events(), wanted):
            ours = [{"hooks": [wanted[event]]}] if event in wanted else []
            groups = []
            # Ours stays in its place, since Codex ties its trust in each hook to the position.
            for group in self._groups(event):
                others = [hook for hook in _hooks_in(group) if not _is_ours(hook)]
                if others == _hooks_in(group):
                    groups.append(group)
                elif others:
                    groups.append(group | {"hooks": others})
                elif ours:
                    groups.append(ours.pop())
            self.hooks_file.put(("hooks", event), groups + ours)

    def _groups(self, event: str) -> list[Any]:
        return self.hooks_file.items("hooks", event)


def _with(items: list[Any], more: Iterable[str]) -> list[Any]:
    return items + [item for item in more if item not in items]


def _hooks_in(group: object) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def _is_ours(hook: object) -> bool:
    return isinstance(hook, dict) and bool(_HOOK_COMMAND.search(str(hook.get("command"))))
