"""Checks a whole call before any of it runs, and lays it out as runs of steps."""

from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from typing import Any
from urllib.parse import quote

from attrs import define, field

from ...errors import BadArgument
from ..definitions import GO_TO, Tool
from ..routes import checked_path, is_parameter, segments_of, without_query
from ..scope import ScopeIndex
from ..steps import CALL, NAVIGATE
from ..templates import MISSING, filled, names_in, text_of, value_of
from .arguments import arguments_for, faults_in
from .arrival import awaited_route, goto_url
from .conditions import GUARD, RETURNS, WHEN, declared, is_bound, is_skipped
from .errors import ExecutionReason, quoted, refuse_any
from .refs import MOST_STEPS, Ref, fragment_named, unknown_ref_detail


@define
class Action:
    """One step of a run."""

    index: int
    ref: int  # the place in the call of the ref that asked for it
    args: dict[str, Any]
    function: str | None = None
    destination: str | None = None
    skipped: bool = False
    asks_when: bool = False  # the function bound as `when` says whether it runs


@define
class Run:
    """A tool named whole, or fragments of one tool that follow each other in rising order."""

    tool: Tool
    ref: int
    args: dict[str, Any]
    actions: list[Action] = field(factory=list)

    @property
    def whole(self) -> bool:
        return len(self.actions) == len(self.tool.steps)

    @property
    def reaches_end(self) -> bool:
        return self.whole or self.actions[-1].index == len(self.tool.steps) - 1


def planned(
    index: ScopeIndex, refs: list[Ref], args: dict[str, Any], bound: Collection[str]
) -> list[Run]:
    """Raises `ExecutionRefused`. The rules apply in this order."""
    runs = _laid_out(index, refs, args, bound)
    refuse_any(ExecutionReason.UNBOUND, _unbound(index, _choose_functions(index, runs, bound)))
    refuse_any(ExecutionReason.BAD_ARGS, _argument_faults(runs))
    refuse_any(ExecutionReason.BAD_ARGS, _choose_destinations(index, runs))
    return runs


def functions_needed(
    index: ScopeIndex, refs: list[Ref], args: dict[str, Any], bound: Collection[str]
) -> set[str]:
    """The names that the call would use among `bound`, and those that it lacks.

    Raises `ExecutionRefused` if no function could make it run.
    """
    runs = _laid_out(index, refs, args, bound)
    names = set(_choose_functions(index, runs, bound))
    for run in runs:
        names.update(action.function for action in run.actions if action.function)
        asked = {
            WHEN: any(action.asks_when for action in run.actions),
            GUARD: run.whole and declared(run.tool, GUARD),
            RETURNS: run.reaches_end and declared(run.tool, RETURNS),
        }
        names.update(key for key in asked if asked[key] and is_bound(key, index, bound))
    return names


def unknown_refs(index: ScopeIndex, refs: list[Ref]) -> list[str]:
    names = (ref.name for ref in refs)
    return [n for n in names if n not in index.tools and not fragment_named(n, index.tools)]


def _laid_out(
    index: ScopeIndex, refs: list[Ref], args: dict[str, Any], bound: Collection[str]
) -> list[Run]:
    unknown = (unknown_ref_detail(name, index.tools) for name in unknown_refs(index, refs))
    refuse_any(ExecutionReason.UNKNOWN_REF, unknown)
    refuse_any(ExecutionReason.BAD_REFS, _too_many_steps(index, refs))
    runs = _runs(index, refs, args)
    refuse_any(ExecutionReason.ATOMIC, _split_atomic_tools(runs))
    _choose_skips(runs, when_is_bound=is_bound(WHEN, index, bound))
    return runs


def _too_many_steps(index: ScopeIndex, refs: list[Ref]) -> Iterator[str]:
    tools = (index.tools.get(ref.name) for ref in refs)
    steps = sum(len(tool.steps) if tool and tool.steps else 1 for tool in tools)
    if steps > MOST_STEPS:
        yield f"the call has {steps} steps; the limit is {MOST_STEPS}: split it into several"


def _runs(index: ScopeIndex, refs: list[Ref], shared: dict[str, Any]) -> list[Run]:
    runs: list[Run] = []
    for place, ref in enumerate(refs):
        fragment = fragment_named(ref.name, index.tools)
        tool = fragment[0] if fragment else index.tools[ref.name]
        args = arguments_for(tool, shared, ref.args, index.argument_names)
        if not (fragment and runs and _continues(runs[-1], *fragment)):
            runs.append(Run(tool, place, args))
        steps = [fragment[1]] if fragment else range(len(tool.steps))
        runs[-1].actions += [Action(step, place, args) for step in steps]
    return runs


