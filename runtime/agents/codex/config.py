"""What callboard reads from the user's Codex configuration, and what it overrides."""

import re
import warnings
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from acp import RequestError
from attrs import evolve, frozen

from ..confinement import sign_ins
from ..driver import MCP_SERVER, TOKEN_VARIABLE, ProgramCrashed, ProgramUnavailable, Settings
from . import checkout, sandbox
from .home import empty_folder, rule_files, secrets_in_home, view_without_approvals
from .relay import merged
from .server import AppServer

_INSTALL = "Install it with `npm install -g @openai/codex`."
_TESTED_VERSION = (0, 177)


@frozen(kw_only=True)
class Setup:
    settings: Settings  # with the environment for Codex, and its own secrets hidden too
    config: dict[str, Any]  # the user's
    options: dict[str, Any]  # of a thread, without the board's tools
    why_no_sandbox: str | None

    @property
    def has_sandbox(self) -> bool:
        return not self.why_no_sandbox

    @property
    def board_server(self) -> str:
        """Overrides are merged with the user's entry of the same name, so that name is avoided."""
        is_taken = MCP_SERVER in self.options["config"]["mcp_servers"]
        return f"{MCP_SERVER}_team" if is_taken else MCP_SERVER

    def thread_options(self, mcp_url: str) -> dict[str, Any]:
        board = {
            "url": mcp_url,
            "bearer_token_env_var": TOKEN_VARIABLE,
            "required": True,
            "default_tools_approval_mode": "approve",
            "tool_timeout_sec": 24 * 3600,  # the board's tools keep their own time limits
        }
        return merged(self.options, {"config": {"mcp_servers": {self.board_server: board}}})


async def prepare(server: AppServer, settings: Settings, temporary: Path) -> Setup:
    """`server` is initialized. If the environment comes back changed, threads need a new one."""
    layers = await checkout.trusted_layers(server, settings)
    loads_checkout = checkout.may_load(settings, layers)
    config = await _read_config(server, settings.cwd if loads_checkout else None)
    why_no_sandbox = await sandbox.why_no_sandbox(server, settings)
    has_sandbox = not why_no_sandbox
    hooks = (await server.request("hooks/list", cwds=[str(settings.cwd)]))["data"][0]["hooks"]
    if settings.confinement.worktree:  # they would run there unconfined, and cannot be moved
        hooks = [hook | {"enabled": False} for hook in hooks]
    try:
        view = _home_for(server.home, settings, has_sandbox=has_sandbox)
        settings = _with_secrets_hidden(settings, server.home)
    except (OSError, UnicodeError) as error:
        raise ProgramUnavailable(f"cannot use Codex's home, {server.home}: {error}") from None
    settings = evolve(settings, env=_with_home(settings.env, server.home, view))
    servers = {} if loads_checkout else checkout.checkouts_servers(settings, layers)
    if settings.confinement.worktree:
        servers = _away_from_worktree(config.get("mcp_servers") or {}, server.home) | servers
    instructions = (
        config.get("developer_instructions"),
        settings.instructions,
        sandbox.sandbox_instructions(settings, has_sandbox=has_sandbox),
        None if loads_checkout else checkout.project_guides(settings, config),
    )
    common = {
        **({"model": settings.model} if settings.model else {}),
        "developerInstructions": "\n\n".join(filter(None, instructions)),
        "approvalsReviewer": "user",
        "config": {
            "projects": {} if loads_checkout else checkout.distrust(settings),
            "mcp_servers": _asking_first(config.get("mcp_servers") or {}, servers),
            "hooks": {"state": _hook_states(hooks, server.home, view)},
            **({"notify": []} if settings.confinement.worktree else {}),  # as with hooks
            "features": {
                "goals": False,  # a goal starts turns of its own
                # A steer would drop the request under way, whose usage is then never reported.
                "instant_interrupt": False,
            },
        },
    }
    parts = (
        common,
        sandbox.variable_options(settings, config),
        sandbox.sandbox_options(settings, temporary)
        if has_sandbox
        else sandbox.no_sandbox_options(),
        sandbox.one_account_options() if settings.confinement.for_one_account else {},
    )
    options = reduce(merged, parts)
    return Setup(settings=settings, config=config, options=options, why_no_sandbox=why_no_sandbox)


