"""The public handlers, and their options."""

import os
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from callboard.actors.errors import BadArgument
from callboard.actors.messages import Message
from callboard.api.session import Session, operations_of
from callboard.core.base import validation
from callboard.core.base.extras import needs_extra
from callboard.core.engine.effects import Operation, RunInThread
from callboard.core.operations.joining import JoinAware
from callboard.core.operations.program_ban import current_ban
from callboard.core.operations.session import SessionOperations
from callboard.models.loops import on_programs_loop
from callboard.server.project.git import GitError
from callboard.testing.rerunning.session import RerunOperations

from .account import settle_earlier_run
from .driver import ProgramDriver, Settings
from .workspace.repository import Repository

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
            from .host import Host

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
        self._host = Host(self._options)
        self.one_call_per_job = self._options.worktree

    @property
    def settings(self) -> Settings:
        return self._options.settings

    def __call__(self, session: Session, message: Message) -> object:
        operations = operations_of(session)
        if ban := operations.ban if isinstance(operations, RerunOperations) else current_ban.get():
            ban.refuse(type(self).__name__)
        return on_programs_loop(self._host.handle(session, message))

    def after_join(self, session: SessionOperations) -> Operation[None]:
        """A job that was cut short may need no further turn, but only its tests, or its cost."""
        if current_ban.get() or isinstance(session, RerunOperations):
            return
        yield from settle_earlier_run(session)
        if self._options.worktree:
            with suppress(GitError):  # `check` and its first turn say so
                yield RunInThread(lambda: on_programs_loop(self._host.join_keeper(session)))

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
            Repository.checked(options.settings.cwd)
        return on_programs_loop(options.driver.check(options.settings))

    def close(self) -> None:
        """Stop its programs now, and wait for that, and until ended jobs have no worktrees.

        That also happens by itself when its board stops.
        """
        on_programs_loop(self._host.close())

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
