"""Commands, events and the values in them as plain JSON, under their own field names."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import cattrs
from cattrs.fns import identity
from cattrs.gen import make_dict_unstructure_fn, override

from .config import Config, Limits

Json = dict[str, Any]
_PLAIN = (Any, str | None, int | None, float | None)
_ONE_FALSY_VALUE = (bool, int, str, tuple[str, ...])


def new_converter(*, strict: bool = False) -> cattrs.Converter:
    """Fields at their defaults are left out, but for limits, whose defaults may one day change."""
    converter = cattrs.Converter(
        omit_if_default=True, detailed_validation=False, forbid_extra_keys=strict
    )
    converter.register_unstructure_hook(Limits, attrs.asdict)
    # These are already plain JSON, as is user data, and need not be walked.
    converter.register_unstructure_hook_func(_PLAIN.__contains__, identity)
    converter.register_unstructure_hook_func(lambda kind: kind == tuple[str, ...], list)
    # Lists of ids are most of a log, and this reads them several times faster than the general way.
    converter.register_structure_hook_func(
        lambda kind: kind == tuple[str, ...], lambda value, _: tuple(map(str, value))
    )
    always = override(omit_if_default=False)
    converter.register_unstructure_hook_factory(
        lambda kind: kind is Config,
        lambda kind: make_dict_unstructure_fn(
            kind, converter, _cattrs_omit_if_default=True, limits=always, default_topology=always
        ),
    )
    return converter


def make_writer(
    kind: type, names: Mapping[str, str], converter: cattrs.Converter, **head: str
) -> Callable[[Any], Json]:
    """A function that writes `head`, and then these attributes as the converter would, but sooner.

    Most fields are at a default of `None` or false, and it finds those without a comparison.
    """
    scope: dict[str, Any] = {}
    lines = ["def write(value):", f"written = {head!r}"]
    for field in attrs.fields(kind):
        if (name := field.name) not in names:
            continue
        hook = scope[f"write_{name}"] = converter.get_unstructure_hook(field.type)
        given = f"value.{name}"
        line = f"written[{names[name]!r}] = "
        line += given if hook is identity else f"write_{name}({given})"
        default = field.default.factory() if hasattr(field.default, "factory") else field.default
        if default is None:
            line = f"if {given} is not None: {line}"
        elif default is not attrs.NOTHING:
            scope[f"default_{name}"] = default
            is_only_falsy = not default and field.type in _ONE_FALSY_VALUE
            line = (
                f"if {given}: {line}" if is_only_falsy else f"if {given} != default_{name}: {line}"
            )
        lines.append(line)
    exec("\n    ".join([*lines, "return written"]), scope)
    write: Callable[[Any], Json] = scope["write"]
    return write
