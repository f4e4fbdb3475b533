"""`execute`, as a generator that asks its host for each effect: sync and async hosts share it."""

import json
from collections.abc import Collection, Generator
from typing import Any

from attrs import asdict, define, field, frozen

from ...names import listed
from ..catalog import Catalog, index_of
from ..definitions import GO_TO, Tool
from ..routes import RouteIndex
from ..scope import ScopeIndex
from ..steps import NAVIGATE, Step
from .arrival import awaited_route, guided_route, resolved
from .conditions import GUARD, RETURNS, WHEN, declared, evaluates_when, is_bound, unbound_warning
from .errors import ArgumentsRefused, ExecutionReason, ExecutionRefused, clipped, quoted
from .plan import Action, Run, path_on, planned
from .refs import Ref, read_args, read_refs

__all__ = [
    "Approve",
    "CallTool",
    "Execution",
    "ExecutionReason",
    "GetPath",
    "Ran",
    "SetPath",
    "Step",
    "execution",
]


@frozen
class GetPath:
    """Send back the session's path."""


@frozen
class SetPath:
    """Move the session to `path`."""

    path: str


@frozen
class Approve:
    """Ask the operator about each tool, with its arguments. Send back why not, or `None`."""

    uses: tuple[tuple[str, dict[str, Any]], ...]


@frozen
class CallTool:
    """Call the function bound under `name`. Send back its result, or throw its exception in."""

    name: str
    step: Step
    args: dict[str, Any]


@frozen
class Ran:
    """Log that a tool has run at `path`, or why it failed."""

    tool: str
    path: str
    args: dict[str, Any]
    results: list[Any]
    reason: ExecutionReason | None = None


@frozen(kw_only=True)
class Execution:
    """How a call to `execute` went.

    `results` has a value for each step that ran, and `ran` has those steps' ids. Unless `done`,
    `error` says what to do, and `remaining` has the refs to resume with, under the same `args`.
    `skipped` has the ids of the steps passed over, and `guidance` is that of the last tool.
    """

    done: bool
    path: str
    results: list[Any] = field(factory=list)
    ran: list[str] = field(factory=list)
    remaining: list[str | dict[str, Any]] = field(factory=list)
    error: str | None = None
    reason: ExecutionReason | None = None
    skipped: list[str] = field(factory=list)
    warnings: list[str] = field(factory=list)
    guidance: list[dict[str, str]] = field(factory=list)
    exception: Exception | None = field(default=None, eq=False, repr=False)

    def __str__(self) -> str:
        ran = f"ran {listed(self.ran)}" if self.ran else "ran nothing"
        return f"{ran}; now at {self.path}" if self.done else f"{ran}; {self.reason}: {self.error}"


