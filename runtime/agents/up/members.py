"""The agents of a file: making their handlers, checking their programs, joining and stopping."""

import asyncio
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

from callboard.actors.config import Config
from callboard.actors.errors import CallboardError, ConfigError
from callboard.agents.account import settle_earlier_run
from callboard.agents.workspace.repository import Repository
from callboard.api.runtime import AsyncRuntime
from callboard.api.session import AsyncSession, operations_of
from callboard.core.base import validation
from callboard.core.config.agent_spec import AgentSpec
from callboard.models.loops import in_task
from callboard.server.project.require_extra import MissingExtra
from callboard.server.user_tools import blaming

from .gate import Gate, Handler
from .terminal import say_lines

_CLASSES = {"claude": "ClaudeCode", "codex": "Codex", "acp": "Acp"}
_EXTRA_MODULES = ("acp", "genai_prices")
_SETTINGS = ("command", "model", "prompt", "allow", "env", "cwd", "worktree", "timeout")
_WAITS = ("idle", "permission_timeout")
_CHECKS_AT_ONCE = 8
_SPARE_WORKERS = 32
_JOBS_AT_ONCE = 8  # for an agent with worktrees, which has a program for each
_FINISH_SECONDS = 2  # for a handler to return once its session is closed


class Members:
    def __init__(self, specs: Mapping[str, AgentSpec]) -> None:
        """It starts no program, and writes nothing."""
        self.specs = specs
        self._sessions: list[AsyncSession] = []
        self._programs: dict[str, Any] = {
            alias: _program_of(spec) for alias, spec in specs.items() if spec.run != "python"
        }
        self._handlers: dict[str, Handler] = {
            alias: self._programs.get(alias) or _function_of(spec) for alias, spec in specs.items()
        }

    @property
    def workers(self) -> int:
        return _SPARE_WORKERS + sum(map(_concurrency_of, self.specs.values()))

    def check(self) -> dict[str, str]:
        """Why each agent's cost may be unknown. Raises for all the programs that cannot run."""
        alike: dict[str, list[str]] = {}
        for alias in self._programs:
            spec = self.specs[alias]
            program = spec.run, spec.command, spec.model, sorted(spec.env.items())
            alike.setdefault(repr((program, spec.cwd, spec.worktree)), []).append(alias)
        with ThreadPoolExecutor(_CHECKS_AT_ONCE) as pool:
            checks = [(each, pool.submit(self._programs[each[0]].check)) for each in alike.values()]
        unknown: dict[str, str] = {}
        problems: dict[str, list[str]] = {}
        for aliases, check in checks:
            try:
                if why := check.result():
                    unknown |= dict.fromkeys(aliases, why)
            except CallboardError as error:
                problems.setdefault(str(error), []).extend(aliases)
        if problems:
            lines = (f"{', '.join(aliases)}: {problem}" for problem, aliases in problems.items())
            raise ConfigError("\n".join(lines))
        return unknown

    async def try_workspace(self, runtime: AsyncRuntime, say: Callable[[str], None]) -> None:
        """Raises `ConfigError` if `setup` or `test` cannot run."""
        own = [self._programs[alias].settings for alias, s in self.specs.items() if s.worktree]
        if own:
            # Its modules need the agents extra, which a team of Python agents may lack.
            from callboard.agents.workspace.first_run import first_run
            from callboard.agents.workspace.project import Project

            board = operations_of(runtime.operator).live
            agents = [(Repository.at(settings.cwd), settings) for settings in own]
            for project in Project.all_of(board.engine.view.config.workspace, agents):
                board.first_runs |= await first_run(board, project, partial(say_lines, to=say))

    async def join(self, runtime: AsyncRuntime, gate: Gate) -> None:
        """Every card is on the board before any handler runs, since it may write to a peer."""
        for spec in self.specs.values():
            # With no policy, it would keep the one that an earlier file gave it.
            inbound: Any = spec.inbound or "accept"
            card = await runtime.join(
                spec.alias,
                title=spec.title,
                role=spec.role,
                skills=spec.skills,
                groups=spec.groups,
                inbound=inbound,
            )
            # The gate hides a handler's own `after_join`.
            await in_task(settle_earlier_run(operations_of(card)))
            await card.close()
        for alias, spec in self.specs.items():
            handler: Any = gate.around(self._handlers[alias])
            handler.one_call_per_job = spec.worktree
            session = await runtime.join(
                alias,
                on_message=handler,
                retries=spec.retries,
                timeout=None if alias in self._programs else spec.timeout,
                concurrency=_concurrency_of(spec),
            )
            self._sessions.append(session)
            if spec.worktree:
                await in_task(self._programs[alias].after_join(operations_of(session)))

    async def stop(self, runtime: AsyncRuntime) -> None:
        """Closing a session interrupts its turn and keeps its mail.

        When it returns, each ended job's `BranchClosed` is in the log.
        """
        try:
            await asyncio.gather(*(session.close() for session in self._sessions))
            with suppress(TimeoutError):
                await runtime.settle(_FINISH_SECONDS)
        finally:
            if self._programs:
                loop = asyncio.get_running_loop()
                with ThreadPoolExecutor(len(self._programs)) as pool:
                    closes = (program.close for program in self._programs.values())
                    await asyncio.gather(*(loop.run_in_executor(pool, each) for each in closes))
        if any(spec.worktree for spec in self.specs.values()):
            from callboard.agents.workspace.keeper import Keeper

            if (keeper := Keeper.of(operations_of(runtime.operator).engine)) and keeper.loose_work:
                say_lines(keeper.loose_work)


def unknown_costs(unknown: Mapping[str, str], config: Config, job_budget: bool) -> Iterator[str]:
    """A warning for the agents that a cost budget covers, but may not be able to stop."""
    by_reason: dict[str, list[str]] = {}
    for alias, why in unknown.items():
        own = config.sessions[alias].budget if alias in config.sessions else None
        if job_budget or any(each and each.cost is not None for each in (config.budget, own)):
            by_reason.setdefault(why, []).append(alias)
    for why, aliases in by_reason.items():
        yield (
            f"warning: a cost budget may not stop {', '.join(aliases)}: {why.rstrip('.')}. "
            "Limit turns as well."
        )


def _program_of(spec: AgentSpec) -> Any:
    if missing := [name for name in _EXTRA_MODULES if find_spec(name) is None]:
        raise MissingExtra(
            f"run: {spec.run} needs the agents extra ({', '.join(missing)} not found): "
            "in callboard's source folder, run pip install '.[agents]'"
        )
    kind = getattr(importlib.import_module("callboard.agents"), _CLASSES[spec.run])
    return kind(**{name: getattr(spec, name) for name in (*_SETTINGS, *_WAITS)})


def _function_of(spec: AgentSpec) -> Handler:
    module, _, name = (spec.handler or "").partition(":")
    folder = spec.cwd
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    with blaming(f"agents.{spec.alias}.handler: could not import {module} from {folder}"):
        function: Handler | None = getattr(importlib.import_module(module), name, None)
    if not callable(function):
        raise ConfigError(f"agents.{spec.alias}.handler: {module} has no function {name}")
    return validation.function(f"agents.{spec.alias}.handler", function, "session", "message")


def _concurrency_of(spec: AgentSpec) -> int:
    return _JOBS_AT_ONCE if spec.worktree else spec.concurrency