def _continues(run: Run, tool: Tool, step: int) -> bool:
    return run.tool is tool and run.actions[-1].index < step


def _split_atomic_tools(runs: list[Run]) -> Iterator[str]:
    for run in runs:
        if run.tool.atomic and not run.whole:
            yield f"{run.tool.name} is atomic, so its steps run only together: use {run.tool.name}"


def _choose_skips(runs: list[Run], *, when_is_bound: bool) -> None:
    for run in runs:
        for action in run.actions:
            step = run.tool.steps[action.index]
            action.asks_when = when_is_bound and step.get(WHEN) is not None
            action.skipped = not action.asks_when and is_skipped(run.tool, step, action.args)


def _choose_functions(index: ScopeIndex, runs: list[Run], bound: Collection[str]) -> dict[str, str]:
    """Gives each action its function. Returns each name that has none, with its first step."""
    unbound: dict[str, str] = {}
    for run in runs:
        if not run.actions and declared(run.tool, RETURNS) and not is_bound(RETURNS, index, bound):
            unbound.setdefault(RETURNS, f"{run.tool.name}.{RETURNS}")  # it would do nothing at all
        for action in run.actions:
            if action.skipped:
                continue
            op = run.tool.steps[action.index]["op"]
            if op == NAVIGATE and op in index.tools:
                continue  # a function of that name is the tool's
            names = (run.tool.name, CALL) if op == CALL else (op,)
            action.function = next((name for name in names if name in bound), None)
            if action.function is None and op != NAVIGATE:
                unbound.setdefault(names[0], f"{run.tool.name}.{action.index}")
    return unbound


def _unbound(index: ScopeIndex, unbound: Mapping[str, str]) -> Iterator[str]:
    mount = "mount its Views again, or " if GO_TO in index.tools else ""
    for name, step in unbound.items():
        yield f"nothing is bound to run {step}: the host must {mount}call bind({name!r}, function)"


def _argument_faults(runs: list[Run]) -> Iterator[str]:
    for run in runs:
        if not run.actions:
            yield from faults_in(run.tool, [], run.args, whole=True)
        # Each fragment may have arguments of its own, so each ref is checked.
        for _, group in groupby(run.actions, key=lambda action: action.ref):
            actions = list(group)
            whole = run.whole and actions[0].args == run.args == run.actions[-1].args
            yield from faults_in(run.tool, [a.index for a in actions], actions[0].args, whole=whole)


def _choose_destinations(index: ScopeIndex, runs: list[Run]) -> Iterator[str]:
    """Gives each step that moves its path, and yields a detail for each that cannot have one."""
    for run in runs:
        for action in run.actions:
            step = run.tool.steps[action.index]
            if action.skipped:
                continue
            try:
                if step["op"] == NAVIGATE:
                    action.destination = destination(step, index.routes, action.args)
                elif route := awaited_route(step, index.routes):
                    action.destination = path_on(route, action.args)
                else:
                    action.destination = goto_url(run.tool, step, action.args)
            except BadArgument as error:
                yield f"{run.tool.name}.{action.index}: {error}"


def destination(step: Mapping[str, Any], routes: Mapping[str, str], args: Mapping[str, Any]) -> str:
    """Where a `navigate` step goes. Raises `BadArgument` if an argument cannot be in a path."""
    route = routes.get(step.get("view") or "") or step.get("route")
    template = step.get("path") or (None if route else step.get("url"))
    if template:
        in_segments = names_in(without_query(template))
        return checked_path(
            filled(template, lambda name: _escaped(name, args, name in in_segments))
        )
    return path_on(route or "/", args)


def path_on(route: str, args: Mapping[str, Any]) -> str:
    """A path that the route matches, with each `:name` filled where there is such an argument."""
    segments = segments_of(route)
    while segments[-1:] == ["**"]:
        segments.pop()
    for place, segment in enumerate(segments):
        if is_parameter(segment) and value_of(segment[1:], args) is not MISSING:
            segments[place] = _escaped(segment[1:], args, True)
    return checked_path("/" + "/".join(segments))


def _escaped(name: str, args: Mapping[str, Any], in_segment: bool) -> str:
    """A value as it may stand in a path: it can add no segment, query or hash, and remove none."""
    value = value_of(name, args)
    text = text_of(value)
    if isinstance(value, dict | list) or (in_segment and text in ("", ".", "..")):
        shown = "missing" if value is MISSING else quoted(value)
        raise BadArgument(
            f"the argument {name!r} is {shown}, which cannot be part of a path: "
            "give a number, or text other than '', '.' and '..'"
        )
    return quote(text, safe="")
