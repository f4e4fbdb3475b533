"""Finds the step that a worker is working for, by the future or event that came with its item.

An item with neither is not the step's work: a later run may skip the step and queue the same item
itself, and then expects the worker's earlier result.
"""

import asyncio
import gc
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from types import FunctionType
from typing import Any
from weakref import ref

from attrs import Factory, frozen

from .handler_context import HandlerContext, own_context
from .live_session import HandlerCall, KeptPath, Tie
from .step_marks import Trail
from .worker_loops import branch_frames, items_in_hand

SIGNALS = (Future, asyncio.Future, threading.Event, asyncio.Event)
_WAITER = "_callboard_waiter"  # the attribute of a signal
_MOST_PARTS = 32


@frozen
class _Waiter:
    call: ref[HandlerCall]  # an event may be kept for good
    step: str
    tool_path: KeptPath | None
    trails: dict[int, Trail] = Factory(dict)


def note_waiter(signal: object) -> None:
    """If the caller is in a step, take that step to be the one that waits on it."""
    if not ((own := own_context()) and own.inside_once and own.inside_once in own.call.open_once):
        return
    is_format_2 = own.call.matcher and own.call.matcher.by_order  # which had it as the worker's own
    if not (is_format_2 or hasattr(signal, _WAITER)):
        object.__setattr__(signal, _WAITER, _Waiter(ref(own.call), own.inside_once, own.tool_path))
        own.call.has_waiters = True


def waiting_step(call: HandlerCall) -> HandlerContext | None:
    """The unfinished step of that call whose work the caller has in hand."""
    for items in items_in_hand(branch_frames(call.entry())) if call.has_waiters else ():
        for signals in (filter(_is_pending, items), signals_in(*items)):
            noted = filter(None, (getattr(signal, _WAITER, None) for signal in signals))
            steps = {each.step: _context_of(each, call) for each in noted if each.call() is call}
            if unfinished := [each for each in steps.values() if not each.is_in_finished_step()]:
                return unfinished[0] if len(unfinished) == 1 else None  # a batch is the worker's
    return None


def signals_in(*items: object) -> Iterator[object]:
    """Those that are pending. None of the items' own code runs, since it may raise or query."""
    for item in filter(gc.is_tracked, items):
        for member in item[:_MOST_PARTS] if type(item) is tuple else [item]:
            yield from filter(_is_pending, (member, *_parts_of(member)))


def _context_of(waiter: _Waiter, call: HandlerCall) -> HandlerContext:
    return HandlerContext(call, waiter.step, waiter.tool_path, Tie.DIRECT, trails=waiter.trails)


def _is_pending(value: Any) -> bool:
    if not issubclass(type(value), SIGNALS) or isinstance(value, asyncio.Task):
        return False
    return not (value.done() if hasattr(value, "done") else value.is_set())


def _parts_of(value: Any) -> list[object]:
    kind = type(value)
    if kind is FunctionType:
        return gc.get_referents(*(value.__closure__ or ()))
    if kind is partial:
        return list(value.args)
    if issubclass(kind, SIGNALS) or (kind in (list, tuple, dict, set) and len(value) > _MOST_PARTS):
        return []
    parts = gc.get_referents(value)[:_MOST_PARTS]
    small = (each for each in parts if type(each) is dict and len(each) <= _MOST_PARTS)
    return [*parts, *gc.get_referents(*small)]  # an object's attributes may be in a `dict`
