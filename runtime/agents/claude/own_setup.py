"""The user's own setup of Claude Code, without whatever would grant an agent more.

Claude Code adds up the sandbox exclusions and allow rules of all its settings files, and under
--print it trusts any folder. So it is told to load none of them, and is given this instead.
A project's part is read from the user's checkout, never from a worktree, which agents write.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from attrs import frozen

from ..driver import Settings
from .places import Places

Json = dict[str, Any]

_FROM_A_PROJECT = ("env", "model", "enabledPlugins", "disableAllHooks", "disabledMcpjsonServers")
_PLUGIN_PARTS = ("agents", "commands", "skills")
_PROJECT_VARIABLE = re.compile(r"\$\{CLAUDE_PROJECT_DIR(:-[^}]*)?\}|\$CLAUDE_PROJECT_DIR\b")


@frozen(kw_only=True)
class OwnSetup:
    settings: Json
    servers: Json
    plugins: dict[str, Path]  # folders of subagents and skills, by the name that they get
    runs: tuple[Path, ...]  # the checkout's files that say what runs outside the sandbox

    @classmethod
    def read(cls, given: Settings, places: Places) -> Self:
        beside = places.config if given.env.get("CLAUDE_CONFIG_DIR") else places.home
        state, user = _json(beside / ".claude.json"), _json(places.config / "settings.json")
        project, runs = places.project, []
        if project:
            runs = [project / ".claude" / f"settings{kind}.json" for kind in ("", ".local")]
        layers = [_json(file) for file in runs]
        settings = {**user, **_restrictions([user, *layers], places.top)}
        servers, plugins = _part(state, "mcpServers"), {"user": places.config}
        in_worktree = bool(given.confinement.worktree)
        if in_worktree:  # where `npx` would find a program that the agent wrote
            (empty := places.generated / "empty").mkdir(exist_ok=True)
            servers = {name: _started_after(_cd(empty), each) for name, each in servers.items()}
        entries = [_part(_part(state, "projects"), str(each)) for each in _trust_keys(places)]
        if project and any(each.get("hasTrustDialogAccepted") is True for each in entries):
            shared = _part(_json(project / ".mcp.json"), "mcpServers")
            for each in (*entries, user, *layers):
                for name in each.get("disabledMcpjsonServers") or ():
                    shared.pop(name, None)
            for each in entries:
                shared |= _part(each, "mcpServers")
            servers |= {name: _server_in(project, each) for name, each in shared.items()}
            for layer in layers:
                _add_layer(
                    settings,
                    layer,
                    project,
                    _naming(project) if in_worktree else _entering(project),
                )
            commands = [*shared.values(), *(hook for each in layers for hook in _hooks(each))]
            runs += [project / ".mcp.json", *_files_named(commands, project)]
            plugins["project"] = project / ".claude"
        else:
            runs = []
        return cls(settings=settings, servers=servers, plugins=plugins, runs=tuple(runs))

    def write_plugins(self, folder: Path) -> Iterator[Path]:
        """As a plugin's, a subagent has no permission mode, hooks or servers of its own."""
        for name, source in self.plugins.items():
            for part in _PLUGIN_PARTS:
                with suppress(OSError):
                    shutil.copytree(source / part, folder / name / part)
            if (folder / name).is_dir():
                yield folder / name


def _json(file: Path) -> Json:
    """Claude Code too goes on without a file that it cannot read."""
    with suppress(OSError, ValueError):
        if isinstance(value := json.loads(file.read_bytes()), dict):
            return value
    return {}


def _part(whole: Json, key: str) -> Json:
    return dict(part) if isinstance(part := whole.get(key), dict) else {}


def _trust_keys(places: Places) -> list[Path]:
    """Trust in a folder above a repository is not trust in all that is cloned there."""
    if not (places.project and places.checkout):
        return []
    folders = [places.project, *places.project.parents]
    return [each for each in folders if each.is_relative_to(places.checkout) or not places.git]


def _restrictions(layers: list[Json], top: Path) -> Json:
    def gathered(*keys: str, within: Iterable[Json] = layers) -> list[Any]:
        for key in keys[:-1]:
            within = [_part(each, key) for each in within]
        return [item for each in within for item in each.get(keys[-1]) or ()]

    def rules(kind: str) -> list[str]:
        # In a project's file, a path with one slash is from the project's top.
        own, projects = (gathered("permissions", kind, within=w) for w in (layers[:1], layers[1:]))
        from_top = re.compile(r"^(Read|Edit)\(/(?!/)")
        return [*own, *(from_top.sub(lambda m: f"{m[1]}(/{top}/", str(r)) for r in projects)]

    filesystem = {key: gathered("sandbox", "filesystem", key) for key in ("denyRead", "denyWrite")}
    credentials = {
        key: [
            {label: each[label], "mode": "deny"}
            for each in gathered("sandbox", "credentials", key, within=layers[:1])
            if label in each
        ]
        for key, label in (("files", "path"), ("envVars", "name"))
    }
    return {
        "permissions": {"deny": rules("deny"), "ask": rules("ask")},
        "sandbox": {"filesystem": filesystem, "credentials": credentials},
    }


def _add_layer(settings: Json, layer: Json, project: Path, first: str) -> None:
    for key in layer.keys() & _FROM_A_PROJECT:
        is_mapping = isinstance(layer[key], dict)
        settings[key] = _part(settings, key) | layer[key] if is_mapping else layer[key]
    hooks = settings["hooks"] = _part(settings, "hooks")
    for event, groups in _part(layer, "hooks").items():
        hooks[event] = [
            *hooks.get(event, ()),
            *(
                g | {"hooks": [_hook_in(project, first, h) for h in g.get("hooks", ())]}
                for g in groups
            ),
        ]


def _hooks(layer: Json) -> Iterator[Json]:
    for groups in _part(layer, "hooks").values():
        for group in groups:
            yield from group.get("hooks", ())


def _hook_in(project: Path, first: str, hook: Json) -> Json:
    """CLAUDE_PROJECT_DIR is the checkout, so a script that it names is the user's."""
    if "command" not in hook or "args" in hook:
        return _started_after(first, _naming_project(hook, project))
    return hook | {"command": f"{first}; {hook['command']}"}


def _server_in(project: Path, server: Json) -> Json:
    return _started_after(_entering(project), _naming_project(server, project))


def _naming_project(program: Json, project: Path) -> Json:
    if "command" not in program:
        return program
    command, *args = (
        _with_project(w, project) for w in (program["command"], *program.get("args", ()))
    )
    return program | {"command": command, "args": args}


def _started_after(first: str, program: Json) -> Json:
    if "command" not in program:
        return program
    words = [program["command"], *program.get("args", ())]
    return program | {"command": "/bin/sh", "args": ["-c", f'{first}; exec "$@"', "sh", *words]}


def _entering(project: Path) -> str:
    return f"{_cd(project)}; {_naming(project)}"


def _cd(folder: Path) -> str:
    return f"cd {shlex.quote(str(folder))} || exit 1"


def _naming(project: Path) -> str:
    return f"export CLAUDE_PROJECT_DIR={shlex.quote(str(project))}"


def _with_project(text: str, project: Path) -> str:
    return _PROJECT_VARIABLE.sub(lambda _: str(project), text)


def _files_named(commands: Iterable[Json], project: Path) -> Iterator[Path]:
    for each in commands:
        words = list(each.get("args", ()))
        with suppress(ValueError):
            words += shlex.split(each.get("command", ""))
        for word in words:
            path = Path(os.path.realpath(project / _with_project(word.rstrip(";"), project)))
            if os.path.isfile(path):
                yield path
