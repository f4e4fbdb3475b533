"""The public handlers, and their options."""

import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from callboard.actors.errors import BadArgument
from callboard.actors.messages import Message
from callboard.api.session import Session, operations_of
from callboard.core.base import validation
from callboard.core.base.extras import needs_extra
from callboard.core.engine.effects import Operation
from callboard.core.operations.board import JoinAware
from callboard.core.operations.program_ban import current_ban
from callboard.core.operations.session import SessionOperations
from callboard.models.loops import on_programs_loop
from callboard.testing.rerunning.session import RerunOperations

from .account import settle_earlier_run
from .driver import ProgramDriver, Settings
from .worktrees import check_repository

if TYPE_CHECKING:
    from .agent import Agent

IDLE_SECONDS = 300
PERMISSION_SECONDS = 300


class _Handler(JoinAware):
    def __init__(
        self,
        *,
        command: str | Iterable[str] | None = None,
        model: str | None = None,
        prompt: str | None = None,
        allow: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        worktree: bool = False,
        timeout: float | None = None,
        idle: float | None = IDLE_SECONDS,
        permission_timeout: float | None = PERMISSION_SECONDS,
    ) -> None:
        """`timeout` is for one turn. The program is stopped after `idle` seconds without mail."""
        with needs_extra("agents"):
            from .agent import Options

            driver = self._driver()
        if isinstance(allow, str):
            raise validation.wrong("allow", allow, "a list of rules, such as ['Edit']")
        if not all(isinstance(each, str) for pair in (env or {}).items() for each in pair):
            raise BadArgument("env must map text to text: put numbers in quotes")
        if timeout == 0:
            raise BadArgument("a timeout of 0 would fail every turn: use None for no limit")
        settings = Settings(
            command=_command(command) or driver.default_command,
            cwd=Path(cwd or ".").expanduser().resolve(),
            env={**os.environ, **(env or {})},
            secret_names=tuple(env or ()),
            model=validation.label("model", model),
            instructions=validation.text("prompt", prompt or ""),
            allow=tuple(validation.text("each rule of allow", rule) for rule in allow),
        )
        if not settings.command:
            raise BadArgument(
                "give the command that starts the agent, such as ['my-agent', '--acp']"
            )
        self._options = Options(
            driver=driver,
            settings=settings,
            worktree=validation.flag("worktree", worktree),
            timeout=validation.seconds("timeout", timeout),
            idle=validation.seconds("idle", idle),
            permission_timeout=validation.seconds("permission_timeout", permission_timeout),
        )
        self._agents: dict[tuple[object, str], Agent] = {}  # by board and alias
        self._lock = Lock()

    def __call__(self, session: Session, message: Message) -> object:
        from .agent import Agent

        operations = operations_of(session)
        if ban := operations.ban if isinstance(operations, RerunOperations) else current_ban.get():
            ban.refuse(type(self).__name__)
        key = operations.engine, session.alias
        with self._lock:
            self._agents = {k: each for k, each in self._agents.items() if not each.is_over()}
            agent = self._agents.get(key) or self._agents.setdefault(key, Agent(self._options))
        return on_programs_loop(agent.handle(session, message))

    def after_join(self, session: SessionOperations) -> Operation[None]:
        """A job that was cut short may end with no further turn, and its cost must be right."""
        if not current_ban.get():
            yield from settle_earlier_run(session)

    def check(self) -> str | None:
        """Raise `ProgramUnavailable` if the program is missing or signed out. It calls no model.

        If a cost budget may not be able to stop this agent, it returns why. A rerun needs no
        program, so there it checks nothing.
        """
        if current_ban.get():
            return None
        options = self._options
        if not options.settings.cwd.is_dir():
            raise BadArgument(f"{options.settings.cwd} is not a folder: make it, or change cwd")
        if options.worktree:
            check_repository(options.settings.cwd)
        return on_programs_loop(options.driver.check(options.settings))

    def close(self) -> None:
        """Stop the program now, and wait for that. It also stops by itself when its board does."""
        with self._lock:
            agents = list(self._agents.values())
        for agent in agents:
            on_programs_loop(agent.close())

    def _driver(self) -> type[ProgramDriver]:
        raise NotImplementedError


class ClaudeCode(_Handler):
    """A handler that gives each turn's mail to Claude Code."""

    def _driver(self) -> type[ProgramDriver]:
        from .claude.driver import ClaudeDriver

        return ClaudeDriver


class Codex(_Handler):
    """A handler that gives each turn's mail to Codex."""

    def _driver(self) -> type[ProgramDriver]:
        from .codex.driver import CodexDriver

        return CodexDriver


class Acp(_Handler):
    """A handler that gives each turn's mail to `command`, an agent that speaks ACP."""

    def _driver(self) -> type[ProgramDriver]:
        from .acp.driver import AcpDriver

        return AcpDriver


def _command(given: str | Iterable[str] | None) -> tuple[str, ...]:
    try:
        words = shlex.split(given) if isinstance(given, str) else given or ()
    except ValueError as error:
        raise BadArgument(f"cannot split command ({error}): give it as a list of words") from None
    return tuple(map(os.fspath, words))
