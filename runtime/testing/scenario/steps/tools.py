"""Steps that move between views and run tools."""

import copy
from itertools import chain, repeat
from typing import Any

from callboard.actors.names import listed
from callboard.actors.oracle.scope import Scope
from callboard.core.config.load import Field
from callboard.core.engine.effects import Operation

from .. import actual_values
from ..arguments import read_execute
from ..declared_names import DeclaredNames
from ..expectations import EXECUTION, SCOPE
from ..run_state import Action, ActualValues, RunState
from ..scripted_handlers import ScriptedFailure, read_failure
from .registry import StepTable, fields_of

steps = StepTable()


@steps("navigate", SCOPE)
def _navigate(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields(required=("alias", "path"))
    alias, path = names.actor(fields["alias"]), fields["path"].text()

    def navigate(run: RunState) -> Operation[ActualValues]:
        return _shown(run, alias, (yield from run.session(alias).navigate(path)))

    return navigate


@steps("scope", SCOPE)
def _scope(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields("alias", "path") if node.is_mapping else fields_of(node, "alias")
    if node.is_mapping and len(fields) != 1:
        node.problem("give an `alias` for a session's scope, or a `path` for any session's there")
    alias, path = names.actor(fields["alias"]), fields["path"].text()

    def scope(run: RunState) -> Operation[ActualValues]:
        found = yield from (run.session(alias).scope() if alias else run.board.scope(path))
        return _shown(run, alias or "operator", found)

    return scope


def _shown(run: RunState, alias: str, scope: Scope) -> ActualValues:
    found = actual_values.of_scope(scope)
    tools = f"can call {listed(found['tools'])}; one hop away: {listed(found['horizon'])}"
    run.note("scope", f"{alias} at {scope.path} {tools}", alias)
    return found


@steps("execute", EXECUTION)
def _execute(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields("args", required=("alias", "refs"))
    alias, arguments = names.actor(fields["alias"]), read_execute(fields)

    def execute(run: RunState) -> Operation[ActualValues]:
        run.executing = alias
        try:
            result = yield from run.session(alias).execute(**arguments)
        finally:
            run.executing = None
        run.note("execute", f"{alias} {result}", alias)
        keys = ("done", "path", "ran", "results", "remaining", "reason")
        return {key: getattr(result, key) for key in keys} | {"detail": result.error}

    return execute


@steps("bind")
def _bind(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "name", "result", "results", "fail")
    tools, failure = fields["name"].names(), read_failure(fields["fail"])
    if len(fields.keys() - {"name"}) > 1:
        node.problem("`result`, `results` and `fail` are three ways to end a call: keep one")
    results = [each.json() for each in fields["results"].items()] or [fields["result"].json()]

    def bind(run: RunState) -> Operation[None]:
        script = chain(results, repeat(results[-1]))

        def call(session: object, step: object, args: object) -> Any:
            if failure is not None:
                raise ScriptedFailure(failure)
            return copy.deepcopy(next(script))

        for name in tools:
            yield from run.board.bind(name, call)

    return bind
