"""The user's hooks for an agent with a worktree. They run in a sandbox, as a job's tests do.

Outside one, a hook such as `make format` would change the user's checkout if it ran there, and
would run what the agent wrote if it ran in the worktree.
"""

import os
import re
import shlex
from pathlib import Path

from attrs import evolve

from ..driver import Settings
from ..workspace import bubblewrap
from ..workspace.reach import Reach
from ..workspace.sandbox import why_no_sandbox
from .own_setup import Json
from .sandbox import Sandbox

# These can approve a call or rewrite it, so they run in the checkout, on the user's own files.
_DECIDING = ("PreToolUse", "PermissionRequest")
_PATH = re.compile(r"(?<![^\s;&|(])[\w./-]+(?![^\s;&|)])")  # a word of a command


def confined_hooks(hooks: Json, settings: Settings, sandbox: Sandbox) -> Json:
    """It writes scripts in `places.generated`. With no sandbox, only those that decide are kept."""
    if not hooks:
        return hooks
    places, has_sandbox = sandbox.places, not why_no_sandbox()
    project, confined = places.project or places.generated, {}
    for event, groups in hooks.items():
        if has_sandbox or event in _DECIDING:
            folder = project if event in _DECIDING else places.cwd
            script = places.generated / ("decide.sh" if event in _DECIDING else "hook.sh")
            if not script.exists():
                text = _in_sandbox(folder, settings, sandbox) if has_sandbox else _in(folder)
                script.write_text(text, "utf-8", "surrogateescape")
            confined[event] = [
                group | {"hooks": [_through(script, h, project, folder) for h in group["hooks"]]}
                for group in groups
                if "hooks" in group
            ]
    return confined


def _in(folder: Path) -> str:
    return f'cd {shlex.quote(str(folder))} && exec "$@"'


def _in_sandbox(folder: Path, settings: Settings, sandbox: Sandbox) -> str:
    places = sandbox.places
    confinement = evolve(settings.confinement, hidden=sandbox.hidden, read_only=sandbox.read_only)
    checkout = places.checkout or places.folder
    reach = Reach.of(folder, confinement, checkout, places.git[-1], settings.env)
    shown = () if checkout == places.folder else (checkout,)
    wrapper, env = bubblewrap.prepare(
        evolve(reach, other_code=(), read_only=(*reach.read_only, *shown))
    )
    dropped = sorted({*settings.env.keys() - env.keys(), *sandbox.hidden_variables})
    command = [
        "/usr/bin/env",
        *(word for name in dropped for word in ("-u", name)),
        *(f"{name}={value}" for name, value in env.items() if settings.env.get(name) != value),
        *wrapper,
    ]
    return f'exec {shlex.join(command)} "$@"'


def _through(script: Path, hook: Json, project: Path, folder: Path) -> Json:
    if "command" not in hook:
        return hook
    if "args" in hook:
        return hook | {"command": "/bin/sh", "args": [str(script), hook["command"], *hook["args"]]}
    command = _PATH.sub(lambda word: _found(word[0], project, folder), hook["command"])
    shell = "bash" if hook.get("shell") == "bash" else "/bin/sh"
    return hook | {"command": shlex.join(["/bin/sh", str(script), shell, "-c", command])}


def _found(path: str, project: Path, folder: Path) -> str:
    """The checkout's file if a worktree lacks it, as with a script that git ignores."""
    is_only_there = os.path.isfile(project / path) and not os.path.exists(folder / path)
    return shlex.quote(str(project / path)) if is_only_there else path
