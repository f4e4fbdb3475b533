"""The table of steps. Each reads its own keys, and gives the action that performs it."""

from collections.abc import Callable
from typing import TypeAlias

from attrs import frozen

from callboard.core.config.load import Field, Fields

from ..declared_names import DeclaredNames
from ..expectations import ExpectKeys
from ..run_state import Action

Reader: TypeAlias = Callable[[Field, DeclaredNames], Action]


@frozen
class StepKind:
    read: Reader
    expects: ExpectKeys
    gives_message: bool  # so that `as` can label it


STEP_KINDS: dict[str, StepKind] = {}
# For a name that two steps share: how to tell the second one, and that step.
SECOND_KINDS: dict[str, tuple[Callable[[Field, DeclaredNames], bool], StepKind]] = {}


def kind_of(name: str, node: Field, names: DeclaredNames) -> StepKind:
    if name in SECOND_KINDS:
        is_second, second = SECOND_KINDS[name]
        if is_second(node, names):
            return second
    return STEP_KINDS[name]


def step_kind(
    name: str, expects: ExpectKeys | None = None, *, gives_message: bool = False
) -> Callable[[Reader], Reader]:
    def register(read: Reader) -> Reader:
        STEP_KINDS[name] = StepKind(read, expects or {}, gives_message)
        return read

    return register


def fields_of(node: Field, first: str, *others: str) -> Fields:
    """A step that needs only its `first` key may be that key's value: `close: db`."""
    if node.is_mapping or node.is_null:
        return node.fields(*others, required=(first,))
    fields = Fields(node)
    fields[first] = node
    return fields
