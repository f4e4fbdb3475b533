"""What callboard needs from an agent program. Each program's driver does only this."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

from attrs import evolve, field, frozen

from callboard.actors.errors import CallboardError
from callboard.actors.model_call import ModelCall
from callboard.core.base.hiding import Secrets
from callboard.models.conversation_files import ConversationFiles
from callboard.server.project.defaults import RUN_AGENT_TOKEN_VARIABLE

from .confinement import Confinement
from .secret_variables import secrets_in

MCP_SERVER = "callboard"  # the name under which a program knows the board's tools
TOKEN_VARIABLE = RUN_AGENT_TOKEN_VARIABLE


class ProgramUnavailable(CallboardError):
    """The program is missing or signed out. The message says how to fix that."""


class ProgramCrashed(CallboardError):
    """Its process ended or stopped making sense. Starting it again may help."""


class TurnFailed(CallboardError):
    """The program is well, but cannot do the turn: for a bad model name, say."""


@frozen(kw_only=True)
class Settings:
    command: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str] = field(repr=False)  # the whole environment
    secret_names: tuple[str, ...] = ()  # those that the agent's own `env` sets
    other_secrets: Secrets = field(factory=Secrets, eq=False)  # such as a copied .env has
    model: str | None = None
    instructions: str = ""  # added to the program's own system prompt
    allow: tuple[str, ...] = ()
    confinement: Confinement = field(factory=Confinement)

    @property
    def secrets(self) -> Secrets:
        return secrets_in(self.env, self.secret_names) | self.other_secrets


@frozen(kw_only=True)
class ToolUse:
    name: str  # as `allow` would name it
    summary: str  # its command or file, for a person to read
    arguments: Any = None  # JSON
    diff: str = ""  # of an edit, in unified form
    leaves_sandbox: bool = False
    id: str = ""  # for `tool_ended`

    def without(self, secrets: Secrets) -> "ToolUse":
        return evolve(
            self,
            summary=secrets.hide(self.summary),
            arguments=secrets.hide_within(self.arguments),
            diff=secrets.hide(self.diff),
        )


@frozen
class Permission:
    granted: bool
    reason: str = ""  # why not, for the model


class Listener(Protocol):
    """A driver calls each of these as soon as it learns of it. None of them raises."""

    async def conversation_opened(self, id: str, *, resumed: bool) -> None: ...

    def model_chosen(self, provider: str | None, model: str | None) -> None:
        """Before a request, if the program may report no cost for this model. `None` undoes it."""

    def files_found(self, files: ConversationFiles) -> None:
        """As it starts, if the program writes its model calls where they can be read back."""

    async def response_began(self, id: str, call: ModelCall) -> None:
        """If the program shows it. `call` has the input, which is billed however it ends."""

    async def used(
        self, call: ModelCall, *, cost: float | None = None, key: str | None = None
    ) -> None:
        """As each model request ends, those of subagents and compaction included.

        `cost` is the program's own figure. A call that is reported again under a `key` counts once.
        """

    async def tool_called(self, use: ToolUse) -> None:
        """Not for the board's own tools, which report themselves."""

    async def tool_ended(self, id: str, *, failed: bool, result: str) -> None:
        """Harmless for a call that was not reported, or that has ended already."""

    async def compacted(self) -> None: ...

    async def ask_permission(self, use: ToolUse) -> Permission:
        """It may take minutes, so the driver goes on reading meanwhile."""


class ProgramDriver(Protocol):
    """One run of a program. Everything is called on one event loop."""

    default_command: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Settings, listener: Listener) -> None: ...

    @classmethod
    async def check(cls, settings: Settings) -> str | None:
        """Raises `ProgramUnavailable`, and makes no model request.

        Returns why its cost may not be known, if so, such as "it may report no usage".
        """

    async def start(self, mcp_url: str, conversation: str | None) -> None:
        """Resume `conversation`, or open a new one if it is `None` or gone.

        The bearer token for `mcp_url` is in the environment, as `TOKEN_VARIABLE`.
        """

    async def run_turn(self, prompt: str) -> str | None:
        """The final text, or `None` if interrupted. All its usage has been reported by then.

        Raises `RetryLater` for a provider's rate limit, `TurnFailed` or `ProgramCrashed`.
        """

    async def steer(self, text: str) -> bool:
        """Add to the running turn. False if the model will never see it, as the turn has ended."""

    async def interrupt(self) -> None:
        """Make `run_turn` return soon. Harmless between turns, or when repeated."""

    async def close(self) -> None:
        """End the process and all that it started. Harmless at any point."""
