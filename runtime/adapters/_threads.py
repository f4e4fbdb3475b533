"""Carries a turn's meter into the threads that its tools use, which inherit no context.

Work for a pool also stays in the turn's job, since a framework's tool is given no session that
would see to that. A whole thread does not: it may go on to serve other accounts' turns.

Nothing else of the context goes along, and outside a turn nothing changes.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import wraps
from threading import Thread
from typing import Any

from callboard.core.operations.live_session import handling, inside_once
from callboard.core.operations.paths import tool_path
from callboard.core.operations.step_marks import trail

_OF_THE_JOB: tuple[ContextVar[Any], ...] = (handling, inside_once, tool_path, trail)
_carried: list[ContextVar[Any]] = []
_in_own_thread = ContextVar("callboard_in_own_thread", default=False)


def carry_to_threads(*variables: ContextVar[Any]) -> None:
    """Each must be falsy outside a turn."""
    if not _carried:
        _hook_threads()
    _carried.extend(variables)


def is_in_own_thread() -> bool:
    """Whether the values came with a whole thread, and not with one piece of work for a pool."""
    return _in_own_thread.get()


def _values() -> dict[ContextVar[Any], Any]:
    return {variable: value for variable in _carried if (value := variable.get())}


def _with(values: dict[ContextVar[Any], Any], function: Callable[..., Any]) -> Any:
    def carrying(*args: Any, **options: Any) -> Any:
        tokens = [variable.set(value) for variable, value in values.items()]
        try:
            return function(*args, **options)
        finally:
            for token in tokens:
                token.var.reset(token)

    return carrying


def _hook_threads() -> None:
    start = Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def starting(thread: Any) -> None:
        if values := _values():
            thread.run = _with(values | {_in_own_thread: True}, thread.run)
        start(thread)

    @wraps(submit)
    def submitting(pool: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        # Another interpreter could not be sent the values.
        if type(pool).__name__ == "InterpreterPoolExecutor" or not (values := _values()):
            return submit(pool, function, *args, **options)
        values |= {variable: variable.get() for variable in _OF_THE_JOB}
        work = _with(values | {_in_own_thread: is_in_own_thread()}, function)
        # In an empty context, since a worker that starts now will serve other turns too.
        return Context().run(submit, pool, work, *args, **options)

    Thread.start = starting  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign]
