"""Tokens that a transcript lacks are null in JSON, since 0 would say that none were used."""

from collections.abc import Sequence
from typing import Any

from callboard.actors.model_call import TOKEN_KINDS

from .source import History

_USERS_OWN = ("data", "arguments")


def with_nulls(result: Any, histories: Sequence[History]) -> Any:
    """A command's JSON, with null for each figure of 0 that none of the histories records."""
    names: tuple[str, ...] = (
        () if any(each.has_tokens for each in histories) else ("tokens", *TOKEN_KINDS)
    )
    if not any(each.has_cost for each in histories):
        names = (*names, "cost")
    return _nulled(result, names) if names else result


def _nulled(value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_nulled(each, names) for each in value]
    if not isinstance(value, dict):
        return value
    return {key: _field(key, each, names) for key, each in value.items()}


def _field(key: str, value: Any, names: Sequence[str]) -> Any:
    if key in names and value == 0:
        return None
    if key in names and value in ({"recorded": 0, "replayed": 0}, {"low": 0, "high": 0}):
        return dict.fromkeys(value)
    return value if key in _USERS_OWN else _nulled(value, names)
