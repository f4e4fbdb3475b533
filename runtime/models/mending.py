"""Mends half an emoji before it reaches pydantic's JSON, which the frameworks and MCP use."""

import re
from collections.abc import Callable
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from callboard.core.base.jsonable import jsonable

# A whole pair, or a lone half, or any other escape, since that may end in a backslash.
_ESCAPE = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f][\da-f]{2})|.)", re.IGNORECASE)


def mended_json(text: str) -> str:
    """JSON text, with U+FFFD for each escape that is half an emoji."""
    return _ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], text)


def as_json(value: object, fallback: Callable[[Any], Any] | None = None) -> Any:
    """pydantic's JSON form of the value. Its text may still need mending, and it may hold NaN."""
    try:
        return to_jsonable_python(value, fallback=fallback)
    except (UnicodeError, PydanticSerializationError) as error:
        if "surrogates not allowed" not in str(error):
            raise
        return jsonable(value)
