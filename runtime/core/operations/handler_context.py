"""Keeps the threads that work for a handler inside its job.

An operation finds its handler's call and its step through context variables. A thread that has
none gets them, for one operation, from one of two places:

1. The handler or the step that started it, for as long as that runs.
2. The session that it calls, if a handler or a tool was given that one. The work then came by
   another way, such as a queue, so its job is known and its step is not. Programs also keep that
   session for later, so this holds only while the caller may still be working for the handler.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

from attrs import Factory, define

from .live_session import (
    HandlerCall,
    KeptPath,
    SessionHandle,
    caller,
    handling,
    handling_in,
    inside_once,
    step_unknown,
)
from .paths import tool_path


@define
class HandlerContext:
    call: HandlerCall
    inside_once: str = ""
    tool_path: KeptPath | None = None
    step_unknown: bool = True
    order: int = Factory(count().__next__)

    @contextmanager
    def entered(self) -> Iterator[None]:
        call = self._callers_call()
        values: dict[ContextVar[Any], Any] = {handling: call} if call else {}
        if call is self.call:
            values |= {inside_once: self.inside_once, tool_path: self.tool_path}
            values[step_unknown] = self.step_unknown
        before = {variable: variable.get() for variable in values}
        try:
            _set(values)
            yield
        finally:
            _set(before)

    def is_running(self) -> bool:
        """Its step is, or else its handler."""
        return self.inside_once in self.call.open_once if self.inside_once else self.call.active

    def overrides(self, given: "HandlerContext") -> bool:
        """For a thread's starter. A session that was given later can only have come by a queue."""
        is_kept = not (given.call.active or given.is_running())
        return given.order < self.order and (given.call is self.call or is_kept)

    def _callers_call(self) -> HandlerCall | None:
        call, message = self.call, self.call.message
        if call.active or self.is_running():
            with call.engine.lock:
                call.callers |= {caller()}
            return call
        if call.broke_off and not self.step_unknown:
            return call  # which halts the thread that it started, as it does a task
        if not (message and (message.account or message.conversation)):
            return None
        if call.broke_off and (caller() in call.callers or self._is_job_running()):
            return call
        # Outside the job, but it still neither moves the session nor sees another account.
        return HandlerCall(call.engine, call.handle, message=message, active=False, current=False)

    def _is_job_running(self) -> bool:
        call = self.call
        with call.engine.lock:
            return call.engine.view.job_terms(call.job or "") is not None


thread_starter: ContextVar[HandlerContext | None] = ContextVar("callboard_starter", default=None)


def current_context() -> HandlerContext | None:
    call = handling.get()
    if not (call and call.handle):
        return None
    return HandlerContext(call, inside_once.get(), tool_path.get(), step_unknown.get())


def context_to_enter(handle: SessionHandle, given: HandlerContext | None) -> HandlerContext | None:
    """`None` if the caller's own holds. `given` is that of the session which it is calling."""
    if (own := handling.get()) and _holds(own, handle, given):
        return None
    starter = thread_starter.get()
    if not (starter and starter.call.handle is handle):
        return given
    if given and not starter.overrides(given):
        return given
    if starter.is_running() or (given and given.call is starter.call and given.call.broke_off):
        return starter
    return HandlerContext(starter.call) if starter.call.active else given


def _holds(own: HandlerCall, handle: SessionHandle, given: HandlerContext | None) -> bool:
    """That of a call which has ended gives way to a running one: a task may be serving a queue."""
    if own.handle is not handle:
        return given is None or handling_in(given.call.engine) is not None
    return given is None or own is given.call or own.is_calling() or not given.call.active


def _set(values: dict[ContextVar[Any], Any]) -> None:
    for variable, value in values.items():
        variable.set(value)