async def _read_config(server: AppServer, folder: Path | None) -> dict[str, Any]:
    """With no folder, no project's settings are in it."""
    config = (await server.request("config/read", cwd=folder and str(folder)))["config"]
    return {key: value for key, value in config.items() if value is not None}


def _home_for(home: Path, settings: Settings, *, has_sandbox: bool) -> Path:
    """In a sandboxed worktree, a rule approves only what needs no approval."""
    is_harmless = has_sandbox and settings.confinement.worktree
    return home if is_harmless or not rule_files(home) else view_without_approvals(home)


def _with_home(env: Mapping[str, str], home: Path, view: Path) -> Mapping[str, str]:
    return env if view == home else {"CODEX_SQLITE_HOME": str(home), **env, "CODEX_HOME": str(view)}


def _with_secrets_hidden(settings: Settings, home: Path) -> Settings:
    paths = {
        *settings.confinement.hidden,
        *secrets_in_home(home),
        *sign_ins(settings.cwd, settings.env),
    }
    # Codex's sandbox does not start with one denied path inside another.
    hidden = tuple(sorted(path for path in paths if paths.isdisjoint(path.parents)))
    return evolve(settings, confinement=evolve(settings.confinement, hidden=hidden))


def _away_from_worktree(servers: dict[str, Any], home: Path) -> dict[str, Any]:
    """There, `npx` would find a program that the agent wrote."""
    started_there = (
        name
        for name, server in servers.items()
        if server.get("command") and not Path(server.get("cwd") or ".").is_absolute()
    )
    return {name: {"cwd": str(empty_folder(home))} for name in started_there}


def _asking_first(known: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    overrides: dict[str, Any] = {
        name: {
            "default_tools_approval_mode": "prompt",
            "tools": {tool: {"approval_mode": "prompt"} for tool in server.get("tools") or ()},
        }
        for name, server in merged(known, added).items()
    }
    if MCP_SERVER in overrides:  # it would join the board under a second alias
        overrides[MCP_SERVER] = {"enabled": False}
    return merged(added, overrides)


def _hook_states(hooks: list[dict[str, Any]], home: Path, view: Path) -> dict[str, Any]:
    """No hook answers a permission. Trust in a hook goes by its path, so it moves with the home."""
    states = {}
    for hook in hooks:
        key = hook["key"]
        if hook["source"] == "user":
            key = key.replace(str(home), str(view), 1)
        state = {"enabled": hook["enabled"] and hook["eventName"] != "permissionRequest"}
        if hook["trustStatus"] == "trusted":
            state["trusted_hash"] = hook["currentHash"]
        states[hook["key"]] = states[key] = state
    return states


async def check_installation(settings: Settings) -> str | None:
    try:
        server = await AppServer.start(settings)
    except ProgramUnavailable as error:
        raise ProgramUnavailable(f"{error}. Is Codex installed? {_INSTALL}") from None
    try:
        user_agent = await server.initialize()
        await _check_sign_in(server, settings, await _read_config(server, None))
        if why := await sandbox.why_no_sandbox(server, settings):
            warnings.warn(why, stacklevel=1)
    except (ProgramCrashed, RequestError) as error:
        raise ProgramUnavailable(
            f"Codex does not start: {error}. Check its config.toml, or update it."
        ) from None
    finally:
        await server.close()
    version = re.search(r"/(\d+)\.(\d+)", user_agent)
    if version and (int(version[1]), int(version[2])) < _TESTED_VERSION:
        return "a Codex older than {}.{} may report no usage".format(*_TESTED_VERSION)
    return None


async def _check_sign_in(server: AppServer, settings: Settings, config: dict[str, Any]) -> None:
    provider = (config.get("model_providers") or {}).get(config.get("model_provider"), {})
    if variable := provider.get("env_key"):
        if not settings.env.get(variable):
            raise ProgramUnavailable(f"Codex has no key for its model provider. Set {variable}.")
        return
    account = await server.request("account/read")
    if account["requiresOpenaiAuth"] and not account["account"]:
        raise ProgramUnavailable("Codex is signed out. Run `codex login`.")
