"""Gives codex-acp the sandbox that Codex gets.

No setting of the adapter's will do: it trusts every folder, and its modes let commands read any
file. So the Codex that it starts is a relay, which sets each thread up as the Codex driver does.
"""

import json
import shlex
import sys
from pathlib import Path

from acp import RequestError
from acp.schema import FileEditToolCallContent, ToolCallUpdate
from attrs import evolve

from ..allow import Request
from ..codex import relay
from ..codex.approvals import command_request, permissions_request
from ..codex.config import Setup, prepare
from ..codex.server import AppServer
from ..driver import Permission, ProgramCrashed, Settings
from .environment import environment

NAME = "@agentclientprotocol/codex-acp"
_ITS_VARIABLES = ("CODEX_", "OPENAI_", "DEFAULT_AUTH_REQUEST")
_TOO_LARGE = Permission(False, "That patch cannot be shown whole. Make it in smaller parts.")


async def confine(settings: Settings, folder: Path) -> tuple[Setup, dict[str, str]]:
    """Its setup, and the adapter's environment. `folder` is empty, and lasts as long as it runs."""
    own = settings.env.get("CODEX_PATH")
    codex = (own,) if own else (*settings.command, "cli")
    (temporary := folder / "tmp").mkdir()
    # The driver gives the instructions and chooses the model, as for any ACP agent.
    settings = evolve(settings, command=codex, instructions="", model=None)
    server = await AppServer.start(settings)
    try:
        await server.initialize()
        setup = await prepare(server, settings, temporary)
    except RequestError as error:
        raise ProgramCrashed(f"cannot set up codex-acp's sandbox: {error}") from None
    finally:
        await server.close()
    plan, launcher = folder / "plan.json", folder / "codex"
    plan.write_text(json.dumps({"command": codex, "options": setup.options}))
    command = shlex.join([sys.executable, "-I", "-S", relay.__file__, str(plan)])
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o700)
    return setup, _environment(setup) | {"CODEX_PATH": str(launcher)}


def codex_request(call: ToolCallUpdate, setup: Setup) -> Request | None:
    """`None` for a call that is judged as any ACP agent's is."""
    given = call.raw_input if isinstance(call.raw_input, dict) else {}
    if (call.field_meta or {}).get("is_mcp_tool_call"):
        return None
    if call.kind == "execute" and "command" in given:
        return command_request(given, setup)
    if call.kind == "other" and "permissions" in given:
        return permissions_request(given, setup)
    return None


def refusal_of_edit(call: ToolCallUpdate) -> Permission | None:
    """It leaves out a diff that is too large, and with it the path that a file is moved to."""
    shown = {each.path for each in call.content or () if isinstance(each, FileEditToolCallContent)}
    return _TOO_LARGE if call.kind == "edit" and len(shown) < len(call.locations or ()) else None


def _environment(setup: Setup) -> dict[str, str]:
    """With the secrets that its settings name, for a model provider or an MCP server."""
    config, env = setup.config, setup.settings.env
    servers = setup.options["config"]["mcp_servers"]
    named = json.dumps([config, servers]) + env.get("CODEX_CONFIG", "")
    uses_aws = "bedrock" in config.get("model_provider", "")
    prefixes = (*_ITS_VARIABLES, "AWS_") if uses_aws else _ITS_VARIABLES
    return environment(
        setup.settings, lambda name: name.startswith(prefixes) or f'"{name}"' in named
    )
