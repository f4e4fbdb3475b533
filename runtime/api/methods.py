"""Makes an operation into a blocking method or an awaitable one, keeping its signature."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args

from callboard.actors.errors import LogError
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine
from callboard.core.operations.context_choice import context_for_job, context_for_session
from callboard.core.operations.handler_context import HandlerContext, thread_starter
from callboard.core.operations.job import JobOperations
from callboard.core.operations.live_session import handling, handling_in
from callboard.core.operations.session import SessionOperations

_P = ParamSpec("_P")
_T = TypeVar("_T")


def blocking(
    operation: Callable[Concatenate[Any, _P], Operation[_T]],
) -> Callable[Concatenate[Any, _P], _T]:
    @functools.wraps(operation)
    def method(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            result: _T = self._drive(in_context(self, operation(self._operations, *args, **kwargs)))
        except LogError:
            _note_reported(self._operations.engine)
            raise
        return result

    _show_result_type(method)
    return method


def awaitable(
    operation: Callable[Concatenate[Any, _P], Operation[_T]],
) -> Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]]:
    @functools.wraps(operation)
    async def method(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        operations = self._operations
        try:
            steps = in_context(self, operation(operations, *args, **kwargs))
            result: _T = await operations.live.driver.drive(steps)
        except LogError:
            _note_reported(operations.engine)
            raise
        return result

    _show_result_type(method)
    return method


def in_context(owner: Any, operation: Operation[_T]) -> Operation[_T]:
    """If the caller is a thread that works for a handler, so does the operation."""
    context = context_for(owner)
    return _inside(context, operation) if context else operation


def context_for(owner: Any) -> HandlerContext | None:
    given: HandlerContext | None = getattr(owner, "_context", None)
    if not (given or thread_starter.get() or handling.get()):
        return None
    operations = owner._operations  # noqa: SLF001
    if isinstance(operations, SessionOperations):
        return context_for_session(operations.handle, given)
    return context_for_job(operations.engine) if isinstance(operations, JobOperations) else None


def _inside(context: HandlerContext, operation: Operation[_T]) -> Operation[_T]:
    with context.entered():
        return (yield from operation)


def _note_reported(engine: Engine) -> None:
    if not handling_in(engine):
        engine.log_failure_reported = True


def _show_result_type(method: Any) -> None:
    """`help` should say what the method returns, and not that the operation is a generator."""
    signature = inspect.signature(method)
    result = get_args(signature.return_annotation)[2]
    method.__signature__ = signature.replace(return_annotation=result)
    method.__annotations__ = {**method.__annotations__, "return": result}
