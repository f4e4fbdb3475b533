"""Keeps the threads and the workers of a handler inside its job.

An operation finds its handler's call and its step through context variables. A thread that has
none gets them, for one operation, from one of two places:

1. Its starter: the handler or step that started it or gave it the work, while that handler runs.
2. The session that it calls, if a handler or a tool was given that one. Programs also keep that
   session for later, so this holds only while the caller may still be working for the handler.

A worker, thread or task, then goes into the step that is waiting for it: see `queued_work.py`.
If it may be working for another account than the one it would act for, it is refused: see
`shared_workers.py`.
"""

from attrs import evolve

from .handler_context import HandlerContext, current_context, thread_starter
from .live_session import HandlerCall, SessionHandle, Tie, handling, handling_in, inside_once
from .queued_work import waiting_step
from .shared_workers import are_two_accounts, may_be_worker, refuse
from .worker_loops import is_in_loop, is_worker, own_frames


def context_for_session(
    handle: SessionHandle, given: HandlerContext | None
) -> HandlerContext | None:
    """What to enter, if anything. `given` is that of the session object which is being called."""
    if (own := handling.get()) and _keeps_own(own, handle, given):
        is_replaceable = given is not None or own.handle is handle
        if are_two_accounts(own, given) and may_be_worker(own, is_replaceable=is_replaceable):
            refuse(own, handle, given)
        return _step_that_waits(own, inside_once.get()) if own.handle is handle else None
    context = _of_starter_or_session(handle, given)
    return context and (_step_that_waits(context.call, context.inside_once) or context)


def context_for_job(engine: object) -> HandlerContext | None:
    starter = None if handling.get() else thread_starter.get()
    is_in_handler = starter and starter.call.engine is engine and starter.is_running()
    return _where_it_works(starter) if starter and is_in_handler else None


def context_for_thread() -> HandlerContext | None:
    """The starter of a thread that the caller starts, or gives work to."""
    starter = thread_starter.get()
    own = current_context() or (starter and evolve(starter, tie=_tie_here(starter)))
    return own and (_step_that_waits(own.call, own.inside_once) or own)


def _keeps_own(own: HandlerCall, handle: SessionHandle, given: HandlerContext | None) -> bool:
    """A call that has ended gives way to a running one, whose work its task may have taken on."""
    if own.handle is not handle:
        return given is None or handling_in(given.call.engine) is not None
    return given is None or own is given.call or own.is_calling() or not given.call.active


def _of_starter_or_session(
    handle: SessionHandle, given: HandlerContext | None
) -> HandlerContext | None:
    starter = thread_starter.get()
    if not (starter and starter.call.handle is handle):
        return given
    was_queued = given is not None and _was_queued(given, starter)
    is_starters = given is not None and given.call is starter.call
    if not starter.is_running():
        is_left_over = is_starters and not was_queued if given else starter.tie is Tie.DIRECT
        return starter if is_left_over else given
    if is_starters:
        return given if was_queued else _where_it_works(starter)
    has_queue = any(map(is_worker, own_frames()))
    if was_queued and has_queue:
        return given
    may_have_queue = has_queue or _tie_here(starter) >= Tie.BY_LOOP
    if (was_queued or may_have_queue) and are_two_accounts(starter.call, given):
        refuse(starter.call, handle, given)
    return given if was_queued and may_have_queue else _where_it_works(starter)


def _was_queued(given: HandlerContext, starter: HandlerContext) -> bool:
    """Whether the thread may serve that session's handler, and not its starter with a kept session.

    A session that was given after the thread began can only have reached it from outside.
    """
    is_another_running = given.call is not starter.call and given.is_running()
    return is_another_running or given.order > starter.order


def _where_it_works(starter: HandlerContext) -> HandlerContext:
    """A thread that outlives its step can only be working for something else."""
    has_moved_on = starter.tie is not Tie.DIRECT and starter.is_in_finished_step()
    return HandlerContext(starter.call) if has_moved_on else starter


def _tie_here(starter: HandlerContext) -> Tie:
    is_looping = starter.tie is Tie.BY_THREAD and any(map(is_in_loop, own_frames()))
    return Tie.BY_LOOP if is_looping else starter.tie


def _step_that_waits(call: HandlerCall, own_step: str) -> HandlerContext | None:
    """A caller in a running step of its own leaves that only for one inside it."""
    step = waiting_step(call)
    if not step or step.inside_once == own_step:
        return None
    return step if step.inside_once.startswith(own_step) or own_step not in call.open_once else None
