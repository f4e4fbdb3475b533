"""Keeps the threads that a handler starts inside its job.

An operation finds its handler's call through context variables, which a new thread does not
inherit. So the session that a handler or a tool is given holds their values too, and sets them for
a caller that has none. Programs also keep that session for later, so it does this only for as long
as the caller may be the handler's own thread.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from attrs import define

from callboard.core.engine.effects import Operation

from .live_session import (
    HandlerCall,
    KeptPath,
    caller,
    handling,
    handling_in,
    inside_once,
    on_plain_thread,
)
from .paths import tool_path
from .step_marks import Trail, trail

_T = TypeVar("_T")


@define
class HandlerContext:
    call: HandlerCall
    inside_once: str
    tool_path: KeptPath | None

    def around(self, operation: Operation[_T]) -> Operation[_T]:
        return operation if self._has_own_context() else self._run_inside(operation)

    def call_inside(self, function: Callable[[], _T]) -> _T:
        if self._has_own_context():
            return function()
        with self._entered():
            return function()

    def _run_inside(self, operation: Operation[_T]) -> Operation[_T]:
        with self._entered():
            return (yield from operation)

    def _has_own_context(self) -> bool:
        own = handling.get()
        return bool(own and (own.handle is self.call.handle or handling_in(self.call.engine)))

    @contextmanager
    def _entered(self) -> Iterator[None]:
        call = self._callers_call()
        values: dict[ContextVar[Any], Any] = {handling: call} if call else {}
        if call is self.call:
            # A pool's thread has the trail of whatever it ran last, which differs from run to run.
            values |= {inside_once: self.inside_once, tool_path: self.tool_path, trail: Trail()}
            values[on_plain_thread] = "+"
        before = {variable: variable.get() for variable in values}
        try:
            _set(values)
            yield
        finally:
            _set(before)

    def _callers_call(self) -> HandlerCall | None:
        call, message = self.call, self.call.message
        if call.active or self.inside_once in call.open_once:
            with call.engine.lock:
                call.callers |= {caller()}
            return call
        if not (message and (message.account or message.conversation)):
            return None
        if call.broke_off and (caller() in call.callers or self._is_job_running()):
            return call  # which halts it, as it does a task
        # Outside the job, but it still neither moves the session nor sees another account.
        return HandlerCall(call.engine, call.handle, message=message, active=False, current=False)

    def _is_job_running(self) -> bool:
        call = self.call
        with call.engine.lock:
            return call.engine.view.job_terms(call.job or "") is not None


def _set(values: dict[ContextVar[Any], Any]) -> None:
    for variable, value in values.items():
        variable.set(value)