def execution(
    catalog: Catalog,
    refs: object,
    args: object,
    bound: Collection[str],
    resume: str = "execute `remaining`",
) -> Generator[GetPath | SetPath | Approve | CallTool | Ran, Any, Execution]:
    """Run the steps that `refs` name, in order. `bound` has the names of the bound functions.

    `resume` is how an error tells the caller to go on.
    """
    index = index_of(catalog)
    asked: list[Ref] = []
    progress = _Progress()
    try:
        asked = read_refs(refs)
        runs = planned(index, asked, read_args(args), bound)
    except ExecutionRefused as fault:
        here: str = yield GetPath()
        if len(asked) == 1 and asked[0].name in index.tools:
            yield Ran(asked[0].name, here, {}, [], fault.reason)
        return progress.stopped(here, asked, fault.reason, fault.detail)

    for run in runs:
        tool = run.tool
        began: str = yield GetPath()
        if not index.offers(tool, began):
            detail = _out_of_scope(index, tool, began, resume, progress.ran)
            yield Ran(tool.name, began, run.args, [], ExecutionReason.OUT_OF_SCOPE)
            return progress.stopped(began, asked[run.ref :], ExecutionReason.OUT_OF_SCOPE, detail)
        # All are asked for before any runs, since a handler that waits for one is run again.
        ahead = runs if run is runs[0] else ()
        uses = [(each.tool.name, _copy(each.args)) for each in ahead if each.tool.approve]
        if uses and (refusal := (yield Approve(tuple(uses)))) is not None:
            yield Ran(uses[0][0], began, uses[0][1], [], ExecutionReason.REFUSED)
            return progress.stopped(began, asked, ExecutionReason.REFUSED, refusal)
        first = len(progress.results)
        try:
            yield from _run_tool(index, run, began, bound, progress)
        except _StepFailed as failed:
            step, error = failed.step, failed.error
            if isinstance(error, ArgumentsRefused):
                # `bad_args` promises that nothing ran.
                reason = ExecutionReason.FAILED if progress.ran else ExecutionReason.BAD_ARGS
                yield Ran(tool.name, began, run.args, [], reason)
                detail = f"the arguments do not fit {tool.name}: {clipped(str(error))}"
                return progress.stopped(began, asked[run.ref :], reason, detail)
            yield Ran(tool.name, began, run.args, progress.results[first:], ExecutionReason.FAILED)
            if step.index < 0 and step.op == RETURNS and run.actions:
                path = yield GetPath()
                advice = "Its steps are done, so do not repeat them: read the result another way."
                rest = asked[run.actions[-1].ref + 1 :]
            else:
                path, advice = yield from _after_failure(index, tool, began, resume)
                rest = _rest(asked, run, step.index)
            cause = clipped(f"{type(error).__name__}: {error}".removesuffix(": "))
            detail = f"{step.id} raised {cause}. {advice}"
            return progress.stopped(path, rest, ExecutionReason.FAILED, detail, error)
        yield Ran(tool.name, began, run.args, progress.results[first:])
    guidance = runs[-1].tool.guidance if runs and runs[-1].reaches_end else ()
    return Execution(
        done=True,
        path=(yield GetPath()),
        guidance=[asdict(each, filter=lambda _, value: bool(value)) for each in guidance],
        **asdict(progress, recurse=False),
    )


_Effects = Generator[GetPath | SetPath | CallTool, Any, Any]


@define
class _Progress:
    """What a call has done so far."""

    results: list[Any] = field(factory=list)
    ran: list[str] = field(factory=list)
    skipped: list[str] = field(factory=list)
    warnings: list[str] = field(factory=list)

    def add(self, step: Step, result: Any) -> None:
        self.results.append(result)
        self.ran.append(step.id)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def stopped(
        self,
        path: str,
        rest: list[Ref],
        reason: ExecutionReason,
        error: str,
        exception: Exception | None = None,
    ) -> Execution:
        return Execution(
            done=False,
            path=path,
            remaining=[ref.to_json() for ref in rest],
            error=error,
            reason=reason,
            exception=exception,
            **asdict(self, recurse=False),
        )


class _StepFailed(Exception):
    def __init__(self, step: Step, error: Exception) -> None:
        self.step = step
        self.error = error


def _call(function: str, step: Step, args: dict[str, Any]) -> _Effects:
    try:
        return (yield CallTool(function, step, _copy(args)))
    except Exception as error:
        raise _StepFailed(step, error) from None


def _run_tool(
    index: ScopeIndex, run: Run, began: str, bound: Collection[str], progress: _Progress
) -> _Effects:
    tool, already_applied = run.tool, False
    if run.whole and (guard := declared(tool, GUARD)):
        if is_bound(GUARD, index, bound):
            already_applied = yield from _call(GUARD, Step(tool.name, -1, _copy(guard)), run.args)
        else:
            progress.warn(unbound_warning(tool.name, GUARD))

    if already_applied:
        progress.skipped += [f"{tool.name}.{action.index}" for action in run.actions]
        progress.warn(f"{tool.name} was already applied (its guard holds), so no step of it ran")
    else:
        ran_before = len(progress.ran)
        for action in run.actions:
            yield from _run_step(index, tool, action, began, progress)
        route = guided_route(index, tool) if run.reaches_end else None
        # A bound function that moved the session knows better than the guidance.
        if route and len(progress.ran) > ran_before and (yield GetPath()) == began:
            yield from _arrive(route, path_on(route, {}))

    if run.reaches_end and (returns := declared(tool, RETURNS)):
        if is_bound(RETURNS, index, bound):
            step = Step(tool.name, -1, _copy(returns))
            progress.add(step, (yield from _call(RETURNS, step, run.args)))
        else:
            progress.warn(unbound_warning(tool.name, RETURNS))


