"""How Claude Code is started, and whether it can be."""

import asyncio
import json
import shlex
import shutil
from collections.abc import Mapping
from typing import Self

from attrs import field, frozen

from callboard.models.conversation_files import ConversationFiles

from ..driver import MCP_SERVER, TOKEN_VARIABLE, ProgramUnavailable, Settings
from ..process import Process
from .hooks import confined_hooks
from .memory import read_memory
from .own_setup import OwnSetup
from .permissions import Policy, chooses_permission_mode
from .places import Places, config_folder
from .sandbox import SERVERS_FILE, SETTINGS_FILE, Sandbox

SIGN_IN = "Run `claude auth login`, or set ANTHROPIC_API_KEY."
_CHECK_SECONDS = 60
_ABOUT_THE_SANDBOX = (
    "In the sandbox, commands have no network, and git can only read. `dangerouslyDisableSandbox` "
    "stops your work until a person answers, so use it only if the task cannot be done without. "
    "The empty dotfiles that commands see, such as .bashrc, are the sandbox's own: leave them."
)

# Each of these features makes model requests that no mail asked for.
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_CRON": "1",
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
    "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "0",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # and this one writes outside the agent's folder
}
# These wait for a person at its terminal, work on after the turn, or go round the board or
# the sandbox.
_WITHHELD_TOOLS = (
    "AskUserQuestion",
    "EnterPlanMode",
    "EnterWorktree",
    "ExitPlanMode",
    "ExitWorktree",
    "ListAgents",
    "Monitor",
    "ScheduleWakeup",
    "SendMessage",
    "Workflow",
)


@frozen
class Launch:
    """What is worked out once for a run, before its process starts."""

    policy: Policy
    instructions: str
    _arguments: tuple[str, ...]
    _env: Mapping[str, str] = field(repr=False)

    @classmethod
    def prepare(cls, settings: Settings, places: Places, mcp_url: str) -> Self:
        """It writes the files in `places.generated`. Blocks."""
        places.clear_placeholders()
        own = OwnSetup.read(settings, places)
        sandbox, folder = Sandbox.of(settings, places, own), places.generated
        variables = _VARIABLES | {
            "CLAUDE_CODE_TMPDIR": str(places.temporary),
            "CLAUDE_ENV_FILE": str(folder / "preamble.sh"),
        }
        overrides = {
            **own.settings,
            **sandbox.settings(own.settings, settings.allow),
            # Here too, since the user's settings override the environment.
            "env": {**own.settings.get("env", {}), **variables},
        }
        if settings.confinement.worktree:
            overrides["hooks"] = confined_hooks(own.settings.get("hooks", {}), settings, sandbox)
        if not (sandbox.is_on and settings.confinement.worktree):
            overrides["disableSkillShellExecution"] = True  # which no hook is asked about
        servers = {**own.servers, MCP_SERVER: _board_server(mcp_url)}
        (folder / "preamble.sh").write_text(sandbox.preamble(settings), "utf-8", "surrogateescape")
        (folder / SETTINGS_FILE).write_text(json.dumps(overrides))
        (folder / SERVERS_FILE).write_text(json.dumps({"mcpServers": servers}))
        arguments = [
            "--print",
            "--verbose",
            "--input-format=stream-json",
            "--output-format=stream-json",
            "--include-partial-messages",
            "--permission-prompt-tool=stdio",
            "--setting-sources=",
            f"--settings={folder / SETTINGS_FILE}",
            f"--mcp-config={folder / SERVERS_FILE}",
            *(f"--plugin-dir={plugin}" for plugin in own.write_plugins(folder)),
            f"--disallowedTools={','.join(_WITHHELD_TOOLS)}",
        ]
        if not chooses_permission_mode(settings):
            arguments.append("--permission-mode=default")
        if settings.model:
            arguments.append(f"--model={settings.model}")
        told = [read_memory(places, sandbox.hides), settings.instructions]
        if sandbox.is_on:
            told.append(_ABOUT_THE_SANDBOX)
        return cls(
            Policy(settings, sandbox, tuple(own.settings["permissions"]["deny"])),
            "\n\n".join(told),
            tuple(arguments),
            {**settings.env, **variables},
        )

    async def start_process(self, conversation_flag: str) -> Process:
        settings = self.policy.settings
        command = [*settings.command, *self._arguments, conversation_flag]
        return await Process.start(command, self._env, settings.cwd, settings.secrets)


def _board_server(url: str) -> dict[str, object]:
    return {
        "type": "http",
        "url": url,
        # Claude Code expands the variable, so the token is in no file.
        "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"},
        "alwaysLoad": True,
        "timeout": 24 * 3600 * 1000,  # in ms: the board's tools keep their own time limits
    }


def files_of(settings: Settings, conversation: str) -> ConversationFiles:
    folder = config_folder(settings) / "projects"
    return ConversationFiles(program="claude", folder=str(folder), id=conversation)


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
