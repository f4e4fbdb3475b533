"""Steps that change who is there, the config, or the time."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from callboard.actors.commands import ChangeState
from callboard.actors.errors import BadArgument
from callboard.actors.messages import conversation_id
from callboard.actors.names import group_of, session_alias_of
from callboard.actors.view import BoardView
from callboard.api.session import operations_of
from callboard.core.config.board import read_config, read_inbound
from callboard.core.config.import_handler import import_handler
from callboard.core.config.load import Field, Fields
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine

from ..arguments import read_opaque_name, read_seconds
from ..declared_names import DeclaredNames
from ..run_state import Action, RunState
from ..scripted_handlers import handler_of, read_rule
from .registry import StepTable, fields_of

steps = StepTable()

_CARD_KEYS = ("title", "role", "skills", "groups")
_HANDLER_KEYS = ("on_message", "handler", "retries", "timeout", "concurrency")
SESSION_KEYS = (*_CARD_KEYS, "inbound", "follow", *_HANDLER_KEYS)


def read_join(alias: str, fields: Fields, names: DeclaredNames) -> Action:
    names.aliases[alias] = None
    options: dict[str, Any] = _read_card(fields, names) | {
        "inbound": None if fields["inbound"].is_null else read_inbound(fields["inbound"]),
        "retries": fields["retries"].integer(),
        "follow": fields["follow"].flag(),
        "concurrency": fields["concurrency"].integer(1, least=1),
        "takeover": fields["takeover"].flag(),
    }
    if not fields["timeout"].is_null:
        options["timeout"] = read_seconds(fields["timeout"], positive=True)
    rules = [read_rule(each, names) for each in fields["on_message"].items()]
    has_rules, names_handler = not fields["on_message"].is_null, not fields["handler"].is_null
    if has_rules and names_handler:
        fields["handler"].problem("a session has one handler: keep `handler` or `on_message`")
    real = names.handlers.get(alias) or (_import(fields["handler"]) if names_handler else None)
    if options["concurrency"] > 1 and not (has_rules or names_handler or real):
        fields["concurrency"].problem("concurrency is that of a handler: add `on_message`")

    def join(run: RunState) -> Operation[None]:
        handler = real or (handler_of(rules) if has_rules else None)
        if real:
            run.with_real_handler.add(alias)
        session = yield from run.board.join(alias, on_message=handler, **options)
        run.sessions[alias] = operations_of(session)

    return join


def _import(node: Field) -> Callable[..., Any] | None:
    spec = node.text()
    try:
        return None if node.failed else import_handler(spec, [node.folder, Path()])
    except BadArgument as error:
        node.problem(str(error))
        return None


def _read_card(fields: Fields, names: DeclaredNames) -> dict[str, Any]:
    card: dict[str, Any] = {key: fields[key].text() for key in ("title", "role") if key in fields}
    if "skills" in fields:
        card["skills"] = fields["skills"].names()
    if "groups" in fields:
        card["groups"] = fields["groups"].names(group_of)
        names.groups |= dict.fromkeys(card["groups"])
    return card


@steps("join")
def _join(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "alias", *SESSION_KEYS, "takeover")
    return read_join(fields["alias"].name(session_alias_of), fields, names)


@steps("update")
def _update(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "alias", *_CARD_KEYS)
    alias, card = names.actor(fields["alias"]), _read_card(fields, names)
    return lambda run: run.session(alias).update(**card)


@steps("state")
def _state(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields("account", "conversation", required=("alias", "set"))
    alias = names.actor(fields["alias"])
    values = {key: each.json() for key, each in fields["set"].entries().items()}
    account, conversation = map(read_opaque_name, (fields["account"], fields["conversation"]))
    if account and not conversation:
        fields["account"].problem("an account has no state of its own: add `conversation`")
    name = conversation_id(account, conversation)

    def store(engine: Engine, view: BoardView) -> None:
        for key, value in values.items():
            change = view.state_change(alias, key, json.dumps(value), None, name)
            engine.execute(ChangeState(alias, (change,)))

    return lambda run: run.board.query(partial(store, run.session(alias).engine))


def _departure(verb: str, node: Field, names: DeclaredNames) -> Action:
    alias = names.actor(fields_of(node, "alias")["alias"])
    return lambda run: getattr(run.session(alias), verb)()


steps("close")(partial(_departure, "close"))
steps("leave")(partial(_departure, "leave"))


@steps("configure")
def _configure(node: Field, names: DeclaredNames) -> Action:
    config = read_config(node)
    names.schedules.update(config.schedules)
    return lambda run: run.board.configure(config)


@steps("wait")
def _wait(node: Field, names: DeclaredNames) -> Action:
    seconds = read_seconds(node)

    def wait(run: RunState) -> Operation[None]:
        run.note("wait", f"wait {seconds:g} s")
        yield from run.board.engine.sleep(seconds)

    return wait


@steps("settle")
def _settle(node: Field, names: DeclaredNames) -> Action:
    limit, allow_waiting = node, False
    if node.is_mapping:
        fields = node.fields("timeout", "allow_waiting")
        limit, allow_waiting = fields["timeout"], fields["allow_waiting"].flag()
    timeout = None if limit.is_null else read_seconds(limit)
    return lambda run: run.board.settle(timeout, allow_waiting=allow_waiting)
