"""What Codex's requests for approval mean, and which of them need no question."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from ..allow import Request, allows, file_request, is_in_own_folder, out_of_reach
from ..driver import Permission, Settings, ToolUse
from .config import Setup
from .tools import command_use, tool_use

_UNEXPLAINED = Permission(
    False,
    "Codex would not keep this in the sandbox. To delete files, use `rm` or `rm -r` without `-f`. "
    "To leave the sandbox, give a `justification`.",
)
_ALREADY_HAD = Permission(False, "You can write in your worktree. Ask only for what you lack.")


@frozen
class _Access:
    """What is wanted beyond the sandbox."""

    network: bool
    read: list[Path]
    written: list[Path]
    unclear: list[str]  # patterns, and Codex's names for places

    def words(self) -> str:
        wanted = ["the network"] if self.network else []
        wanted += [f"reading {path}" for path in self.read]
        wanted += [f"writing {path}" for path in self.written]
        return ", ".join(wanted + self.unclear)

    def refusal(self, settings: Settings) -> Permission | None:
        """A folder above a guarded path is no reason, since the sandbox's narrower entry wins."""
        return out_of_reach(settings, self.read, changing=False) or out_of_reach(
            settings, self.written, changing=True
        )

    def leaves_sandbox(self, settings: Settings) -> bool:
        stays = all(is_in_own_folder(settings, path) for path in self.written)
        return self.network or bool(self.unclear) or not stays


def command_request(call: dict[str, Any], setup: Setup) -> Request:
    settings = setup.settings
    use = command_use(call, settings.cwd)
    if not (setup.has_sandbox and call.get("additionalPermissions")):
        # With no reason it is most likely an `rm -f`, which is not worth a person's time.
        is_unexplained = (
            setup.has_sandbox and call.get("kind") == "command" and not call.get("reason")
        )
        return Request(evolve(use, leaves_sandbox=True), _UNEXPLAINED if is_unexplained else None)
    access = _access(call["additionalPermissions"], settings)
    if access.leaves_sandbox(settings):
        use = evolve(use, summary=f"(with {access.words()}) {use.summary}", leaves_sandbox=True)
    is_allowed = not use.leaves_sandbox and allows(settings.allow, use)
    return Request(use, access.refusal(settings) or (Permission(True) if is_allowed else None))


def permissions_request(call: dict[str, Any], setup: Setup) -> Request:
    access = _access(call["permissions"], setup.settings)
    use = ToolUse(
        name="Permissions",
        summary=f"{access.words()}, for every command until its turn ends",
        arguments=call["permissions"],
        leaves_sandbox=access.leaves_sandbox(setup.settings),
    )
    # It could replace such a folder with a link, and so take the grant anywhere.
    is_had = any(is_in_own_folder(setup.settings, path) for path in access.written)
    return Request(use, access.refusal(setup.settings) or (_ALREADY_HAD if is_had else None))


def tool_request(item: dict[str, Any], setup: Setup) -> Request:
    settings = setup.settings
    use = tool_use(item, settings.cwd)
    assert use
    if use.name == "Edit":
        return file_request(settings, use, use.arguments["paths"])
    return Request(use, Permission(True) if allows(settings.allow, use) else None)


def make_folders(granted: Request) -> None:
    """Codex lets an approved patch write only in its files' own folders, and cannot make those."""
    for path in granted.edited:
        with suppress(OSError):  # the patch then fails, and the model is told why
            path.parent.mkdir(parents=True, exist_ok=True)


def _access(wanted: dict[str, Any], settings: Settings) -> _Access:
    files = wanted.get("fileSystem") or {}
    named = {access: list(files.get(access) or ()) for access in ("read", "write")}
    unclear = []
    for entry in files.get("entries") or ():
        if entry["path"]["type"] == "path":
            named.setdefault(entry["access"], []).append(entry["path"]["path"])
        else:
            unclear.append(f"{entry['access']} access to {entry['path']}")
    read, written = (
        list(dict.fromkeys(Path(os.path.realpath(settings.cwd / path)) for path in named[access]))
        for access in ("read", "write")
    )
    return _Access(bool((wanted.get("network") or {}).get("enabled")), read, written, unclear)
