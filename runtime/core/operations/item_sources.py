"""The queue, list or iterator that the caller's loop takes from, and what it has taken."""

import asyncio
import queue
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import count, cycle
from types import FrameType, FunctionType

from attrs import frozen

from .loop_variables import assigned_from, loops_around
from .takes import Names, called_in, gives_back, iterated_in, takes_in
from .worker_loops import own_frames, value_of

_QUEUES = (asyncio.Queue, queue.Queue, queue.SimpleQueue, deque, list, AsyncIterator)
_ITERATORS, _ENDLESS = (Iterator, AsyncIterator), (count, cycle)


@frozen
class Source:
    holder: object
    taken: list[object]  # in this pass, with what was worked out from it
    lends: bool  # what it gives is no work, but a client, a key or a number


def sources_in_use() -> Iterator[Source]:
    for frame in own_frames():
        loops = loops_around(code := frame.f_code, frame.f_lasti)
        in_pass = {name for loop in loops for name in (*loop.targets, *loop.taken, *loop.computed)}
        for names, holder, lends in _holders(frame) if in_pass else ():
            is_for = names in iterated_in(code) and type(holder) not in _ENDLESS
            own = {name for loop in loops for name in loop.targets if is_for}
            variables = in_pass & (own | assigned_from(code, names)) & set(frame.f_locals)
            yield Source(holder, [frame.f_locals[name] for name in variables], lends)


def _holders(frame: FrameType) -> Iterator[tuple[Names, object, bool]]:
    code, scopes = frame.f_code, (frame.f_locals, frame.f_globals)
    for take in takes_in(code):
        if issubclass(type(holder := value_of(take.source, *scopes)), _QUEUES):
            yield take.source, holder, gives_back(code, take.source)
    for names in iterated_in(code):
        if issubclass(type(holder := value_of(names, *scopes)), _ITERATORS):
            yield names, holder, type(holder) in _ENDLESS
    for names in called_in(code):
        helper, owner = value_of(names, *scopes), value_of(names[:-1], *scopes)
        if type(helper) is FunctionType and not issubclass(type(owner), _QUEUES):
            for holder, lends in _holders_of_helper(helper, owner):
                yield names, holder, lends


def _holders_of_helper(helper: FunctionType, owner: object) -> Iterator[tuple[object, bool]]:
    code, variables = helper.__code__, {"self": owner}
    for name, cell in zip(code.co_freevars, helper.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    for take in takes_in(code):
        holder = value_of(take.source, variables, helper.__globals__)
        if issubclass(type(holder), _QUEUES):
            yield holder, gives_back(code, take.source)
