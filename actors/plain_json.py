"""Commands, events and the values in them as plain JSON, under their own field names."""

from typing import Any

import attrs
import cattrs
from cattrs.fns import identity
from cattrs.gen import make_dict_unstructure_fn, override

from .config import Config, Limits

Json = dict[str, Any]
_PLAIN = (Any, str | None, int | None, float | None)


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
