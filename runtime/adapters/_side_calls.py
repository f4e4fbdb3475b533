"""Makes a step of each model call that a turn makes outside its other steps.

Guardrails, hooks and middleware run again with their turn, and each may call a model. They run in
any order, and may ask something else the next time. So such a *side call* is known by a digest of
its request, and only calls with the same request are told apart by their order.

Logging one is never what fails a turn. If its request has no sure digest, or its response cannot be
kept, it is just made and charged.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager
from contextvars import ContextVar
from hashlib import blake2b
from inspect import isroutine
from threading import Lock
from typing import Any, Generic, TypeVar

from attrs import frozen
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from callboard.actors.errors import BadArgument
from callboard.core.base import validation
from callboard.core.engine.drivers.threads import drive
from callboard.core.engine.effects import Operation
from callboard.core.operations.live_session import handling
from callboard.core.operations.once import MOST_RESULT_BYTES
from callboard.models.loops import in_task, to_its_end
from callboard.models.turn import Turn

from ._counted import Counted
from ._meter import Meter, current_meter, is_in_step, setting
from ._threads import carry_to_threads

_T = TypeVar("_T")
_NAME = "side call"  # it ends each step's name, so that `retry(redo=)` finds them all
_USE = re.compile(rf"(\w+)-(\d+)/{_NAME}#1")
# A message's steps are limited in bytes and in number, and most of each is left to the agent's own.
_MOST_BYTES, _LEAST_WEIGHT = 8_000_000, 4000

_current: ContextVar["SideCalls | None"] = ContextVar("callboard_side_calls", default=None)
carry_to_threads(_current)


@frozen
class CallForm(Generic[_T]):
    """How one call of a framework's model is logged."""

    request: Callable[[], Any]  # all that may bear on the response, less times and random ids
    dump: Callable[[_T], Any]
    load: Callable[[Any], _T]


class SideCalls:
    def __init__(self, turn: Turn, meter: Meter, finished: frozenset[str]) -> None:
        self.latest = ""  # the step of the latest response, until the turn goes on from it
        self.turn, self.meter, self.finished = turn, meter, finished
        self.room = _MOST_BYTES
        self._lock = Lock()  # hooks may run on threads
        self._counts: Counter[str] = Counter()
        self._unclaimed: defaultdict[str, deque[int]] = defaultdict(deque)
        found = filter(None, map(_USE.fullmatch, finished))
        for digest, number, use in sorted((each[1], int(each[2]), each[0]) for each in found):
            self._counts[digest] = number
            if f"{use}/unusable#1" not in finished:
                self._unclaimed[digest].append(number)

    def entered(self) -> AbstractContextManager[None]:
        return setting(_current, self)

    def next_name(self, digest: str) -> str | None:
        """That of a finished step with this request, or else a new one if there is room."""
        with self._lock:
            if self._unclaimed[digest]:
                return f"{digest}-{self._unclaimed[digest].popleft()}/{_NAME}"
            if self.room < _LEAST_WEIGHT:
                return None
            self._counts[digest] += 1
            return f"{digest}-{self._counts[digest]}/{_NAME}"


def is_side_call() -> bool:
    """Whether a model that is called here is called by a running turn, outside its steps."""
    calls, meter = _current.get(), current_meter()
    if not (calls and meter is calls.meter and meter.handler_call):
        return False
    return meter.handler_call.active and not is_in_step()


async def logged(make: Callable[[], Coroutine[Any, Any, _T]], form: CallForm[_T]) -> _T:
    """The response, from `make` or from the log. In a turn, a cancel does not stop the call."""
    if call := _begin(form):
        return await to_its_end(in_task(call.run(lambda: call.made_async(make))))
    return await (to_its_end(make()) if current_meter() else make())


def logged_blocking(make: Callable[[], _T], form: CallForm[_T]) -> _T:
    call = _begin(form)
    return drive(call.run(lambda: call.made(make))) if call else make()


def _begin(form: CallForm[_T]) -> "_SideCall[_T] | None":
    if not ((calls := _current.get()) and is_side_call()):
        return None
    try:
        request = to_jsonable_python(form.request(), bytes_mode="base64", fallback=_described)
        text = json.dumps(request, sort_keys=True)
    except Exception:  # it may hold any object of the user's
        return None
    name = calls.next_name(blake2b(text.encode(), digest_size=16).hexdigest())
    return _SideCall(calls, name, form) if name else None


def _described(value: Any) -> Any:
    """An output's type or a tool's function. Nothing tells what any other object would send."""
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    if isinstance(value, type) or isroutine(value):
        hints = getattr(value, "__annotations__", None)
        return [value.__module__, value.__qualname__, value.__doc__, repr(hints)]
    raise TypeError(f"{type(value).__name__} has no JSON form")


class _NotKept(Exception):
    """The response is good, but it is not to be its step's result."""


class _SideCall(Generic[_T]):
    def __init__(self, calls: SideCalls, name: str, form: CallForm[_T]) -> None:
        self._calls, self._name, self._form = calls, name, form
        self._step = calls.meter.step()
        self._fresh: list[_T] = []  # the response, if it was made in this run

    def run(self, function: Callable[[], Any]) -> Operation[_T]:
        calls, meter, use = self._calls, self._calls.meter, f"{self._name}#1"
        try:
            with setting(handling, meter.handler_call):  # a hook's own thread lacks it
                kept = yield from meter.stopping(
                    calls.turn.session.once_in_order(self._name, function)
                )
        except (_NotKept, BadArgument):  # the second, if the message's steps are full
            if not self._fresh:
                raise
            calls.latest = ""
            return self._fresh[0]
        except Exception:
            calls.latest = ""
            raise
        calls.latest = use
        if self._fresh:
            return self._fresh[0]
        calls.room -= max(len(json.dumps(kept)), _LEAST_WEIGHT)
        if use not in calls.finished:  # as in `rerun`, whose board lacks the charges
            for each in kept["calls"]:
                yield from meter.charge(Counted.from_json(each), each["key"])
        return self._form.load(kept["response"])

    def made(self, make: Callable[[], _T]) -> Any:
        with self._step.entered():
            return self._result(make())

    async def made_async(self, make: Callable[[], Awaitable[_T]]) -> Any:
        with self._step.entered():
            return self._result(await make())

    def _result(self, response: _T) -> Any:
        self._fresh.append(response)
        try:
            result = {"response": self._form.dump(response), "calls": self._step.logged_calls()}
            text = validation.json_text("a model's response", result, nan_as_null=True)
            self._form.load(json.loads(text)["response"])  # or every later run would fail
        except Exception as error:
            raise _NotKept from error
        size = len(text.encode())
        if self._step.why_stopped or size > min(self._calls.room, MOST_RESULT_BYTES):
            raise _NotKept
        self._calls.room -= max(size, _LEAST_WEIGHT)
        return result
