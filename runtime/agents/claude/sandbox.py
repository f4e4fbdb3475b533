"""The settings with which Claude Code's own sandbox enforces a `Confinement`."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from attrs import evolve, frozen

from ..confinement import sign_ins
from ..driver import Settings
from ..secret_variables import secret_variables
from ..workspace.reach import Reach
from ..workspace.sandbox import why_no_sandbox
from .own_setup import Json, OwnSetup
from .places import Places

SETTINGS_FILE, SERVERS_FILE = "settings.json", "servers.json"
# In the user's checkout, these say what the programs run outside any sandbox.
PROGRAM_SETTINGS = (".claude", ".codex", ".mcp.json")


def why_unavailable(settings: Settings) -> str | None:
    """And how to get one. Blocks for a moment."""
    if sys.platform == "darwin":
        return None
    if why := why_no_sandbox():
        return why
    if missing := [
        n for n in ("bwrap", "socat") if not shutil.which(n, path=settings.env.get("PATH"))
    ]:
        return (
            f"its PATH has no {' or '.join(missing)}: run `sudo apt install bubblewrap socat`, "
            "or the same with dnf or pacman"
        )
    return None


@frozen(kw_only=True)
class Sandbox:
    is_on: bool
    places: Places
    hidden: tuple[Path, ...]
    read_only: tuple[Path, ...]
    hidden_variables: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, places: Places, own: OwnSetup) -> Self:
        given = settings.confinement
        private = [places.generated / SETTINGS_FILE, places.generated / SERVERS_FILE]
        private += filter(Path.exists, [places.config / ".credentials.json"])
        private += sign_ins(settings.cwd, settings.env)
        variables = {name: str(value) for name, value in own.settings.get("env", {}).items()}
        return cls(
            is_on=why_unavailable(settings) is None,
            places=places,
            hidden=tuple(path.resolve() for path in (*given.hidden, *private)),
            read_only=tuple(
                path.resolve()
                for path in (*given.read_only, *places.git, *own.runs, places.generated)
            ),
            hidden_variables=(
                *given.hidden_variables,
                *secret_variables(variables, settings.secret_names),
            ),
        )

    def hides(self, path: Path) -> bool:
        """Through /proc, a tool would read the program's own environment."""
        return is_within(path, (*self.hidden, Path("/proc"), Path("/dev")))

    def protects(self, path: Path) -> bool:
        return self.hides(path) or is_within(path, self.read_only)

    def settings(self, own: Json, allow: Iterable[str]) -> Json:
        """`permissions` and `sandbox`, given those of `OwnSetup`."""
        places, restrictions = self.places, own["sandbox"]
        # Claude Code opens these to commands unless told not to.
        usual = [places.home / ".npm/_logs", places.home / ".claude/debug", Path("/tmp/claude")]
        codex = [places.cwd / ".codex"] if places.checkout == places.top else []
        unwritable = [*filter(Path.exists, [*self.read_only, *codex]), *usual]
        variables = [{"name": name, "mode": "deny"} for name in self.hidden_variables]
        return {
            "permissions": {
                # Only these reach the sandbox. `Policy` applies the rest.
                "allow": [rule for rule in allow if re.match(r"Edit\((//|~/)", rule)],
                # Another hook may add that to a call after `Policy` has seen it.
                "ask": [*own["permissions"]["ask"], "Bash(dangerouslyDisableSandbox:true)"],
                "deny": [
                    *own["permissions"]["deny"],
                    *(_rule(tool, path) for path in self.hidden for tool in ("Read", "Edit")),
                ],
            },
            "sandbox": {
                "enabled": self.is_on,
                "failIfUnavailable": self.is_on,
                "autoAllowBashIfSandboxed": False,
                "allowUnsandboxedCommands": True,  # so that the model can ask
                "filesystem": {
                    "allowWrite": [str(places.folder)],
                    "denyRead": [*restrictions["filesystem"]["denyRead"], *map(str, self.hidden)],
                    "denyWrite": [*restrictions["filesystem"]["denyWrite"], *map(str, unwritable)],
                },
                "network": {"allowedDomains": [], "strictAllowlist": True},
                "credentials": {
                    "files": restrictions["credentials"]["files"],
                    "envVars": [*restrictions["credentials"]["envVars"], *variables],
                },
            },
        }

    def preamble(self, settings: Settings) -> str:
        """Shell lines to run before each command, in the sandbox or not."""
        places, env = self.places, settings.env
        confinement = evolve(settings.confinement, worktree=places.folder)
        checkout = places.checkout if settings.confinement.worktree else None
        reach = Reach.of(places.cwd, confinement, checkout or places.folder, places.top, env)
        inside = {name: value for name, value in reach.env.items() if env.get(name) != value}
        inside.pop("PWD", None)
        exports = " ".join(
            [
                *(f"{name}={shlex.quote(value)}" for name, value in inside.items()),
                *(f'{name}="$TMPDIR/caches/{name}"' for name in reach.caches()),
            ]
        )
        own = env.get("CLAUDE_ENV_FILE")
        return "\n".join(
            [
                *([f". {shlex.quote(own)}"] if own else []),
                *(f"unset {name}" for name in self.hidden_variables if name.isidentifier()),
                f'if [ -n "${{SANDBOX_RUNTIME-}}" ]; then export {exports}; fi',
            ]
        )


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    if sys.platform == "darwin":  # where names are usually matched in any case
        return any(Path(str(path).lower()).is_relative_to(str(f).lower()) for f in folders)
    return any(path.is_relative_to(folder) for folder in folders)


def _rule(tool: str, path: Path) -> str:
    pattern = re.sub(r"([*?\[\]\\()])", r"\\\1", str(path))
    return f"{tool}(/{pattern}{'/**' if path.is_dir() else ''})"
