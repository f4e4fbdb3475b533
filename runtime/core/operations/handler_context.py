"""Where in a handler's call some code is running, for a caller that has not inherited that."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

from attrs import Factory, define

from .live_session import (
    HandlerCall,
    KeptPath,
    Tie,
    caller,
    handling,
    inside_once,
    tie,
)
from .paths import tool_path
from .step_marks import Trail, trail


@define
class HandlerContext:
    call: HandlerCall
    inside_once: str = ""
    tool_path: KeptPath | None = None
    tie: Tie = Tie.BY_SESSION
    order: int = Factory(count().__next__)  # among all that were made
    trails: dict[int, Trail] | None = None  # by caller, for one item of a queue

    @contextmanager
    def entered(self) -> Iterator[None]:
        call = self._callers_call()
        trails = self.call.callers if self.trails is None else self.trails
        values: dict[ContextVar[Any], Any] = {handling: call} if call else {}
        if call is self.call:
            values |= {inside_once: self.inside_once, tool_path: self.tool_path, tie: self.tie}
            if self.trails is not None or self.tie is Tie.BY_SESSION:
                values[trail] = trails.get(caller(), Trail())  # a worker's own is of other work
        before = {variable: variable.get() for variable in values}
        try:
            _set(values)
            yield
        finally:
            if trail in values:
                trails[caller()] = trail.get()
            _set(before)

    def is_running(self) -> bool:
        """A step may outlive its handler."""
        return self.call.active or self.inside_once in self.call.open_once

    def is_in_finished_step(self) -> bool:
        call, use = self.call, self.inside_once.removesuffix("/")
        if not (use and call.handle):
            return False
        with call.engine.lock:
            return call.engine.view.step_result(call.handle.alias, call.id, use) is not None

    def _callers_call(self) -> HandlerCall | None:
        call, message = self.call, self.call.message
        if self.is_running():
            call.callers.setdefault(caller(), Trail())
            return call
        if call.broke_off and self.tie is not Tie.BY_SESSION:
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
    return HandlerContext(call, inside_once.get(), tool_path.get(), tie.get())


def is_handlers_thread() -> bool:
    """Whether a handler started the caller's whole thread, and did not just give it some work."""
    return (starter := thread_starter.get()) is not None and starter.tie is not Tie.DIRECT


def own_context() -> HandlerContext | None:
    """That of the handler or step which the caller belongs to."""
    return current_context() or thread_starter.get()


def _set(values: dict[ContextVar[Any], Any]) -> None:
    for variable, value in values.items():
        variable.set(value)
