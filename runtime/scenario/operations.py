"""The table of steps. Each reads its own keys, and gives the action that performs it."""

from collections.abc import Callable
from typing import TypeAlias

from attrs import frozen

from ..files.document import Fields, Node
from .cast import Cast
from .expectations import Vocabulary
from .stage import Action

Reader: TypeAlias = Callable[[Node, Cast], Action]


@frozen
class Operation:
    read: Reader
    expects: Vocabulary
    gives_message: bool  # so that `as` can label it


OPERATIONS: dict[str, Operation] = {}


def operation(
    name: str, expects: Vocabulary | None = None, *, gives_message: bool = False
) -> Callable[[Reader], Reader]:
    def register(read: Reader) -> Reader:
        OPERATIONS[name] = Operation(read, expects or {}, gives_message)
        return read

    return register


def fields_of(node: Node, first: str, *others: str) -> Fields:
    """A step that needs only its `first` key may be that key's value: `close: db`."""
    if node.is_mapping or node.is_null:
        return node.fields(*others, required=(first,))
    fields = Fields(node)
    fields[first] = node
    return fields
