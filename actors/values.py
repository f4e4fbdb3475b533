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
    """A function to call in place of an attrs class, for the same value in less time.

    For a frozen class, it sets the fields on a subclass that is not, and then changes the value's
    class to `kind`. Any class gains if arguments are named, since calling a class puts those in a
    dict. The function's source is written out here, as attrs does for `__init__`.
    """
    fields = attrs.fields(kind)
    if any(f.converter or f.validator or hasattr(f.default, "factory") for f in fields):
        return kind
    unlocked = {"__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
    is_frozen = kind.__setattr__ is not object.__setattr__
    thawed = type(kind.__name__, (kind,), {"__slots__": (), **unlocked}) if is_frozen else kind
    defaults = {f.name: f.default for f in fields if f.default is not attrs.NOTHING}
    parameters = (f.name + f"=defaults[{f.name!r}]" * (f.name in defaults) for f in fields)
    lines = [
        f"def {kind.__name__}({', '.join(parameters)}):",
        "self = _new(_thawed)",
        *(f"self.{f.name} = {f.name}" for f in fields),
        "self.__class__ = _kind" if is_frozen else "",
        "self.__attrs_post_init__()" if hasattr(kind, "__attrs_post_init__") else "",
        "return self",
    ]
    names = {"defaults": defaults, "_new": object.__new__, "_thawed": thawed, "_kind": kind}
    exec("\n    ".join(lines), names)
    return names[kind.__name__]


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
