"""Steps that move between views and run tools."""

import copy
from itertools import chain, repeat
from typing import Any

from callboard.actors.names import listed
from callboard.actors.oracle.scope import Scope

from ..files.document import Node
from ..host.steps import Steps
from . import facts
from .cast import Cast
from .expectations import EXECUTION, SCOPE
from .operations import fields_of, operation
from .rules import ScriptedFailure, read_failure
from .stage import Action, Facts, Stage


@operation("navigate", SCOPE)
def _navigate(node: Node, cast: Cast) -> Action:
    fields = node.fields(required=("alias", "path"))
    alias, path = cast.actor(fields["alias"]), fields["path"].text()

    def navigate(stage: Stage) -> Steps[Facts]:
        return _shown(stage, alias, (yield from stage.session(alias).navigate(path)))

    return navigate


@operation("scope", SCOPE)
def _scope(node: Node, cast: Cast) -> Action:
    fields = node.fields("alias", "path") if node.is_mapping else fields_of(node, "alias")
    if node.is_mapping and len(fields) != 1:
        node.problem("give an `alias` for a session's scope, or a `path` for any session's there")
    alias, path = cast.actor(fields["alias"]), fields["path"].text()

    def scope(stage: Stage) -> Steps[Facts]:
        found = yield from (stage.session(alias).scope() if alias else stage.board.scope(path))
        return _shown(stage, alias or "operator", found)

    return scope


def _shown(stage: Stage, alias: str, scope: Scope) -> Facts:
    found = facts.of_scope(scope)
    tools = f"can call {listed(found['tools'])}; one hop away: {listed(found['horizon'])}"
    stage.note("scope", f"{alias} at {scope.path} {tools}", alias)
    return found


@operation("execute", EXECUTION)
def _execute(node: Node, cast: Cast) -> Action:
    fields = node.fields("args", required=("alias", "refs"))
    alias, args = cast.actor(fields["alias"]), fields["args"].json()
    refs = [each.json() if each.is_mapping else each.name() for each in fields["refs"].items()]

    def execute(stage: Stage) -> Steps[Facts]:
        result = yield from stage.session(alias).execute(refs, args)
        stage.note("execute", f"{alias} {result}", alias)
        keys = ("done", "path", "ran", "results", "remaining", "reason")
        return {key: getattr(result, key) for key in keys} | {"detail": result.error}

    return execute


@operation("bind")
def _bind(node: Node, cast: Cast) -> Action:
    fields = fields_of(node, "name", "result", "results", "fail")
    names, failure = fields["name"].names(), read_failure(fields["fail"])
    if len(fields.keys() - {"name"}) > 1:
        node.problem("`result`, `results` and `fail` are three ways to end a call: keep one")
    results = [each.json() for each in fields["results"].items()] or [fields["result"].json()]

    def bind(stage: Stage) -> Steps[Facts]:
        script = chain(results, repeat(results[-1]))

        def call(session: object, step: object, args: object) -> Any:
            if failure is not None:
                raise ScriptedFailure(failure)
            return copy.deepcopy(next(script))

        for name in names:
            yield from stage.board.bind(name, call)
        return {}

    return bind
