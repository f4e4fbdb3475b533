"""Checks of a project's set-up. They only read."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from callboard.actors.errors import CallboardError
from callboard.core.config.board import load_config
from callboard.server.project.client import as_operator
from callboard.server.project.config_source import config_name
from callboard.server.project.home import Home

from .program import Program
from .settings_file import SettingsError, SettingsFile
from .setup import CLAUDE_TOOLS, SERVER, Options, Setup


@frozen
class Finding:
    subject: str
    text: str
    fix: str | None = None  # for a problem


def examine(project: Path, home: Path | None) -> list[Finding]:
    findings: list[Finding] = []
    configs: dict[Program, str] = {}
    for program in Program:
        try:
            setup = Setup(program, project)
            options = setup.options()
            if options or setup.hook_events():
                findings += list(_program(setup, options)) or [Finding(program, _summary(options))]
        except SettingsError as error:
            problem, _, fix = str(error).rpartition(": ")
            findings.append(Finding(program, problem, fix))
            continue
        if options and options.config:
            configs[program] = options.config
        if options and options.home:
            home = home or Path(options.home)
    if not findings:
        fix = "run `callboard setup claude` or `callboard setup codex` in the project's folder"
        findings.append(Finding("project", f"no program is set up in {project}", fix))
    return [*findings, *_board(Home.find(home), configs)]


def _summary(options: Options | None) -> str:
    alias = options and options.alias
    return f"set up as {alias}" if alias else "set up; each terminal needs its own CALLBOARD_ALIAS"


def _program(setup: Setup, options: Options | None) -> Iterator[Finding]:
    program = setup.program
    command = ["callboard", "setup", program, *(options.flags() if options else ())]
    again = f"run `{shlex.join(command)}`"
    if options is None:
        yield Finding(program, f"{setup.server_file.path} has no callboard server", again)
        return
    if not shutil.which(options.launcher[0]):
        fix = f"add its folder to PATH, or {again}"
        yield Finding(program, f"the command {options.launcher[0]} is not found", fix)
    if not shutil.which(program):
        yield Finding(program, f"{program} is not on PATH", "install it, or add it to PATH")
    variable = os.environ.get("CALLBOARD_ALIAS")
    if options.alias and variable and variable.lower() != options.alias:
        text = f"CALLBOARD_ALIAS is {variable}, but the set-up fixes the alias as {options.alias}"
        yield Finding(
            program, text, f"unset it, or run `callboard setup {program}` without --alias"
        )
    yield from _claude(setup) if program is Program.CLAUDE else _codex(setup)
    setup.add(options)
    for file in setup.files:
        if names := [change.partition(" ")[2] for change in file.changes()]:
            text = f"in {file.path}, missing or out of date: {', '.join(names)}"
            yield Finding(program, text, again)


def _claude(setup: Setup) -> Iterator[Finding]:
    own = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"
    local = setup.hooks_file.path.with_name("settings.local.json")
    files = SettingsFile(local), setup.hooks_file, SettingsFile(own)  # the first takes precedence
    deciding = next((file for file in files if "disableAllHooks" in file.data), None)
    if deciding and deciding.data["disableAllHooks"]:
        text = f"{deciding.path} turns off all hooks, so nothing wakes the agent"
        yield Finding(setup.program, text, "remove disableAllHooks")
    for file in files:
        if SERVER in file.items("disabledMcpjsonServers"):
            fix = f"remove {SERVER} from disabledMcpjsonServers"
            yield Finding(setup.program, f"{file.path} turns off the server", fix)
        for kind in "deny", "ask":
            for rule in file.items("permissions", kind):
                if re.fullmatch(rf"{CLAUDE_TOOLS}(__.*)?|(mcp__)?\*", str(rule)):
                    text = f"{file.path} overrides the approval of callboard's tools"
                    yield Finding(setup.program, text, f"remove {rule} from permissions.{kind}")


def _codex(setup: Setup) -> Iterator[Finding]:
    own = SettingsFile(Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex") / "config.toml")
    folders = setup.project, *setup.project.parents
    levels = (own.table("projects", str(folder)).get("trust_level") for folder in folders)
    if next(filter(None, levels), None) != "trusted":
        text = "Codex does not trust this folder yet, so it ignores .codex/"
        yield Finding(setup.program, text, "start codex here, and trust the folder")
    if setup.server.get("enabled", True) is False:
        text = f"{setup.server_file.path} turns off the server"
        yield Finding(setup.program, text, f"remove enabled from mcp_servers.{SERVER}")
    files = setup.server_file, own
    deciding = next((file for file in files if "hooks" in file.table("features")), None)
    if deciding and not deciding.table("features")["hooks"]:
        text = f"{deciding.path} turns off all hooks, so nothing wakes the agent"
        yield Finding(setup.program, text, "remove hooks from [features]")
    reviewed = own.table("hooks", "state")
    for event in setup.hook_events():
        prefix = f"{setup.hooks_file.path}:{re.sub('(?<=.)(?=[A-Z])', '_', event).lower()}:"
        if not any(key.startswith(prefix) for key in reviewed):
            text = "Codex does not trust the hooks yet, so nothing wakes the agent"
            yield Finding(setup.program, text, "start codex here and trust them, or use its /hooks")
            break


def _board(home: Home, configs: dict[Program, str]) -> Iterator[Finding]:
    for program, config in configs.items():
        try:
            load_config(config)
        except CallboardError as error:
            yield Finding(program, str(error), "correct it, or set up again with another --config")
    wanted = {config_name(config) for config in configs.values()}
    if len(wanted) > 1:
        text = "the programs name different configs, and the first to start decides"
        yield Finding("board", text, "set up both with the same --config")
    if not (server := home.running_server()):
        yield Finding("board", f"no server is running for {home.path}; the first agent starts one")
        return
    if len(wanted) == 1 and (server.config and config_name(server.config)) not in wanted:
        text = f"the server runs with {server.config or 'the config in its log'}, not {min(wanted)}"
        fix = f"run `callboard down`, then `callboard serve {shlex.quote(min(wanted))}`"
        yield Finding("board", text, fix)
    try:
        with as_operator(home) as operator:
            peers = operator.get("/api/peers", timeout=10)["peers"]
    except CallboardError as error:
        yield Finding("board", str(error), "run `callboard down`; the next agent starts another")
    else:
        online = ", ".join(peer["alias"] for peer in peers if peer["online"]) or "nobody"
        yield Finding("board", f"the server answers at {server.url}; online: {online}")
