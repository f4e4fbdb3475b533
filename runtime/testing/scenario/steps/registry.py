"""A kind of step: it reads its own keys, and gives the action that performs it."""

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


class StepTable(dict[str, StepKind]):
    """One module's steps, by name. Using it as a decorator adds a row."""

    def __call__(
        self, name: str, expects: ExpectKeys | None = None, *, gives_message: bool = False
    ) -> Callable[[Reader], Reader]:
        def add(read: Reader) -> Reader:
            self[name] = StepKind(read, expects or {}, gives_message)
            return read

        return add


def fields_of(node: Field, first: str, *others: str) -> Fields:
    """A step that needs only its `first` key may be that key's value: `close: db`."""
    if node.is_mapping or node.is_null:
        return node.fields(*others, required=(first,))
    fields = Fields(node)
    fields[first] = node
    return fields
