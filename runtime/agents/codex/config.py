"""What callboard reads from the user's Codex configuration, and what it overrides."""

import re
from typing import Any

from acp import RequestError

from ..driver import MCP_SERVER, TOKEN_VARIABLE, ProgramCrashed, ProgramUnavailable, Settings
from .server import AppServer

_INSTALL = "Install it with `npm install -g @openai/codex`."
_TESTED_VERSION = (0, 177)


async def read_config(server: AppServer, settings: Settings) -> dict[str, Any]:
    return dict((await server.request("config/read", cwd=str(settings.cwd)))["config"])


def board_server_name(config: dict[str, Any]) -> str:
    """Overrides are merged with the user's entry of the same name, so that name is avoided."""
    return f"{MCP_SERVER}_team" if MCP_SERVER in (config.get("mcp_servers") or {}) else MCP_SERVER


def thread_options(settings: Settings, config: dict[str, Any], mcp_url: str) -> dict[str, Any]:
    servers: dict[str, Any] = {
        name: {
            "default_tools_approval_mode": "prompt",
            "tools": {tool: {"approval_mode": "prompt"} for tool in server.get("tools") or ()},
        }
        for name, server in (config.get("mcp_servers") or {}).items()
    }
    if MCP_SERVER in servers:  # it would join the board under a second alias
        servers[MCP_SERVER] = {"enabled": False}
    servers[board_server_name(config)] = {
        "url": mcp_url,
        "bearer_token_env_var": TOKEN_VARIABLE,
        "required": True,
        "default_tools_approval_mode": "approve",
        "tool_timeout_sec": 24 * 3600,  # the board's tools keep their own time limits
    }
    instructions = [config.get("developer_instructions"), settings.instructions]
    return {
        "model": settings.model,
        "developerInstructions": "\n\n".join(filter(None, instructions)) or None,
        "approvalPolicy": "untrusted",  # ask about every command and edit
        "approvalsReviewer": "user",
        "sandbox": "workspace-write",
        "config": {
            "mcp_servers": servers,
            "features.goals": False,  # a goal starts turns of its own
            # A steer would drop the request under way, whose usage is then never reported.
            "features.instant_interrupt": False,
            f"shell_environment_policy.set.{TOKEN_VARIABLE}": "",
        },
    }


async def check_installation(settings: Settings) -> str | None:
    try:
        server = await AppServer.start(settings, _ignore)
    except ProgramUnavailable as error:
        raise ProgramUnavailable(f"{error}. Is Codex installed? {_INSTALL}") from None
    try:
        user_agent = await server.initialize()
        config = await read_config(server, settings)
        await _check_sign_in(server, settings, config)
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


async def _ignore(method: str, parameters: Any, is_notification: bool) -> None:
    pass
