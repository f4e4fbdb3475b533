"""How Claude Code is started, and whether it can be."""

import asyncio
import json
import shlex
import shutil
from pathlib import Path

from callboard.models.conversation_files import ConversationFiles

from ..driver import MCP_SERVER, TOKEN_VARIABLE, ProgramUnavailable, Settings
from ..process import Process
from .permissions import approved_rules, chooses_permission_mode

SIGN_IN = "Run `claude auth login`, or set ANTHROPIC_API_KEY."
_CHECK_SECONDS = 60

# Each of these features makes model requests that no mail asked for.
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_CRON": "1",
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
    "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "0",
}
# These wait for a person at its terminal, work on after the turn, or go round the board.
_WITHHELD_TOOLS = (
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "ListAgents",
    "Monitor",
    "ScheduleWakeup",
    "SendMessage",
    "Workflow",
)


async def start_process(settings: Settings, mcp_url: str, conversation_flag: str) -> Process:
    # Claude Code expands the variable, so the token is not in the arguments.
    headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
    server = {
        "type": "http",
        "url": mcp_url,
        "headers": headers,
        "alwaysLoad": True,
        "timeout": 24 * 3600 * 1000,  # in ms: the board's tools keep their own time limits
    }
    overrides = {
        "env": _VARIABLES,  # here too, since the user's settings override the environment
        "permissions": {"allow": approved_rules(settings)},
        "sandbox": {"autoAllowBashIfSandboxed": False},
    }
    command = [
        *settings.command,
        "--print",
        "--verbose",
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--include-partial-messages",
        "--permission-prompt-tool=stdio",
        f"--mcp-config={json.dumps({'mcpServers': {MCP_SERVER: server}})}",
        f"--settings={json.dumps(overrides)}",
        f"--disallowedTools={','.join(_WITHHELD_TOOLS)}",
        conversation_flag,
    ]
    if not chooses_permission_mode(settings):
        command.append("--permission-mode=default")
    if settings.model:
        command.append(f"--model={settings.model}")
    return await Process.start(
        command, {**settings.env, **_VARIABLES}, settings.cwd, settings.secrets
    )


def files_of(settings: Settings, conversation: str) -> ConversationFiles:
    home = Path(settings.env.get("HOME") or Path.home())
    folder = settings.cwd / (settings.env.get("CLAUDE_CONFIG_DIR") or home / ".claude")
    return ConversationFiles(program="claude", folder=str(folder / "projects"), id=conversation)


async def check_program(settings: Settings) -> None:
    program = settings.command[0]
    path = str(settings.cwd / program) if "/" in program else program
    if not shutil.which(path, path=settings.env.get("PATH")):
        raise ProgramUnavailable(
            f"{program} was not found. Install Claude Code with "
            "`npm install -g @anthropic-ai/claude-code`, or set `command` to its path."
        )
    command = [*settings.command, "auth", "status"]
    process = await Process.start(command, settings.env, settings.cwd, settings.secrets)
    try:
        process.stdin.close()
        output = await asyncio.wait_for(process.stdout.read(), _CHECK_SECONDS)
        signed_in = json.loads(output[output.find(b"{") :])["loggedIn"]
    except (TimeoutError, ValueError, KeyError):
        raise ProgramUnavailable(
            f"`{shlex.join(command)}` gave no status ({await process.crash()}). "
            "Check `command`, or run `claude update`."
        ) from None
    finally:
        await process.stop()
    if not signed_in:
        raise ProgramUnavailable(f"Claude Code is signed out. {SIGN_IN}")
