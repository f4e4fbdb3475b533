"""Notes which handler or step puts each item in a `queue.Queue` or an `asyncio.Queue`.

`queued_work.py` makes use of that. The items stay as they are, and so does every context variable
that is not callboard's.
"""

import asyncio
import queue
import sys
from collections import deque
from contextvars import copy_context
from functools import wraps
from inspect import isfunction
from types import FrameType
from typing import Any
from weakref import ref

from .context_choice import worked_for
from .handler_context import HandlerContext, own_context
from .queued_work import NO_WORK, Take, inherited_work, queued_work, takes
from .step_marks import trail

_PUTS = "_callboard_puts"  # on a queue: the puts of each item that it holds, by the item's `id`
_MOST_QUEUES = 8  # that a caller's takes are kept for
_PLUMBING = (__name__, "queue", "asyncio.queues", "asyncio.tasks")
_ASYNC_GET = asyncio.Queue.get.__code__


class _Put:
    """It keeps no handler's call in memory, since the item may wait for long."""

    __slots__ = ("_item", "_place", "_trail", "call")

    def __init__(self, item: object, giver: HandlerContext) -> None:
        call, step = giver.call, giver.inside_once
        # A task may outlive its step, and steps of format 2 were counted with no regard to queues.
        if step not in call.open_once or (call.matcher and call.matcher.by_order):
            step = ""
        self.call, self._item = ref(call), item  # held, so that its `id` is not used again
        self._place, self._trail = (step, giver.tool_path, giver.tie), giver.trail or trail.get()

    def giver(self) -> HandlerContext | None:
        call = self.call()
        return HandlerContext(call, *self._place, trail=self._trail) if call else None


def hook_queues() -> None:
    for module in (queue, asyncio):
        for kind in (module.Queue, module.LifoQueue, module.PriorityQueue):
            if isfunction(vars(kind).get("_put")):  # gevent puts compiled classes there
                _hook_items(kind)
    _hook_tasks()


def _hook_items(kind: Any) -> None:
    """`_put` and `_get` run under the queue's own lock, and only when an item really moves."""
    put, get = kind._put, kind._get  # noqa: SLF001

    @wraps(put)
    def putting(self: Any, item: Any, *args: Any, **options: Any) -> Any:
        # One who takes from this queue too may only be giving back a loan.
        if (giver := worked_for()) and giver.is_running() and not _take_from(self):
            vars(self).setdefault(_PUTS, {}).setdefault(id(item), deque()).append(_Put(item, giver))
        return put(self, item, *args, **options)

    @wraps(get)
    def getting(self: Any, *args: Any, **options: Any) -> Any:
        item = get(self, *args, **options)
        if _PUTS in vars(self) or takes.get() or own_context():
            _note_take(self, _pop_put(self, item))
        return item

    kind._put, kind._get = putting, getting  # noqa: SLF001


def _hook_tasks() -> None:
    """A worker may be at its next item by the time that a task which it started calls a session."""
    create = asyncio.BaseEventLoop.create_task

    @wraps(create)
    def creating(loop: Any, coro: Any, **options: Any) -> Any:
        if getattr(coro, "cr_code", None) is _ASYNC_GET and _is_for_wait_for(sys._getframe(1)):
            _begin_take(coro.cr_frame.f_locals["self"], _user_frame())
        elif options.get("context") is None and (work := queued_work()) is not NO_WORK:
            options["context"] = copy_context()
            options["context"].run(inherited_work.set, work.for_branch())
        return create(loop, coro, **options)

    asyncio.BaseEventLoop.create_task = creating  # type: ignore[method-assign,assignment]


def _is_for_wait_for(frame: FrameType | None) -> bool:
    """Before Python 3.12, that takes the item in a task of its own."""
    while frame and frame.f_globals.get("__name__") in _PLUMBING:
        if frame.f_code.co_name == "wait_for":
            return True
        frame = frame.f_back
    return False


def _pop_put(source: Any, item: object) -> _Put | None:
    puts = vars(source).get(_PUTS, {})
    same = puts.pop(id(item), None)
    put: _Put | None = same.popleft() if same else None
    if same:
        puts[id(item)] = same
    if not getattr(source, "_qsize", source.qsize)():  # a program may also have cleared it
        puts.clear()
    return put


def _note_take(source: Any, put: _Put | None) -> None:
    frame = _user_frame()
    is_own_task = frame is None or frame.f_globals.get("__name__") == "asyncio.events"
    take = _take_from(source) if is_own_task else _begin_take(source, frame)
    if take and put:
        take.giver = put.giver()
        take.is_shared |= take.taker is not None and take.taker is not put.call


def _begin_take(source: Any, frame: FrameType | None) -> Take | None:
    if frame is None:
        return None
    taker, last = ref(own.call) if (own := own_context()) else None, _take_from(source)
    is_shared = last is not None and last.is_shared and last.taker is taker
    take = Take(ref(source), id(frame), frame.f_code, frame.f_lasti, taker, is_shared)
    others = (each for each in takes.get() if each is not last and each.queue() is not None)
    takes.set((take, *others)[:_MOST_QUEUES])
    return take


def _take_from(source: Any) -> Take | None:
    return next((each for each in takes.get() if each.queue() is source), None)


def _user_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return frame
