"""Steps that change who is there, the config, or the time."""

from functools import partial
from typing import Any

from callboard.actors.names import group_of, session_alias_of

from ..files.config import read_config, read_inbound
from ..files.document import Fields, Node
from ..host.steps import Steps
from .cast import Cast
from .operations import fields_of, operation
from .rules import handler_of, read_rule, read_seconds
from .stage import Action, Facts, Stage

_CARD_KEYS = ("title", "role", "skills", "groups")
SESSION_KEYS = (*_CARD_KEYS, "inbound", "on_message", "retries", "timeout", "follow")


def read_join(alias: str, fields: Fields, cast: Cast) -> Action:
    cast.aliases[alias] = None
    options: dict[str, Any] = _read_card(fields, cast) | {
        "inbound": None if fields["inbound"].is_null else read_inbound(fields["inbound"]),
        "retries": fields["retries"].integer(),
        "follow": fields["follow"].flag(),
        "takeover": fields["takeover"].flag(),
    }
    if not fields["timeout"].is_null:
        options["timeout"] = read_seconds(fields["timeout"], positive=True)
    rules = [read_rule(each, cast) for each in fields["on_message"].items()]
    has_handler = not fields["on_message"].is_null

    def join(stage: Stage) -> Steps[Facts]:
        handler = handler_of(rules) if has_handler else None
        stage.sessions[alias] = yield from stage.board.join(alias, on_message=handler, **options)
        return {}

    return join


def _read_card(fields: Fields, cast: Cast) -> dict[str, Any]:
    card: dict[str, Any] = {key: fields[key].text() for key in ("title", "role") if key in fields}
    if "skills" in fields:
        card["skills"] = fields["skills"].names()
    if "groups" in fields:
        card["groups"] = fields["groups"].names(group_of)
        cast.groups |= dict.fromkeys(card["groups"])
    return card


@operation("join")
def _join(node: Node, cast: Cast) -> Action:
    fields = fields_of(node, "alias", *SESSION_KEYS, "takeover")
    return read_join(fields["alias"].name(session_alias_of), fields, cast)


@operation("update")
def _update(node: Node, cast: Cast) -> Action:
    fields = fields_of(node, "alias", *_CARD_KEYS)
    alias, card = cast.actor(fields["alias"]), _read_card(fields, cast)

    def update(stage: Stage) -> Steps[Facts]:
        yield from stage.session(alias).update(**card)
        return {}

    return update


def _departure(verb: str, node: Node, cast: Cast) -> Action:
    alias = cast.actor(fields_of(node, "alias")["alias"])

    def depart(stage: Stage) -> Steps[Facts]:
        yield from getattr(stage.session(alias), verb)()
        return {}

    return depart


operation("close")(partial(_departure, "close"))
operation("leave")(partial(_departure, "leave"))


@operation("configure")
def _configure(node: Node, cast: Cast) -> Action:
    config = read_config(node)

    def configure(stage: Stage) -> Steps[Facts]:
        yield from stage.board.configure(config)
        return {}

    return configure


@operation("wait")
def _wait(node: Node, cast: Cast) -> Action:
    seconds = read_seconds(node)

    def wait(stage: Stage) -> Steps[Facts]:
        stage.note("wait", f"wait {seconds:g} s")
        yield from stage.board.engine.sleep(seconds)
        return {}

    return wait


@operation("settle")
def _settle(node: Node, cast: Cast) -> Action:
    limit = node.fields("timeout")["timeout"] if node.is_mapping else node
    timeout = None if limit.is_null else read_seconds(limit)

    def settle(stage: Stage) -> Steps[Facts]:
        yield from stage.board.settle(timeout)
        return {}

    return settle