def _run_step(
    index: ScopeIndex, tool: Tool, action: Action, began: str, progress: _Progress
) -> _Effects:
    step = _step(tool, action)
    if action.skipped or (
        action.asks_when and not (yield from _call(WHEN, _step(tool, action), action.args))
    ):
        progress.skipped.append(step.id)
        return
    if step.get(WHEN) is not None and not (action.asks_when or evaluates_when(tool, step)):
        progress.warn(unbound_warning(step.id, WHEN))

    destination = result = action.destination
    route, is_navigate = awaited_route(step, index.routes), step.op == NAVIGATE
    before = (yield GetPath()) if destination and not (route or is_navigate) else began
    if action.function is not None:
        result = yield from _call(action.function, step, action.args)
    if destination is not None:
        if is_navigate:
            yield SetPath(destination)
        elif route:
            yield from _arrive(route, destination)
        elif (yield GetPath()) == before:  # else the function followed a redirect
            yield SetPath(resolved(destination, before))
    progress.add(step, result)


def _arrive(route: str, path: str) -> _Effects:
    """A session that is already on the route keeps its path, which may be more exact."""
    if not RouteIndex([(route, route)]).matching((yield GetPath())):
        yield SetPath(path)


def _step(tool: Tool, action: Action) -> Step:
    own = _copy(tool.steps[action.index])
    if own["op"] == NAVIGATE and action.destination is not None:
        own["path"] = action.destination
    return Step(tool.name, action.index, own)


def _copy(plain: dict[str, Any]) -> dict[str, Any]:
    """Whatever a bound function does to its copy, the catalog and later steps are unharmed."""
    copy: dict[str, Any] = json.loads(json.dumps(plain))
    return copy


def _after_failure(
    index: ScopeIndex, tool: Tool, began: str, resume: str
) -> Generator[GetPath | SetPath, Any, tuple[str, str]]:
    """The session's path once a step has failed, and how to resume from it."""
    path: str = yield GetPath()
    if index.offers(tool, path):
        return path, f"To try again, {resume}."
    if tool.atomic:
        # It can only start over, and only from its own view.
        yield SetPath(began)
        return began, f"The session is back at {quoted(began)}; to try again, {resume}."
    return path, f"To try again, navigate back to {quoted(began)}, then {resume}."


def _rest(asked: list[Ref], run: Run, step: int) -> list[Ref]:
    failed = next((action for action in run.actions[1:] if action.index == step), None)
    if run.tool.atomic or failed is None:
        return asked[run.ref :]
    unfinished = [
        Ref(f"{run.tool.name}.{action.index}", asked[failed.ref].args)
        for action in run.actions
        if action.ref == failed.ref and action.index >= failed.index
    ]
    return unfinished + asked[failed.ref + 1 :]


def _out_of_scope(index: ScopeIndex, tool: Tool, path: str, resume: str, ran: list[str]) -> str:
    tried = {step.rpartition(".")[0] for step in ran}
    leads = [
        near.name
        for near in index.scope(path).tools
        if near.distance == 0
        and near.name not in tried
        and any(guidance.tool == tool.name for guidance in index.tools[near.name].guidance)
    ]
    way = f"Get there first (guidance leads to it from {listed(leads)})" if leads else "Go there"
    if GO_TO in index.tools and index.tools[GO_TO].view is None:
        way = f"Call {GO_TO} with that view"
    return (
        f"{tool.name} runs only on the view {tool.view} ({index.routes[tool.view or '']}), and the "
        f"session is at {quoted(path)}. {way}, then {resume}."
    )
