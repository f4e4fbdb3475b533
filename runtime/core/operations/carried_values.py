"""Calls a function with some context variables set, in whatever context its thread has."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

Values = dict[ContextVar[Any], Any]


def with_values(values: Values, function: Callable[..., Any]) -> Any:
    def carrying(*args: Any, **options: Any) -> Any:
        tokens = [variable.set(value) for variable, value in values.items()]
        try:
            return function(*args, **options)
        finally:
            for token in tokens:
                token.var.reset(token)

    return carrying
