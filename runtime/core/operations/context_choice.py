"""Keeps the threads and the workers of a handler inside its job.

An operation finds its handler's call and its step through context variables. A caller that has
none, or that is working for another than the one it inherited them from, gets them for one
operation from the first of these that holds:

1. Its giver: the handler or step that queued its work. See `queued_work.py`.
2. Its starter: the handler or step that started its thread or gave that the work, while that
   handler runs.
3. The session that it calls, if a handler or a tool was given that one. Programs also keep that
   session for later, so this holds only while the caller may still be working for the handler.

Where it may be working for either of two accounts, the operation is refused.
"""

from attrs import evolve

from callboard.actors.errors import BadArgument

from .handler_context import HandlerContext, current_context, own_context, thread_starter
from .live_session import HandlerCall, SessionHandle, Tie, handling, handling_in
from .queued_work import is_in_branchs_while, is_in_loop, queued_work, serves_simple_queue

_TWO_ACCOUNTS = (
    "this thread or task is one handler's, and may be working for another account: use the "
    "session that the work's own handler was given, or start it outside handlers"
)


def context_for_session(
    handle: SessionHandle, given: HandlerContext | None
) -> HandlerContext | None:
    """What to enter, if anything. `given` is that of the session object which is being called."""
    work, own, starter = queued_work(), handling.get(), thread_starter.get()
    if work.giver and _is_for_giver(work.giver, handle, given):
        return work.giver
    if own and _keeps_own(own, handle, given):
        is_in_doubt = _are_two_accounts(own, given) and own.is_calling()
        if is_in_doubt and (work.shared_by is own or _may_be_worker(own, handle, given)):
            raise BadArgument(_TWO_ACCOUNTS)
        return None
    if not (starter and starter.call.handle is handle):
        return given
    if starter.is_running():
        return _beside_starter(starter, given, is_shared=work.shared_by is starter.call)
    if given is None:
        return starter if starter.tie is Tie.DIRECT else None
    return starter if given.call is starter.call and not _was_queued(given, starter) else given


def context_for_job(engine: object) -> HandlerContext | None:
    starter = None if handling.get() else thread_starter.get()
    is_in_handler = starter and starter.call.engine is engine and starter.is_running()
    return _where_it_works(starter) if starter and is_in_handler else None


def context_for_thread() -> HandlerContext | None:
    """The starter of a thread that the caller starts, or gives work to."""
    starter = thread_starter.get()
    return current_context() or (starter and evolve(starter, tie=_tie_here(starter)))


def worked_for() -> HandlerContext | None:
    own, giver = own_context(), queued_work().giver
    return giver if giver and not _is_further_in(own, giver) else own


def _is_for_giver(
    giver: HandlerContext, handle: SessionHandle, given: HandlerContext | None
) -> bool:
    """The queue alone is no proof: a worker may be sending a batch, of several handlers' items."""
    own = own_context()
    agrees = (named := given or own) is not None and named.call is giver.call
    return agrees and giver.call.handle is handle and not _is_further_in(own, giver)


def _is_further_in(own: HandlerContext | None, giver: HandlerContext) -> bool:
    """Whether the caller is in a running step that is inside the giver."""
    if not (own and own.call is giver.call and own.inside_once in own.call.open_once):
        return False
    return own.inside_once != giver.inside_once and own.inside_once.startswith(giver.inside_once)


def _keeps_own(own: HandlerCall, handle: SessionHandle, given: HandlerContext | None) -> bool:
    """A call that has ended gives way to a running one, whose work its task may have taken on."""
    if own.handle is not handle:
        return given is None or handling_in(given.call.engine) is not None
    return given is None or own is given.call or own.is_calling() or not given.call.active


def _beside_starter(
    starter: HandlerContext, given: HandlerContext | None, *, is_shared: bool
) -> HandlerContext | None:
    """`is_shared` is whether the thread has had work from another handler."""
    was_queued, tie = given is not None and _was_queued(given, starter), _tie_here(starter)
    if given and given.call is starter.call:
        return given if was_queued else _where_it_works(starter)
    if was_queued and (is_shared or tie is Tie.BY_SESSION):
        return given
    if (was_queued or is_shared or tie >= Tie.BY_LOOP) and _are_two_accounts(starter.call, given):
        raise BadArgument(_TWO_ACCOUNTS)
    return given if is_shared or (was_queued and tie is Tie.BY_LOOP) else _where_it_works(starter)


def _was_queued(given: HandlerContext, starter: HandlerContext) -> bool:
    """Whether the thread may serve that session's handler, and not its starter with a kept session.

    A session that was given after the thread began can only have reached it from outside.
    """
    is_another_running = given.call is not starter.call and given.is_running()
    return is_another_running or given.order > starter.order


def _where_it_works(starter: HandlerContext) -> HandlerContext:
    """A thread that outlives its step can only be working for something else."""
    if starter.tie is not Tie.DIRECT and starter.is_in_finished_step():
        return HandlerContext(starter.call)
    return evolve(starter, tie=_tie_here(starter))


def _tie_here(starter: HandlerContext) -> Tie:
    if serves_simple_queue():
        return Tie.BY_SESSION
    return Tie.BY_LOOP if starter.tie is Tie.BY_THREAD and is_in_loop() else starter.tie


def _may_be_worker(own: HandlerCall, handle: SessionHandle, given: HandlerContext | None) -> bool:
    """For a task, whose queue may be of any kind. Only some sessions have one to use instead."""
    handler = own.handle and own.handle.handler
    if not (handler and (given or own.handle is handle)):
        return False
    return is_in_branchs_while(handler.function)


def _are_two_accounts(own: HandlerCall, given: HandlerContext | None) -> bool:
    """`join`'s session has none."""
    return _account_of(own) != (_account_of(given.call) if given else None)


def _account_of(call: HandlerCall) -> str | None:
    return call.message.account if call.message else None
