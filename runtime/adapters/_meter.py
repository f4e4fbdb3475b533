"""Checks the budgets before each request that a framework makes of a model, and charges it after.

A turn's own agent is not the only one that calls a model: so may a tool, a guardrail, a delegate or
a fallback, with a model that the handler has never seen. So each adapter hooks its framework where
every request passes, and the hook finds the turn's `Meter` through the context. Outside a turn
there is none, and the hook does nothing.

One request may pass several hooks, as when a model wraps another. The innermost is charged, and
one around it that reports the same tokens is not.

A request is logged before it is made, and charged before its response is used. It is not cancelled
with its turn, since the provider would bill for it all the same.
"""

import warnings
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakSet

from attrs import Factory, define, evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import Halted, RetryLater
from callboard.actors.messages import Reason
from callboard.actors.model_call import ModelCall
from callboard.core.base import validation
from callboard.core.engine.effects import Operation
from callboard.core.operations.handler_context import is_handlers_thread
from callboard.core.operations.interruption import halt_if_interrupted
from callboard.core.operations.live_session import handling, inside_once
from callboard.core.operations.model_requests import log_request
from callboard.core.operations.thread_hooks import carry_to_threads
from callboard.core.operations.turn import charge
from callboard.models.charging import check_before_call
from callboard.models.own_prices import is_free, own_price
from callboard.models.prices import cost_of, may_be_listed
from callboard.models.turn import Turn

from ._clients import Heard, hook_clients
from ._counted import Counted
from ._rate_limits import may_have_been_billed, retry_delay

_T = TypeVar("_T")
_meter: ContextVar["Meter | None"] = ContextVar("callboard_meter", default=None)
_steps: ContextVar[tuple["Step", ...]] = ContextVar("callboard_steps", default=())
_request: ContextVar["Request | None"] = ContextVar("callboard_request", default=None)
carry_to_threads(_meter, _steps, _request)


@contextmanager
def setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def current_meter() -> "Meter | None":
    """None outside a turn, and in another handler whose context was copied from a turn's."""
    meter, calling = _meter.get(), handling.get()
    call = meter and meter.handler_call
    if calling or not call:
        return meter if call is calling else None
    # A thread that outlasts the turn that started it may by now be working for another.
    return meter if call.active or call.open_once or not is_handlers_thread() else None


def current_request() -> "Request | None":
    request = _request.get()
    return request if request and not request.is_over else None


def current_step() -> "Step | None":
    return next(reversed(_steps.get()), None)


def _current_heard() -> Heard | None:
    return request.heard if (request := current_request()) else None


@define(eq=False)
class Step:
    """A model's call or a tool's, while it is being made and logged."""

    calls: dict[str, Counted] = Factory(dict)  # by the key of each one's charge
    why_stopped: Exception | None = None
    inside_once: str = ""

    @contextmanager
    def entered(self) -> Iterator[None]:
        self.inside_once = inside_once.get()
        with setting(_steps, (*_steps.get(), self)):
            yield

    def logged_calls(self) -> list[dict[str, Any]]:
        return [{"key": key, **each.as_json()} for key, each in self.calls.items()]


