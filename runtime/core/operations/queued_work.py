"""Finds the step that a worker is working for, by the future or event that the step waits on.

An item with neither is not the step's work: a later run may skip the step and queue the same item
itself, and then expects the worker's earlier result.
"""

import asyncio
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any
from weakref import ref

from attrs import Factory, frozen

from .code_digests import attributes_of, inputs_of
from .handler_context import HandlerContext, own_context
from .live_session import HandlerCall, KeptPath, Tie
from .step_marks import Trail
from .worker_loops import work_in_hand

_FUTURES = (Future, asyncio.Future)
_SIGNALS = (*_FUTURES, threading.Event, asyncio.Event)
_WAITER = "_callboard_waiter"  # the attribute of a future or an event
_MOST_PARTS = 16


@frozen
class _Waiter:
    call: ref[HandlerCall]  # an event may be kept for good
    step: str
    tool_path: KeptPath | None
    trails: dict[int, Trail] = Factory(dict)


def note_waiter(item: object) -> None:
    """If the caller is in a step, take it to wait for this future, event or item that holds one."""
    if not ((own := own_context()) and own.inside_once and own.inside_once in own.call.open_once):
        return
    if own.call.matcher and own.call.matcher.by_order:  # format 2 counted it as the worker's own
        return
    for signal in next(_pending_by_depth([item]), ()):
        if not hasattr(signal, _WAITER):
            waiter = _Waiter(ref(own.call), own.inside_once, own.tool_path)
            object.__setattr__(signal, _WAITER, waiter)
            own.call.has_waiters = True


def waiting_step(call: HandlerCall) -> HandlerContext | None:
    """The running step of that call whose work the caller has in hand."""
    if not (call.has_waiters and call.open_once):
        return None
    for signals in (each for values in work_in_hand() for each in _pending_by_depth(values)):
        noted = filter(None, (getattr(signal, _WAITER, None) for signal in signals))
        waiters = [each for each in noted if each.call() is call and each.step in call.open_once]
        if len({each.step for each in waiters}) > 1:  # a batch, which is the worker's own
            return None
        for each in waiters:
            return HandlerContext(call, each.step, each.tool_path, Tie.DIRECT, trails=each.trails)
    return None


def _pending_by_depth(values: list[object]) -> Iterator[list[object]]:
    """Those among the values, then among their parts, and then among the parts of those.

    An event that lies so deep is likelier to be a connection's than the item's.
    """
    for depth, kinds in enumerate((_SIGNALS, _SIGNALS, _FUTURES)):
        if depth:
            values = [part for each in values for part in islice(_parts_of(each), _MOST_PARTS)]
        if pending := [
            each for each in values if issubclass(type(each), kinds) and _is_pending(each)
        ]:
            yield pending


def _is_pending(signal: Any) -> bool:
    """By the base class's method, since a subclass's `__init__` may not have finished."""
    kind: Any = next(each for each in _SIGNALS if isinstance(signal, each))
    is_over = kind.done if kind in _FUTURES else kind.is_set
    return not (is_over(signal) or isinstance(signal, asyncio.Task))


def _parts_of(value: Any) -> Iterable[object]:
    """Each is a copy, since another thread may be changing the value."""
    kind = type(value)
    if issubclass(kind, list | tuple):
        return list(value[:_MOST_PARTS])
    if issubclass(kind, dict):
        return list(dict.values(value)) if len(value) <= _MOST_PARTS else ()
    if issubclass(kind, FunctionType | partial):
        return inputs_of(value)
    is_opaque = issubclass(kind, type | ModuleType) or kind.__module__.startswith("callboard.")
    return () if is_opaque else attributes_of(value).values()
