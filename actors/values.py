"""A class decorator for the private values that every command makes several of."""

from functools import partial
from typing import TYPE_CHECKING

import attrs

# Read-only for mypy alone: a class that is frozen at run time takes three times as long to build.
if TYPE_CHECKING:
    from attrs import frozen as value
else:
    value = partial(attrs.define, unsafe_hash=True, on_setattr=attrs.setters.NO_OP)

__all__ = ["value"]
