"""`{{name}}` templates in a step, and the arguments that fill them."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

_TEMPLATE = re.compile(r"\{\{\s*([A-Za-z0-9_.]+)\s*\}\}")

MISSING: Any = object()


def names_in(text: object) -> list[str]:
    return _TEMPLATE.findall(text) if isinstance(text, str) else []


def value_of(name: str, args: Mapping[str, Any]) -> Any:
    """The argument of that name, or `MISSING`. `a.b` may also be the key `b` of argument `a`."""
    if name in args:
        return args[name]
    value: Any = args
    for key in name.split("."):
        value = value.get(key, MISSING) if isinstance(value, Mapping) else MISSING
    return value


def text_of(value: Any) -> str:
    if value is MISSING or value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def filled(text: str, replacement: Callable[[str], str]) -> str:
    """One pass, so a template inside an argument's value stays text."""
    return _TEMPLATE.sub(lambda found: replacement(found[1]), text)
