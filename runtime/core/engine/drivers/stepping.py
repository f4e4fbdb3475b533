"""The loop that steps an operation. Each driver gives it a way to perform a request."""

import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from ..effects import Operation, Request

_T = TypeVar("_T")


@types.coroutine
def run_steps(
    operation: Operation[_T],
    perform: Callable[[Request], Any],
    *,
    suspends: bool = True,
    to_throw: Callable[[BaseException], BaseException] | None = None,
) -> Generator[Any, Any, _T]:
    """Resume the operation with the result of each request, or throw in its error, until it ends.

    `perform` is a coroutine or generator function, and this suspends wherever that does. So await
    it on an event loop, and iterate it in virtual time. With `suspends=False`, `perform` is a plain
    function that blocks, and the first `next` runs the whole operation.

    `to_throw` gives what to throw in for an error. If it raises, the operation is not resumed.
    """
    resume: Callable[[Any], Request] = operation.send
    value: Any = None
    while True:
        try:
            request = resume(value)
        except StopIteration as end:
            result: _T = end.value
            return result
        try:
            value = (yield from perform(request)) if suspends else perform(request)
            resume = operation.send
        except BaseException as error:
            resume, value = operation.throw, to_throw(error) if to_throw else error
