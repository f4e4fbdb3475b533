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
from functools import partial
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
from callboard.core.operations.live_session import handling, inside_once
from callboard.core.operations.once import MOST_RESULT_BYTES
from callboard.core.operations.thread_hooks import carry_to_threads
from callboard.models.loops import in_task, to_its_end
from callboard.models.turn import Turn

from ._counted import Counted
from ._hooked_step import HookedStep, among_hooks
from ._meter import Meter, current_meter, current_step, setting

_T = TypeVar("_T")
_NAME = "side call"  # it ends each step's name, so that `retry(redo=)` finds them all
_USE = re.compile(rf"(.+)-(\d+)/{_NAME}#1")
_OWN_RESPONSE = "response"  # in place of a digest: see `HookedStep`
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
        self.own_run: str | None = None  # the framework's id for it
        self._lock = Lock()  # hooks may run on threads
        self._counts: Counter[str] = Counter()
        self._unclaimed: defaultdict[str, deque[int]] = defaultdict(deque)
        found = filter(None, map(_USE.fullmatch, finished))
        for key, number, use in sorted((each[1], int(each[2]), each[0]) for each in found):
            self._counts[key] = number
            if f"{use}/unusable#1" not in finished:
                self._unclaimed[key].append(number)

    def entered(self) -> AbstractContextManager[None]:
        return setting(_current, self)

    def begin(
        self, digest: str, form: CallForm[_T], hooked: HookedStep | None
    ) -> "_SideCall[_T] | None":
        """As a finished step with this request, or else as a new one if there is room."""
        key = _prefix(hooked) + digest
        with self._lock:
            if self._unclaimed[key]:
                number = self._unclaimed[key].popleft()
            elif self.room >= _LEAST_WEIGHT:
                number = self._counts[key] = self._counts[key] + 1
            else:
                return None
        return _SideCall(self, f"{digest}-{number}/{_NAME}", form, hooked)

    def has_own_response(self, hooked: HookedStep) -> bool:
        return bool(self._unclaimed.get(_prefix(hooked) + _OWN_RESPONSE))

    def own_response(self, hooked: HookedStep, response: Any = None) -> Operation[Any]:
        """Log the agent's own response, or give the one that an earlier run logged."""
        form = CallForm[Any](tuple, lambda same: same, lambda same: same)
        if call := self.begin(_OWN_RESPONSE, form, hooked):
            response = yield from call.run(partial(call.made, lambda: response))
            hooked.responses.append(call.use)
        return response


def _prefix(hooked: HookedStep | None) -> str:
    return hooked.step.inside_once if hooked and hooked.step else ""


def is_side_call(run: str | None = None) -> bool:
    """Whether a model that is called here is called by a running turn's hook.

    A framework may open the agent's own stream outside its step, and only `run` then tells.
    """
    calls, meter = _current.get(), current_meter()
    if not (calls and meter is calls.meter and meter.handler_call):
        return False
    if run and run == calls.own_run:
        return False
    is_in_step = inside_once.get() or current_step()
    return bool(among_hooks() or (meter.handler_call.active and not is_in_step))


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
    return calls.begin(blake2b(text.encode(), digest_size=16).hexdigest(), form, among_hooks())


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
    def __init__(
        self, calls: SideCalls, name: str, form: CallForm[_T], hooked: HookedStep | None
    ) -> None:
        self.use = f"{_prefix(hooked)}{name}#1"
        self._calls, self._name, self._form, self._hooked = calls, name, form, hooked
        self._step = calls.meter.step()
        self._fresh: list[_T] = []  # the response, if it was made in this run

    def run(self, function: Callable[[], Any]) -> Operation[_T]:
        calls, meter, hooked = self._calls, self._calls.meter, self._hooked
        if hooked and (response := hooked.unlogged_response):
            hooked.unlogged_response = None
            yield from calls.own_response(hooked, response)
        around = hooked or calls
        try:
            # A hook's own thread lacks both.
            with setting(handling, meter.handler_call), setting(inside_once, _prefix(hooked)):
                once = calls.turn.session.once_in_order(self._name, function)
                kept = yield from meter.stopping(once)
        except Exception as error:
            around.latest = ""
            if self._fresh and isinstance(error, _NotKept | BadArgument):  # as for full steps
                return self._fresh[0]
            raise
        finally:
            if hooked and hooked.step:  # `rerun` takes all of a step's charges from its result
                hooked.step.calls |= self._step.calls
        around.latest = self.use
        if self._fresh:
            return self._fresh[0]
        calls.room -= max(len(json.dumps(kept)), _LEAST_WEIGHT)
        if self.use not in calls.finished:  # as in `rerun`, whose board lacks the charges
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
