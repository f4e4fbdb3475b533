"""Runs a scenario's steps on the real runtime, moving a virtual clock from timer to timer."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.config import Config
from callboard.actors.errors import CallboardError, ConfigError, LogError, RuntimeStopped
from callboard.actors.messages import CALLBOARD
from callboard.actors.names import listed
from callboard.actors.revisions import LATEST
from callboard.api.virtual_board import REAL_TIMEOUT, Stuck, VirtualBoard
from callboard.core.base import validation
from callboard.core.config.board import ConfigSource, load_config
from callboard.core.config.load import Field, Source
from callboard.core.engine.drivers.virtual_time import Task
from callboard.core.engine.effects import Operation
from callboard.core.log.copying import copy_log
from callboard.core.log.location import Database, location_of
from callboard.core.views.views import Views

from . import actual_values
from .reader import Handlers, Scenario, Step, load_scenario
from .result import Failure, ScenarioResult
from .run_state import Action, ActualValues, RunState

_MOST_TRACEBACKS = 3  # in one failure


def run_scenario(
    path: Source,
    config: ConfigSource = None,
    *,
    check: bool | None = None,
    log: str | os.PathLike[str] | None = None,
    handlers: Handlers | None = None,
    views: Views | None = None,
    real_timeout: float | None = REAL_TIMEOUT,
) -> ScenarioResult:
    """Run a scenario, from a file or a mapping. One that is wrongly written raises `ConfigError`.

    `config` replaces the scenario's own, and then expectations are skipped unless `check` is true.
    `log` names a new log to record the run in. `handlers` gives sessions real handlers, by alias,
    each of which may run for `real_timeout` real seconds between its waits. `views` are mounted,
    in place of the file's.
    """
    real_timeout = validation.seconds("real_timeout", real_timeout)
    scenario = load_scenario(path, handlers, views)
    settings = scenario.config if config is None else load_config(config)
    check = config is None if check is None else check
    return perform(scenario, settings, check=check, log=log, real_timeout=real_timeout)


def perform(
    scenario: Scenario,
    config: Config,
    *,
    check: bool,
    log: str | os.PathLike[str] | None = None,
    real_timeout: float | None = REAL_TIMEOUT,
) -> ScenarioResult:
    if log is not None and isinstance(database := location_of(log), Database):
        with TemporaryDirectory() as folder:  # processes cannot share virtual time
            file = Path(folder, "scenario.db")
            result = perform(scenario, config, check=check, log=file, real_timeout=real_timeout)
            copy_log(file, database)
        return result
    open_board = partial(VirtualBoard, config, start_time=scenario.start_time)
    if log is not None:
        if os.path.lexists(os.path.expanduser(log)):
            raise LogError(f"{log} already exists: a scenario starts a new log, so name a new file")
        # Try the joins without a log first, so that one that fails leaves no file.
        _Run(open_board(), config, check).perform(scenario.joins, ())
    board = open_board(log=log, real_timeout=real_timeout)
    return _Run(board, config, check).perform(scenario.joins, scenario.steps)


class _Run:
    def __init__(self, board: VirtualBoard, config: Config, check: bool) -> None:
        self.board = board
        self.run = RunState(board.operations)
        self.errors_shown = 0
        self.check = check
        self.checked = 0
        self.endless = False
        self.failures: list[Failure] = []
        # The first record was made before anyone could listen.
        at = board.driver.clock()
        configured = ev.Configured(at=at, alias=CALLBOARD, config=config, revision=LATEST)
        self.run.observe(Record(1, at, cmd.Configure(CALLBOARD, config, LATEST), (configured,)))

    def perform(self, joins: tuple[Step, ...], steps: tuple[Step, ...]) -> ScenarioResult:
        run = self.run
        try:
            errors = [(join.node.where, self._act(join).error) for join in joins]
            if problems := [f"{where}: {error}" for where, error in errors if error]:
                raise ConfigError("\n".join(problems))
            if all(map(self._step, steps)) and (busy := self.board.busy()):
                advice = "end with a `settle:` step to let that finish"
                run.note("busy", f"still at work: {listed(busy)}; {advice}")
            usage = run.view.usage()
        finally:
            self.board.close()
        raised: dict[str, list[BaseException]] = {}
        for each in self.board.errors:
            if each.alias in run.with_real_handler:
                raised.setdefault(each.alias, []).append(each.error)
        return ScenarioResult(
            failures=self.failures,
            checked=self.checked,
            usage=usage,
            heard={alias: run.heard[alias] for alias in sorted(run.sessions)},
            entries=run.entries,
            raised=raised,
            endless=self.endless,
        )

    def _step(self, step: Step) -> bool:
        """False if the scenario cannot go on."""
        found: ActualValues = {}
        if step.action:
            try:
                task = self._act(step)
            except Stuck as stuck:
                self.endless = stuck.endless
                return self._give_up(step.node, str(stuck), stuck.stack)
            found = task.value or {}
            if error := task.error:
                description = f"{type(error).__name__}: {error}"
                self.run.note("error", f"{step.node.path} raised {description}")
                if self.check and not step.should_raise:
                    hint = f"(if it should, add `expect: {{error: {type(error).__name__}}}`)"
                    return self._give_up(step.node, f"raised {description} {hint}")
                found = actual_values.of_error(error)
            elif step.label:
                self.run.labels[step.label] = found["id"]
            if "job" in found:  # as it stands now that all that was due has run
                found = actual_values.of_job(self.run, found["job"]) | found
        for check in step.checks if self.check else ():
            self.checked += 1
            expected, view = check.wanted
            value = check.find(self.run, found)
            actual = None if value is None else view(value)
            if actual != expected:
                self._fail(check.node, expected=expected, actual=actual)
        return True

    def _act(self, step: Step) -> Task[ActualValues]:
        assert step.action
        task = self.board.run(_values_of(step.action, self.run))
        if task.error and not _is_misuse(task.error):
            raise task.error
        return task

    def _give_up(self, node: Field, problem: str, stack: str | None = None) -> bool:
        self._fail(node, stack, problem=problem)
        return False

    def _fail(self, node: Field, stack: str | None = None, **details: Any) -> None:
        new, self.errors_shown = self.board.errors[self.errors_shown :], len(self.board.errors)
        real = [each for each in new if each.alias in self.run.with_real_handler]
        # One for each message, since a retry mostly repeats it.
        by_message = {(each.alias, each.id): each for each in real}.values()
        parts = [*map(str, list(by_message)[:_MOST_TRACEBACKS]), *([stack] if stack else [])]
        traceback = "\n".join(parts) or None
        self.failures.append(
            Failure(where=node.where, line=node.line, traceback=traceback, **details)
        )


def _values_of(action: Action, run: RunState) -> Operation[ActualValues]:
    """Calls the action inside the task, so that whatever it raises is the task's error."""
    return (yield from action(run)) or {}


def _is_misuse(error: Exception) -> bool:
    """Something that a scenario may provoke, unlike a fault in the runtime or its log."""
    fault = isinstance(error, RuntimeStopped | LogError)
    return isinstance(error, CallboardError | TimeoutError) and not fault
