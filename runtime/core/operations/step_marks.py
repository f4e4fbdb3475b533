"""A step's mark: what is logged with its result, so that a later run can tell whose it is."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache
from itertools import count
from types import CodeType, FrameType
from typing import Any, Self

from attrs import evolve, fields_dict, frozen

from callboard.core.engine.drivers.asyncio_loop import running_loop

from .code_digests import (
    call_digests,
    code_digest,
    digest,
    function_digest,
    input_digests,
    inputs_of,
    is_read_whole,
    object_digests,
    objects_among,
)
from .item_sources import sources_in_use
from .loop_items import bound_values, loop_items, name_among
from .worker_loops import PLUMBING, package_of

_PYTHON = f"{sys.implementation.name[0]}{sys.version_info.major}.{sys.version_info.minor}"
_TASK_STARTERS = ("asyncio.events", "asyncio.base_events", "asyncio.runners", "threading")


@frozen
class Trail:
    """What came before in the caller's task or thread. A new task starts with a copy."""

    entry: CodeType | None = None  # the function of the step that it is inside
    after: str = ""  # the last step that it took, if it is a parallel branch
    sent: str = ""  # the key of its last send


trail: ContextVar[Trail] = ContextVar("callboard_trail", default=Trail())  # noqa: B039 (it is frozen)


@frozen(kw_only=True, slots=False)
class Mark:
    """All but the first four are digests. A step with `args` has only the first three."""

    name: str  # with the steps that it is inside
    order: str  # which use of that name it was, as in `model#2`
    path: str = ""  # where it moved its handler: see `paths.py`
    python: str = ""  # bytecode means nothing to another version
    function: str = ""
    site: str = ""  # the function, and the calls that led from the handler to `once`
    before: str = ""  # all the code ahead of those calls
    code: str = ""  # the whole of the handler and of each function on the way, as `name:digest`
    scalars: str = ""  # see `input_digests`
    contents: str = ""
    whole: str = ""  # for a branch: see `object_digests`
    objects: str = ""  # the same one by one, each as `n:digest` for the nth object of the run
    item: str = ""  # of each loop that it is in, and of its branch
    after: str = ""  # for a parallel branch, the step before
    worker: str = ""  # with a `WorkersItem`: which of that queue's workers it is, from 1
    # Each of these is the nth step with the same site and `after`, and:
    twin: str = ""  # the same last send, and `whole`
    exact: str = ""  # the same last send and contents
    alike: str = ""  # the same last send and scalars
    place: str = ""  # nothing more

    @classmethod
    def read(cls, logged: dict[str, str]) -> Self:
        return cls(**{name: text for name, text in logged.items() if name in _FIELDS})

    def logged(self) -> dict[str, str]:
        return {name: text for name in _FIELDS if (text := getattr(self, name))}

    @cached_property
    def each_object(self) -> list[tuple[str, str]]:
        """Its number and its digest."""
        return [each.partition(":")[::2] for each in self.objects.split()]

    def values_of(self, item: "WorkersItem") -> tuple[str, ...]:
        """The digests of its texts and numbers, and of the objects that are that item."""
        own = (data for n, (_, data) in enumerate(self.each_object) if n in item.places)
        return self.scalars, self.item, *own

    def has_other_code_than(self, other: "Mark") -> bool:
        """Whether a function that both went through differs. If none does, the code is the same."""
        ours, theirs = (dict(each.split(":") for each in m.code.split()) for m in (self, other))
        return any(theirs.get(name, code) != code for name, code in ours.items())


_FIELDS = fields_dict(Mark)


@frozen
class WorkersItem:
    """What a step closes over that a worker took from a queue, or worked out from that."""

    places: frozenset[int]  # among a mark's `objects`
    is_read_whole: bool
    queue: object


@frozen
class Caller:
    """The user code that is taking a step."""

    frames: tuple[tuple[CodeType, int], ...]  # innermost first, each with the offset of its call
    is_branch: bool  # it runs in a task or thread of its own
    variables: tuple[Mapping[str, object], ...]  # of each of those frames
    item: WorkersItem | None = None
    # Unless it has borrowed nothing, such as a key or a client: the loans among its `objects`
    loans: frozenset[int] | None = None


def find_caller(entry: CodeType | None) -> Caller:
    """`entry` is the handler, or the function of the step that this one is inside."""
    frames, is_branch = [], True
    for frame in _stack():
        if package_of(frame) not in PLUMBING:
            frames.append(frame)
        if frame.f_code is entry:
            is_branch = False
            break
    calls = tuple((frame.f_code, frame.f_lasti) for frame in frames)
    return Caller(calls, is_branch, tuple(frame.f_locals for frame in frames))


