"""The steps that are derived from the table of operations: each is a plain call."""

from functools import partial
from typing import Any

from callboard.actors.names import alias_of
from callboard.core.config.load import Field
from callboard.core.engine.effects import Operation
from callboard.core.operations.table import TABLE, Row

from ..declared_names import DeclaredNames
from ..expectations import RESULT
from ..run_state import Action, ActualValues, RunState
from .registry import StepKind, fields_of


def read_call(row: Row, node: Field, names: DeclaredNames) -> Action:
    keys = [each.name for each in row.parameters]
    if keys and not (node.is_mapping or node.is_null):
        fields = fields_of(node, keys[0])
        for key in row.names(required=True)[1:]:
            node.problem(f"`{key}` is missing: give each of {', '.join(keys)} by name")
    else:
        fields = node.fields(*row.names(required=False), required=tuple(row.names(required=True)))
    arguments = {
        each.name: _read_argument(each.name, each.annotation, fields[each.name], names)
        for each in row.parameters
        if each.name in fields
    }

    def call(run: RunState) -> Operation[ActualValues]:
        return row.to_json((yield from row.method(run.board, **arguments)))

    return call


def _read_argument(key: str, annotation: Any, node: Field, names: DeclaredNames) -> Any:
    if key in ("alias", "sender"):
        return names.mention(node, node.name(alias_of))
    return node.text() if annotation in (str, str | None) else node.json()


steps = {
    row.name: StepKind(partial(read_call, row), RESULT, gives_message=False)
    for row in TABLE.values()
    if row.help and not row.read_only
}
