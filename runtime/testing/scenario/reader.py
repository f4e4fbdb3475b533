"""Reads a scenario file. Every mistake that shows without running it is reported at once."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from attrs import frozen

from callboard.actors.config import Config
from callboard.actors.errors import BadArgument
from callboard.actors.names import session_alias_of
from callboard.core.base import validation
from callboard.core.base.times import moment_of
from callboard.core.config.board import read_config
from callboard.core.config.import_handler import checked_handler
from callboard.core.config.load import Field, Source, load
from callboard.core.views.views import Views

from .declared_names import DeclaredNames
from .expectations import Check, expects_error, read_board_checks, read_step_checks
from .real_views import read_views
from .run_state import Action
from .steps import STEP_KINDS, board, kind_of


@frozen
class Step:
    node: Field
    action: Action | None = None
    checks: tuple[Check, ...] = ()
    label: str = ""
    should_raise: bool = False


@frozen
class Scenario:
    config: Config
    joins: tuple[Step, ...]  # after the mount of its views, if it has any
    steps: tuple[Step, ...]
    groups: tuple[str, ...]  # those that its sessions ever declare
    start_time: float | None


Handlers = Mapping[str, Callable[..., Any]]


def load_scenario(
    source: Source, handlers: Handlers | None = None, views: Views | None = None
) -> Scenario:
    if not isinstance(views, Views | None):
        raise validation.wrong("views", views, "a Views")
    if not isinstance(handlers, Mapping | None):
        raise validation.wrong("handlers", handlers, "a mapping of aliases to functions")
    checked = {
        session_alias_of(alias): checked_handler(f"the handler of {alias}", function)
        for alias, function in (handlers or {}).items()
    }
    return load(source, partial(_read_scenario, checked, views), kind="scenario")


def _read_scenario(handlers: Handlers, views: Views | None, node: Field) -> Scenario:
    fields = node.fields("config", "start_time", "views", "sessions", required=("steps",))
    config, names = read_config(fields["config"]), DeclaredNames(handlers)
    names.schedules.update(config.schedules)
    joins = [
        Step(each, board.read_join(alias, each.fields(*board.SESSION_KEYS), names))
        for alias, each in fields["sessions"].entries(session_alias_of).items()
    ]
    if views is None and not fields["views"].is_null:
        views = read_views(fields["views"])
    if views is not None:
        joins.insert(0, Step(fields["views"], lambda run: run.board.mount(views)))
    steps = [_read_step(each, names) for each in fields["steps"].items()]
    names.check_mentions()
    names.check_handlers(node)
    start_time = _read_time(fields["start_time"])
    return Scenario(config, tuple(joins), tuple(steps), tuple(names.groups), start_time)


def _read_time(node: Field) -> float | None:
    text = "" if node.is_null else node.text()
    try:
        return None if node.is_null or node.failed else moment_of(text).at
    except BadArgument as error:
        node.problem(str(error))
        return None


def _read_step(node: Field, names: DeclaredNames) -> Step:
    if not node.is_mapping:
        node.expected("a step, such as `wait: 5` or `settle:` (with its colon)")
        return Step(node)
    fields = node.fields(*STEP_KINDS, "expect", "as")
    kinds = [name for name in fields if name in STEP_KINDS]
    for name in kinds[1:]:
        fields[name].problem(f"this step is already a `{kinds[0]}`: start a new one with `- `")
    if not kinds:
        if len(fields) < len(node.entries()):
            return Step(node)  # its name is misspelled, which has been reported
        if list(fields) != ["expect"]:
            node.problem(f"this step does nothing: add `expect`, or one of {', '.join(STEP_KINDS)}")
        return Step(node, checks=tuple(read_board_checks(fields["expect"], names)))

    name, expect = kinds[0], fields["expect"]
    kind = kind_of(name, fields[name], names)
    action = kind.read(fields[name], names)
    checks = read_step_checks(expect, names, kind.expects)
    if label := fields["as"].name():
        if not kind.gives_message:
            fields["as"].problem(f"`{name}` gives no message to label: remove `as`")
        elif label in names.labels:
            fields["as"].problem(f"an earlier step is labelled {label!r}: choose another label")
        elif label in names.schedules:
            fields["as"].problem(f"{label!r} stands for that schedule's job: choose another label")
        names.labels[label] = None
    return Step(fields[name], action, tuple(checks), label, expects_error(expect))
