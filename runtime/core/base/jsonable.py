"""Whatever a tool returned, as plain JSON."""

import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

import attrs

from . import validation


def jsonable(value: object) -> Any:
    """The step has run, so whatever it returned must be reported, and never raised."""
    try:
        text = json.dumps(value, default=_simpler, ensure_ascii=False)
        return validation.plain_json(json.loads(validation.mended(text), parse_constant=str))
    except Exception:  # a cycle, keys that are not text, a `__str__` that raises
        text = value if isinstance(value, str) else _described(value)
        return text.encode(errors="backslashreplace").decode()


def _described(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _simpler(value: Any) -> Any:
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):  # a pydantic model
        return value.model_dump()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)