class Meter:
    """Make it in the handler."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._session = turn, turn.session
        self.handler_call = handling.get()
        self.was_rate_limited = False  # in the request that ended last

    @contextmanager
    def entered(self) -> Iterator[None]:
        with setting(_meter, self), setting(_steps, ()), setting(_request, None):
            yield

    def step(self) -> Step:
        return Step()

    def stopping(self, operation: Operation[_T]) -> Operation[_T]:
        """Once one operation is told to stop or wait, so are the rest: a framework may catch it."""
        try:
            self._turn.raise_if_stopped()
            return (yield from operation)
        except (Halted, RetryLater) as error:
            # An approval stops only some: the handler's call lets the steps beside it finish.
            if not (isinstance(error, Halted) and error.reason == Reason.APPROVAL):
                self._turn.stop(error)
            for step in _steps.get():
                step.why_stopped = error
            raise

    def begin(self, model: object, provider: str | None, name: str | None) -> Operation["Request"]:
        """Raises `Halted` if the request is not to be made."""
        hook_clients(_current_heard)
        # Only the response tells what an Azure deployment runs, or who serves a user's own class.
        is_known = name and provider != "azure" and not may_be_listed(provider, name)
        yield from self.stopping(self._check(provider, name if is_known else None))
        request = Request(self, model, provider, name, outer := current_request())
        if outer:  # it only wraps this one
            yield from self.drop(outer)
        alias, label = self._session.alias, validation.label("model", name or None)
        beginning = cmd.BeginRequest(alias, request.key, label, self._turn.message.id)
        try:
            yield from log_request(self._session.engine, beginning)
        except CancelledError:
            yield from self.drop(request)
            raise
        return request

    def _check(self, provider: str | None, name: str | None) -> Operation[None]:
        halt_if_interrupted(self.handler_call)
        step = inside_once.get() or "".join(each.inside_once for each in _steps.get()[-1:])
        # A tool's own thread lacks both.
        with setting(handling, self.handler_call), setting(inside_once, step):
            yield from check_before_call(self._session, provider, name)

    def drop(self, request: "Request") -> Operation[None]:
        dropping = cmd.DropRequest(self._session.alias, request.key)
        return log_request(self._session.engine, dropping)

    def count(self, request: "Request", counted: Counted) -> Operation[None]:
        counted = evolve(counted, call=self._named_for_its_price(counted.call, request.name))
        if request.step:
            request.step.calls[request.key] = counted
        yield from self.charge(counted, request.key)

    def _named_for_its_price(self, call: ModelCall, asked_for: str | None) -> ModelCall:
        """By the response's name, unless `prices` has the request's, or only that has a price."""
        prices = self._session.engine.view.config.prices
        if not asked_for or asked_for == call.model:
            return call
        asked = evolve(call, model=asked_for)
        if not call.model or own_price(prices, asked_for):
            return asked
        is_priced = cost_of(call, prices) is not None
        return call if is_priced or cost_of(asked, prices) is None else asked

    def charge(self, counted: Counted, key: str) -> Operation[None]:
        """A key is charged only once."""
        call = evolve(counted.call, model=validation.label("model", counted.call.model or None))
        command = self._turn.charge_for(call, reported=counted.reported, key=key)
        prices = self._session.engine.view.config.prices
        if counted.lacks_usage and not is_free(prices, call.model or command.alias):
            command = evolve(command, unpriced=True)
        if self.handler_call and self.handler_call.active and handling.get() is self.handler_call:
            yield from self._session.record_charge(command)
        else:
            yield from charge(self._session, command)
        if command.unpriced and command.tokens:
            warnings.warn(
                f"{call.model or command.alias!r} has no known price, so its tokens count at no "
                "cost: add it to `prices` in the config, or upgrade genai-prices",
                RuntimeWarning,
                stacklevel=1,
            )


@define(eq=False)
class Request:
    """A request that has been let through."""

    meter: Meter
    model: object  # the framework's
    provider: str | None
    name: str | None
    outer: "Request | None"
    raw: Mapping[str, Any] | None = None  # the provider's own response, if a hook has seen it
    heard: Heard = Factory(Heard)
    is_over: bool = False
    key: str = Factory(lambda: uuid4().hex)  # of its charge
    step: Step | None = Factory(current_step)
    _inner_tokens: list[int] = Factory(list)

    @contextmanager
    def entered(self) -> Iterator[None]:
        with setting(_request, self):
            yield

    def enter(self) -> None:
        """For a hook that cannot enclose the request. It lasts until the request is over."""
        _request.set(self)

    def end(
        self,
        call: ModelCall | None,
        error: BaseException | None = None,
        reported: float | None = None,
    ) -> Operation[None]:
        """`call` is the usage so far, or `None` if nothing is known to be due."""
        if self.is_over:  # only the first end counts
            return
        self.is_over = True
        self.meter.was_rate_limited = error is not None and retry_delay(error) is not None
        inner = self._inner_tokens
        if error is None:
            is_whole = call is None or call.tokens > 0 or bool(inner)
        else:
            is_whole = bool(inner) or not may_have_been_billed(error)
        lacks_usage = not (is_whole or error or self.heard.usage) and self.heard.has_response
        if call:
            call, heard_cost = self.heard.completing(call)
            reported = heard_cost if reported is None else reported
        if not is_whole or self.heard.was_broken_off:
            call = evolve(call or ModelCall(provider=self.provider), uncounted=1)
        if call is None or (inner and call.tokens in (0, sum(inner), *inner)):
            return (yield from self.meter.drop(self))
        outer = self.outer
        while outer:
            outer._inner_tokens.append(call.tokens)
            outer = outer.outer
        yield from self.meter.count(self, Counted(call, reported, lacks_usage))


def hook_subclasses(base: Any, hooks: Mapping[str, Callable[[Any], Any]]) -> None:
    """Wrap these methods in every subclass of `base`, those yet to be defined too."""
    wrapped = WeakSet(filter(None, (getattr(base, name, None) for name in hooks)))

    def hook(kind: Any) -> None:
        for name, wrap in hooks.items():
            if (method := getattr(kind, name, None)) and method not in wrapped:
                setattr(kind, name, metered := wrap(method))
                wrapped.add(metered)
        for each in kind.__subclasses__():
            hook(each)

    own = vars(base).get("__init_subclass__")

    def init_subclass(kind: type, /, **options: Any) -> None:
        inherited = own.__get__(None, kind) if own else super(base, kind).__init_subclass__
        inherited(**options)
        hook(kind)

    base.__init_subclass__ = classmethod(init_subclass)
    hook(base)
