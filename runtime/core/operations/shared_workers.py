"""Keeps a worker that one account's handler started from acting as that account for another.

Nothing tells whose item it has, so only the session that it calls can. Where that is `join`'s, or
disagrees with the handler, the call is refused whether or not another account is about, so that
the refusal is met in a program's first test.
"""

from contextvars import ContextVar
from enum import IntEnum
from typing import NoReturn

from callboard.actors.errors import BadArgument
from callboard.core.engine.drivers.asyncio_loop import running_loop

from .handler_context import HandlerContext
from .live_session import HandlerCall, SessionHandle, inside_once
from .worker_loops import branch_frames, is_in_while, is_worker, package_of


class Sign(IntEnum):
    """That a task is a worker."""

    NONE = 0
    WHILE = 1  # it is in a `while` or an `async for`, which may hide a queue
    QUEUE = 2  # that loop awaits a queue


inherited_sign: ContextVar[tuple[str, Sign]] = ContextVar("callboard_sign", default=("", Sign.NONE))


def are_two_accounts(own: HandlerCall, given: HandlerContext | None) -> bool:
    """`join`'s session has none."""
    return own.account() != (given.call.account() if given else None)


def may_be_worker(call: HandlerCall, *, is_replaceable: bool) -> bool:
    """For a task. `is_replaceable` is whether the handler's own session would do instead."""
    is_in_step = inside_once.get() in call.open_once  # where a `while` is likelier to be a retry
    return sign_of_task(call) >= (Sign.WHILE if is_replaceable and not is_in_step else Sign.QUEUE)


def sign_of_task(call: HandlerCall) -> Sign:
    """Of the caller, or of the task that started it. The handler's own flow has none."""
    handler = call.handle and call.handle.handler
    if not (handler and call.is_calling() and running_loop()):
        return Sign.NONE
    id, inherited = inherited_sign.get()
    signs = [inherited if id == call.id else Sign.NONE]
    package = str(getattr(handler.function, "__module__", "")).partition(".")[0]
    for frame in branch_frames(call.entry()):
        # Not a framework's loops, since it may run a tool that has no other session.
        is_users = package_of(frame) == package or "-packages" not in frame.f_code.co_filename
        if is_users and is_in_while(frame):
            signs.append(Sign.QUEUE if is_worker(frame, awaits=True) else Sign.WHILE)
    return max(signs)


def refuse(own: HandlerCall, handle: SessionHandle, given: HandlerContext | None) -> NoReturn:
    whose = "another account's handler was given" if given else "join gave"
    own.refusal = (
        f"the session of {handle.alias} that {whose} was used in a loop of a handler's thread or "
        "task, which could be doing any account's work: use the session that the handler was "
        "given. If jobs share that loop, start it outside handlers"
    )
    raise BadArgument(own.refusal)
