"""Codex's own sandbox, set up from a `Confinement`.

What Codex 0.177 does, and this relies on:
- While a profile denies some path, a command that one of Codex's rules allows stays in the sandbox.
- Its question about `rm -f` looks the same as one about leaving the sandbox. So only the policy
  `on-request` will do, which asks about little else, and no such question is approved unasked.
- A rule also approves a command's `additional_permissions`, so those need a home with no rules.
"""

import secrets
from pathlib import Path
from typing import Any

from acp import RequestError

from ..driver import TOKEN_VARIABLE, Settings
from ..workspace.reach import CACHES
from .server import AppServer

_IN_ANY_SANDBOX = (
    "Your commands run in a sandbox. They have no network and no sockets at all, not even "
    "loopback, and .git is read-only, so you cannot commit. Put temporary files in $TMPDIR, not "
    "in /tmp."
)
_IN_WORKTREE = (
    "They can write only there and in your worktree. callboard commits your changes, and runs the "
    "project's tests itself, with loopback: leave a test that fails here only for want of a socket "
    "as it is. Delete with `rm -r`, since `rm -f` is refused. If you cannot do without the network "
    "or another folder, ask with request_permissions, which waits for a person."
)
_IN_CHECKOUT = (
    "They can write nowhere else. Edit with apply_patch. A command that must write in your folder "
    "or use the network needs `sandbox_permissions: with_additional_permissions`, with the least "
    "that will do in `additional_permissions`, such as your folder in `file_system.write`."
)
_NO_ESCALATION = "Do not use `require_escalated`: it gives no network either."
_NO_SANDBOX = "There is no sandbox here, so each command waits for a person's approval."


async def why_no_sandbox(server: AppServer, settings: Settings) -> str | None:
    try:
        ran = await server.request(
            "command/exec", command=["/bin/sh", "-c", ":"], sandboxPolicy={"type": "readOnly"}
        )
    except RequestError as error:
        ran = {"exitCode": 1, "stderr": str(error)}
    if not ran["exitCode"]:
        return None
    said = " ".join(settings.secrets.hide(ran["stderr"]).split())[-200:]
    return (
        f"Codex's sandbox cannot run here ({said}), so it asks before each command. On Linux, "
        "install bubblewrap, and allow unprivileged user namespaces."
    )


def sandbox_instructions(settings: Settings, *, has_sandbox: bool) -> str:
    if settings.confinement.for_one_account:
        return ""
    if not has_sandbox:
        return _NO_SANDBOX
    where = _IN_WORKTREE if settings.confinement.worktree else _IN_CHECKOUT
    return f"{_IN_ANY_SANDBOX} {where} {_NO_ESCALATION}"


def sandbox_options(settings: Settings, temporary: Path) -> dict[str, Any]:
    confinement = settings.confinement
    writable = filter(None, (temporary, confinement.worktree))
    filesystem = {
        ":root": "read",
        **{str(path.resolve()): "write" for path in writable},
        **{
            str(path): "read"
            for path in confinement.read_only
            if not any(map(path.is_relative_to, confinement.hidden))
        },
        **{str(path): "none" for path in confinement.hidden},
    }
    profile = f"callboard-{secrets.token_hex(4)}"  # one of the same name would be merged with it
    variables = {name: str(temporary / name.lower()) for name in CACHES}
    variables |= {"TMPDIR": str(temporary), "TMPPREFIX": f"{temporary}/zsh", "UV_NO_SYNC": "1"}
    return {
        "approvalPolicy": "on-request",
        "permissions": profile,
        "config": {
            "default_permissions": profile,
            "permissions": {profile: {"filesystem": filesystem, "network": {"enabled": False}}},
            "features": {
                "request_permissions_tool": bool(confinement.worktree),
                "exec_permission_approvals": not confinement.worktree,
            },
            "shell_environment_policy": {"set": variables},
        },
    }


def no_sandbox_options() -> dict[str, Any]:
    return {
        "approvalPolicy": "untrusted",  # ask about every command and edit
        "sandbox": "danger-full-access",
        "config": {"features": {"view_image": False}},  # it would read any file unasked
    }


def one_account_options() -> dict[str, Any]:
    """No tool that reads a file, and no memory of other conversations."""
    off = ("shell_tool", "unified_exec", "js_repl", "view_image", "memories")
    return {"config": {"features": dict.fromkeys(off, False)}}


def variable_options(settings: Settings, config: dict[str, Any]) -> dict[str, Any]:
    hidden = sorted({*settings.confinement.hidden_variables, TOKEN_VARIABLE})
    users = config.get("shell_environment_policy") or {}
    policy: dict[str, Any] = {"exclude": [*(users.get("exclude") or ()), *hidden]}
    if users.get("filters"):  # the newer form, which the older would replace
        policy = {"filters": dict.fromkeys(hidden, "exclude")}
    return {
        "config": {
            "shell_environment_policy": policy,
            # Each of these would bring the variables back, from the user's profile.
            "allow_login_shell": False,
            "features": {"shell_snapshot": False, "shell_snapshot_v2": False},
        }
    }
