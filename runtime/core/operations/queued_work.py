"""Whose work a thread or a task is doing when it has taken that work from a queue.

Not all that comes from a queue is work: it may be a connection, or a hint. An item counts only in
the loop that took it, and there only in code that could not have run without it.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from queue import SimpleQueue
from types import CodeType, FrameType
from typing import Any
from weakref import ref

from attrs import define, evolve, frozen

from .code_digests import code_of
from .control_flow import leads_to, only_follows
from .handler_context import HandlerContext, entered_giver
from .live_session import HandlerCall
from .loop_variables import loops_around

_CARRIERS = ("asyncio.events", f"{__package__}.carried_values")  # what they call has its context
_GETS = frozenset(("get", "get_nowait"))


@define
class Take:
    """A caller's latest `get` from one queue."""

    queue: ref[Any]
    frame: int  # its `id`, since the frame itself would keep its variables in memory
    code: CodeType
    place: int
    taker: ref[HandlerCall] | None  # the handler that the caller belongs to
    is_shared: bool  # this item or an earlier one was from another handler
    giver: HandlerContext | None = None


@frozen
class QueuedWork:
    giver: HandlerContext | None = None  # the handler or step that queued it
    shared_by: HandlerCall | None = None  # the caller is this one's, and has had others' work

    def for_branch(self) -> "QueuedWork":
        """For a task or a thread that the caller starts, which has a trail of its own."""
        return evolve(self, giver=evolve(self.giver)) if self.giver else self


NO_WORK = QueuedWork()
takes: ContextVar[tuple[Take, ...]] = ContextVar("callboard_takes", default=())  # latest first
inherited_work: ContextVar[QueuedWork] = ContextVar("callboard_work", default=NO_WORK)


def queued_work() -> QueuedWork:
    work = inherited_work.get()
    for take in reversed(takes.get()):
        if not (take.giver or take.is_shared) or (place := _place_in_loop(take)) is None:
            continue
        if take.giver and only_follows(take.code, place, take.place):
            work = evolve(work, giver=take.giver)
        if take.is_shared and take.taker:
            work = evolve(work, shared_by=take.taker())
    # Inside an operation, the context is already the giver's, and may have gone further.
    return evolve(work, giver=None) if work.giver and work.giver is entered_giver.get() else work


def serves_simple_queue() -> bool:
    """A `SimpleQueue` is written in C, so nothing can note who puts an item in it."""
    return any(
        issubclass(type(value), SimpleQueue)
        for frame in _stack()
        if not _GETS.isdisjoint(frame.f_code.co_names) and _is_users_loop(frame)
        for value in _values_at_hand(frame)
    )


def is_in_loop() -> bool:
    return any(map(_is_users_loop, _stack()))


def is_in_branchs_while(handler: Callable[..., Any]) -> bool:
    """Whether the caller is a branch of that handler, in a `while` or `async for` of its package.

    A framework's loops do not count, since it may run a tool that has only `join`'s session.
    """
    frames, code = list(_stack()), code_of(handler)
    package = _package_of(getattr(handler, "__module__", ""))
    if package == "callboard" or any(frame.f_code is code for frame in frames):
        return False
    own = (each for each in frames if _package_of(each.f_globals.get("__name__")) == package)
    return any(not loop.targets for each in own for loop in loops_around(each.f_code, each.f_lasti))


def _package_of(module: object) -> str:
    return str(module).partition(".")[0]


def _place_in_loop(take: Take) -> int | None:
    own = (each for each in _stack() if id(each) == take.frame and each.f_code is take.code)
    frame = next(own, None)
    return frame.f_lasti if frame and leads_to(take.code, frame.f_lasti, take.place) else None


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _CARRIERS:
        yield frame
        frame = frame.f_back


def _is_users_loop(frame: FrameType) -> bool:
    is_own = _package_of(frame.f_globals.get("__name__")) == "callboard"
    return not is_own and leads_to(frame.f_code, frame.f_lasti, frame.f_lasti)


def _values_at_hand(frame: FrameType) -> Iterator[object]:
    names, variables = frame.f_code.co_names, frame.f_locals
    yield from (*variables.values(), *map(frame.f_globals.get, names))
    if (owner := variables.get("self")) is not None:
        yield from (inspect.getattr_static(owner, name, None) for name in names)
