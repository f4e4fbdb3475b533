"""Makes an operation into a blocking method or an awaitable one, keeping its signature."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from .steps import Steps

_P = ParamSpec("_P")
_T = TypeVar("_T")


def blocking(
    operation: Callable[Concatenate[Any, _P], Steps[_T]],
) -> Callable[Concatenate[Any, _P], _T]:
    @functools.wraps(operation)
    def method(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        result: _T = self._drive(operation(self._operations, *args, **kwargs))
        return result

    return method


def awaitable(
    operation: Callable[Concatenate[Any, _P], Steps[_T]],
) -> Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]]:
    @functools.wraps(operation)
    async def method(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        operations = self._operations
        result: _T = await operations.hub.driver.drive(operation(operations, *args, **kwargs))
        return result

    return method
