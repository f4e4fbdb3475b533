"""Reads a scenario file. Every mistake that shows without running it is reported at once."""

from attrs import frozen

from callboard.actors.config import Config
from callboard.actors.names import session_alias_of

from ..files.config import read_config
from ..files.document import Node, Source, load
from . import board_steps, mail_steps, tool_steps  # noqa: F401 (they fill OPERATIONS)
from .cast import Cast
from .expectations import Check, expects_error, read_board_checks, read_step_checks
from .operations import OPERATIONS
from .stage import Action


@frozen
class Step:
    node: Node
    action: Action | None = None
    checks: tuple[Check, ...] = ()
    label: str = ""
    should_raise: bool = False


@frozen
class Scenario:
    config: Config
    joins: tuple[Step, ...]
    steps: tuple[Step, ...]
    groups: tuple[str, ...]  # those that its sessions ever declare


def load_scenario(source: Source) -> Scenario:
    return load(source, _read_scenario, kind="scenario")


def _read_scenario(node: Node) -> Scenario:
    fields, cast = node.fields("config", "sessions", required=("steps",)), Cast()
    joins = [
        Step(each, board_steps.read_join(alias, each.fields(*board_steps.SESSION_KEYS), cast))
        for alias, each in fields["sessions"].entries(session_alias_of).items()
    ]
    steps = [_read_step(each, cast) for each in fields["steps"].items()]
    cast.check_mentions()
    return Scenario(read_config(fields["config"]), tuple(joins), tuple(steps), tuple(cast.groups))


def _read_step(node: Node, cast: Cast) -> Step:
    if not node.is_mapping:
        node.expected("a step, such as `wait: 5` or `settle:` (with its colon)")
        return Step(node)
    fields = node.fields(*OPERATIONS, "expect", "as")
    names = [name for name in fields if name in OPERATIONS]
    for name in names[1:]:
        fields[name].problem(f"this step is already a `{names[0]}`: start a new one with `- `")
    if not names:
        if len(fields) < len(node.entries()):
            return Step(node)  # its operation is misspelled, which has been reported
        if list(fields) != ["expect"]:
            node.problem(f"this step does nothing: add `expect`, or one of {', '.join(OPERATIONS)}")
        return Step(node, checks=tuple(read_board_checks(fields["expect"], cast)))

    name, expect = names[0], fields["expect"]
    operation = OPERATIONS[name]
    action = operation.read(fields[name], cast)
    checks = read_step_checks(expect, cast, operation.expects)
    if label := fields["as"].name():
        if not operation.gives_message:
            fields["as"].problem(f"`{name}` gives no message to label: remove `as`")
        elif label in cast.labels:
            fields["as"].problem(f"an earlier step is labelled {label!r}: choose another label")
        cast.labels[label] = None
    return Step(fields[name], action, tuple(checks), label, expects_error(expect))
