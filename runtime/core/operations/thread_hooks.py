"""Carries a handler's place in its job into the threads that it uses, which inherit no context.

Work for a pool takes the handler's context variables, as a task does. A whole thread may go on to
serve other accounts, so it is only told who started it: see `handler_context.py`.

Nothing else of the context goes along, and outside a handler nothing changes.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import wraps
from threading import Lock, Thread
from typing import Any

from .handler_context import current_context, thread_starter
from .live_session import handling, inside_once, step_unknown
from .paths import tool_path
from .step_marks import trail

_Values = dict[ContextVar[Any], Any]
_FOR_POOLS: tuple[ContextVar[Any], ...] = (
    handling,
    inside_once,
    step_unknown,
    thread_starter,
    tool_path,
    trail,
)
_carried: list[ContextVar[Any]] = []
_first_time = Lock()  # taken once, and never released


def carry_to_threads(*variables: ContextVar[Any]) -> None:
    """Each must be falsy outside a handler."""
    _carried.extend(variables)


def hook_threads() -> None:
    """Wrap `Thread.start` and `ThreadPoolExecutor.submit`, for the whole process."""
    if not _first_time.acquire(blocking=False):
        return
    start = Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def starting(thread: Any) -> None:
        if _is_in_handler():
            starter = current_context() or thread_starter.get()
            thread.run = _with(_values(trail) | {thread_starter: starter}, thread.run)
        start(thread)

    @wraps(submit)
    def submitting(pool: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        # Another interpreter could not be sent the values.
        if not _is_in_handler() or type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, function, *args, **options)
        # In an empty context, since a worker that starts now will serve other handlers too.
        return Context().run(submit, pool, _with(_values(*_FOR_POOLS), function), *args, **options)

    Thread.start = starting  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign]


def _is_in_handler() -> bool:
    call = handling.get()
    return bool(call and call.handle) or any(each.get() for each in (thread_starter, *_carried))


def _values(*variables: ContextVar[Any]) -> _Values:
    return {variable: variable.get() for variable in (*variables, *_carried)}


def _with(values: _Values, function: Callable[..., Any]) -> Any:
    def carrying(*args: Any, **options: Any) -> Any:
        tokens = [variable.set(value) for variable, value in values.items()]
        try:
            return function(*args, **options)
        finally:
            for token in tokens:
                token.var.reset(token)

    return carrying
