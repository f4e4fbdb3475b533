"""Quick ways to make the values that every command makes several of.

A frozen attrs class takes three or four times as long to build as a plain one, since it sets each
field by a call. Private values are therefore frozen for mypy alone. Public ones are really frozen,
and the busiest code builds them with `builder`.
"""

from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

if TYPE_CHECKING:
    from attrs import frozen as value
else:
    value = partial(attrs.define, unsafe_hash=True, on_setattr=attrs.setters.NO_OP)

__all__ = ["builder", "copy_with", "value"]

_K = TypeVar("_K")
_T = TypeVar("_T")


def _builder(kind: Any) -> Any:
    """What to call in place of an attrs class, for the same value in less time.

    It is a subclass that is not frozen. Once its fields are set, the value changes to `kind`.
    """
    if kind.__setattr__ is object.__setattr__:
        return kind
    own_post_init = getattr(kind, "__attrs_post_init__", None)

    def freeze(self: Any) -> None:
        if own_post_init:
            own_post_init(self)
        self.__class__ = kind

    unlocked = {"__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
    thawed = type(kind.__name__, (kind,), {"__slots__": (), **unlocked})
    subclass = type(kind.__name__, (thawed,), {"__slots__": (), "__attrs_post_init__": freeze})
    return attrs.define(subclass, on_setattr=attrs.setters.NO_OP, eq=False, repr=False)


if TYPE_CHECKING:

    def builder(kind: _K) -> _K: ...

else:
    builder = cache(_builder)


def copy_with(original: _T, **changes: Any) -> _T:
    """A quicker `attrs.evolve`, for a class whose fields can all be given in order."""
    kind: type = type(original)
    read, places, build = _layout(kind)
    fields = list(read(original))
    for name, new in changes.items():
        fields[places[name]] = new
    copy: _T = build(*fields)
    return copy


@cache
def _layout(kind: type) -> tuple[Callable[[Any], Any], dict[str, int], Callable[..., Any]]:
    names = list(attrs.fields_dict(kind))
    return attrgetter(*names), {name: place for place, name in enumerate(names)}, builder(kind)