def with_sources(caller: Caller, function: Callable[..., Any]) -> Caller:
    """With what the step closes over that its loop has taken from a queue, or borrowed."""
    sources = list(sources_in_use())
    inputs = inputs_of(function) if sources else []
    for source in sources:
        taken = set(map(id, source.taken))
        items = [each for each in inputs if id(each) in taken]
        places = frozenset(n for n, each in enumerate(objects_among(inputs)) if id(each) in taken)
        if items and source.lends:
            caller = evolve(caller, loans=places.union(caller.loans or ()))
        elif items and not caller.item:
            item = WorkersItem(places, all(map(is_read_whole, items)), source.holder)
            caller = evolve(caller, item=item)
    return caller


def _items_of(function: Callable[..., Any], caller: Caller, inputs: list[object]) -> list[object]:
    if not caller.frames:
        return [name_among(bound_values(function), inputs)]
    items = [
        item
        for (code, offset), variables in zip(caller.frames, caller.variables, strict=True)
        for item in loop_items(code, offset, variables, function, inputs)
    ]
    if caller.is_branch:  # a loop that starts branches gives each its item as an argument
        code, variables = caller.frames[-1][0], caller.variables[-1]
        arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
        items.append(name_among(arguments, inputs))
    return items


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _TASK_STARTERS:
        if frame.f_code.co_qualname == "InlineDriver._advance":
            return
        yield frame
        frame = frame.f_back


class Counters:
    """For one run of a handler, whose threads may share it."""

    def __init__(self) -> None:
        self._labels: dict[str, Iterator[int]] = {}
        self._objects: dict[int, tuple[int, object]] = {}  # held, so that no `id` is used again
        self._workers: dict[int, dict[object, int]] = {}  # by the number of their queue

    def next(self, label: str) -> int:
        return next(self._labels.setdefault(label, count(1)))

    def number_of(self, value: object) -> int:
        return self._objects.setdefault(id(value), (self.next("object"), value))[0]

    def worker_at(self, queue: object) -> int:
        """The caller's number among those that take from it."""
        own = (running_loop() and asyncio.current_task()) or threading.current_thread()
        workers = self._workers.setdefault(self.number_of(queue), {})
        return workers.setdefault(own, len(workers) + 1)

    def is_shared(self, queue: object) -> bool:
        return len(self._workers.get(self.number_of(queue), ())) > 1


def step_before(caller: Caller) -> str:
    """A mark's `after`."""
    return digest(trail.get().after) if caller.is_branch else ""


def mark_of(
    name: str,
    order: str,
    function: Callable[..., Any],
    caller: Caller,
    codes: tuple[CodeType | None, CodeType | None],
    counters: Counters,
) -> Mark:
    """`codes` are the handler's and the function's."""
    own = function_digest(function)
    scalars, contents = input_digests(inputs := inputs_of(function))
    objects = list(object_digests(inputs)) if caller.is_branch else []
    whole = digest(scalars, [data for _, data in objects]) if caller.is_branch else ""
    items = _items_of(function, caller, inputs)
    site, before, code = _code_digests(own, caller.frames, *codes)
    came = trail.get() if caller.is_branch else Trail()
    after = step_before(caller)

    def nth(*facts: str) -> str:
        label = digest(name, site, after, *facts)
        return f"{label}.{counters.next(label)}"

    return Mark(
        name=name,
        order=order,
        python=_PYTHON,
        function=own,
        site=site,
        before=before,
        code=code,
        scalars=scalars,
        contents=contents,
        whole=whole,
        objects=" ".join(f"{counters.number_of(each)}:{data}" for each, data in objects),
        item=digest(*items) if items else "",
        after=after,
        worker=str(counters.worker_at(caller.item.queue)) if caller.item else "",
        twin=nth(came.sent, "whole", whole) if caller.is_branch else "",
        exact=nth(came.sent, scalars, contents) if caller.is_branch else "",
        alike=nth(came.sent, scalars),
        place=nth(),
    )


@lru_cache(maxsize=4096)
def _code_digests(
    own: str,
    frames: tuple[tuple[CodeType, int], ...],
    handler: CodeType | None,
    function: CodeType | None,
) -> tuple[str, str, str]:
    """A mark's `site`, `before` and `code`."""
    calls = [call_digests(code, offset) for code, offset in frames]
    codes = [code for code, _ in frames] + ([function] if function else [])
    site, before = digest(own, [call for call, _ in calls]), digest([ahead for _, ahead in calls])
    return site, before, _whole_code(handler, codes)


def _whole_code(handler: CodeType | None, codes: list[CodeType]) -> str:
    """A function that is written inside another of these is part of that one's digest."""
    outer = tuple(f"{code.co_qualname}.<locals>." for code in (*codes, handler) if code)
    named = {
        digest(code.co_qualname)[:4]: code_digest(code)
        for code in codes
        if code is not handler and not code.co_qualname.startswith(outer) and code.co_name[0] != "<"
    }
    named["handler"] = code_digest(handler) if handler else ""
    return " ".join(f"{name}:{code}" for name, code in named.items())
