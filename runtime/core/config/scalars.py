"""What a scalar means as a number, a flag or JSON. YAML 1.1's guesses (`no`, `007`) are unused."""

import re

NULLS = ("", "~", "null", "Null", "NULL")

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_JSON_FLAGS = ("true", "True", "TRUE", "false", "False", "FALSE")
_NUMBER = re.compile(r"[-+]?([0-9]+(_[0-9]+)*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_JSON_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_MOST_DIGITS = 300


def number_of(content: object) -> int | float | None:
    if isinstance(content, str) and len(content) <= _MOST_DIGITS and _NUMBER.fullmatch(content):
        content = float(content) if re.search("[.eE]", content) else int(content)
    if isinstance(content, bool) or not isinstance(content, int | float):
        return None
    return content if abs(content) < 10**_MOST_DIGITS else None  # so not NaN or infinite either


def flag_of(content: object) -> bool | None:
    if isinstance(content, str):
        return _FLAGS.get(content.lower())
    return content if isinstance(content, bool) else None


def json_of(bare: str) -> object:
    """Unquoted text where any JSON value may stand: it stays text unless it is plainly not."""
    if bare in NULLS:
        return None
    if bare in _JSON_FLAGS:
        return flag_of(bare)
    if _NOT_FINITE.fullmatch(bare):
        return float("nan")
    number = number_of(bare) if _JSON_NUMBER.fullmatch(bare) else None
    return bare if number is None else number
