"""What a request is charged by. A model's step keeps it, so that a rerun charges the same."""

from collections.abc import Mapping
from typing import Any, Self

from attrs import asdict, frozen

from callboard.actors.model_call import ModelCall


@frozen
class Counted:
    call: ModelCall
    reported: float | None = None  # the cost, by the provider's own word
    lacks_usage: bool = False  # the provider answered in full, and said nothing of tokens

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        call = ModelCall(**fields["call"])
        return cls(call, fields.get("reported"), fields.get("lacks_usage", False))
