"""A rule's `state` or `conversation`: the changes that it makes to that mapping."""

from collections.abc import MutableMapping
from copy import deepcopy
from typing import Any

from attrs import frozen

from callboard.core.config.load import Field


@frozen(kw_only=True)
class StateEdits:
    set: dict[str, Any]
    add: dict[str, float]
    append: dict[str, Any]
    delete: tuple[str, ...]

    def apply(self, state: MutableMapping[str, Any]) -> None:
        state.update(deepcopy(self.set))
        for key, amount in self.add.items():
            state[key] = state.get(key, 0) + amount
        for key, item in self.append.items():
            state.setdefault(key, []).append(deepcopy(item))
        for key in self.delete:
            state.pop(key, None)


def read_state_edits(node: Field) -> StateEdits:
    fields = node.fields("set", "add", "append", "delete")
    return StateEdits(
        set={key: each.json() for key, each in fields["set"].entries().items()},
        add={key: _read_amount(each) for key, each in fields["add"].entries().items()},
        append={key: each.json() for key, each in fields["append"].entries().items()},
        delete=tuple(each.text() for each in fields["delete"].items()),
    )


def _read_amount(node: Field) -> float:
    amount = node.json()
    if isinstance(amount, int | float) and not isinstance(amount, bool):
        return amount
    node.expected("a number")
    return 0
