"""Keeps the threads that work for a handler inside its job.

An operation finds its handler's call and its step through context variables. A thread that has
none gets them, for one operation, from one of two places:

1. Its starter: the handler or step that started it or gave it the work, while that handler runs.
2. The session that it calls, if a handler or a tool was given that one. Programs also keep that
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
    Tie,
    caller,
    handling,
    handling_in,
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

    @contextmanager
    def entered(self) -> Iterator[None]:
        call = self._callers_call()
        values: dict[ContextVar[Any], Any] = {handling: call} if call else {}
        if call is self.call:
            values |= {inside_once: self.inside_once, tool_path: self.tool_path, tie: self.tie}
            if self.tie is Tie.BY_SESSION:  # a worker's own trail is of whatever it ran last
                values[trail] = self.call.callers.get(caller(), Trail())
        before = {variable: variable.get() for variable in values}
        try:
            _set(values)
            yield
        finally:
            if trail in values:
                self.call.callers[caller()] = trail.get()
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


def context_for_session(
    handle: SessionHandle, given: HandlerContext | None
) -> HandlerContext | None:
    """What to enter, if anything. `given` is that of the session object which is being called."""
    if (own := handling.get()) and _keeps_own(own, handle, given):
        return None
    starter = thread_starter.get()
    if not (starter and starter.call.handle is handle) or (given and _was_queued(given, starter)):
        return given
    if starter.is_running():
        return _where_it_works(starter)
    is_left_over = given.call is starter.call if given else starter.tie is Tie.DIRECT
    return starter if is_left_over else given


def context_for_job(engine: object) -> HandlerContext | None:
    starter = None if handling.get() else thread_starter.get()
    is_in_handler = starter and starter.call.engine is engine and starter.is_running()
    return _where_it_works(starter) if starter and is_in_handler else None


def _keeps_own(own: HandlerCall, handle: SessionHandle, given: HandlerContext | None) -> bool:
    """A call that has ended gives way to a running one, whose work its task may have taken on."""
    if own.handle is not handle:
        return given is None or handling_in(given.call.engine) is not None
    return given is None or own is given.call or own.is_calling() or not given.call.active


def _was_queued(given: HandlerContext, starter: HandlerContext) -> bool:
    """Whether the thread serves that session's handler, and not its starter with a kept session.

    A session that was given after the thread began can only have reached it by a queue.
    """
    is_another_running = given.call is not starter.call and given.is_running()
    return is_another_running or given.order > starter.order


def _where_it_works(starter: HandlerContext) -> HandlerContext:
    """A thread that outlives its step can only be working for something else."""
    has_moved_on = starter.tie is not Tie.DIRECT and starter.is_in_finished_step()
    return HandlerContext(starter.call) if has_moved_on else starter


def _set(values: dict[ContextVar[Any], Any]) -> None:
    for variable, value in values.items():
        variable.set(value)
