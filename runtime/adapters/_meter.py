"""Checks the budgets before each request that a framework makes of a model, and charges it after.

A turn's own agent is not the only one that calls a model: so may a tool, a guardrail, a delegate or
a fallback, with a model that the handler has never seen. So each adapter hooks its framework where
every request passes, and the hook finds the turn's `Meter` through the context. Outside a turn
there is none, and the hook does nothing.

One request may pass several hooks, as when a model wraps another. The innermost is charged, and
one around it that reports the same tokens is not.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakSet

from attrs import Factory, define, evolve

from callboard.actors.errors import Halted, RetryLater
from callboard.actors.model_call import ModelCall
from callboard.core.base import validation
from callboard.core.engine.effects import Operation
from callboard.core.operations.live_session import handling
from callboard.models.charging import check_before_call
from callboard.models.own_prices import own_price
from callboard.models.prices import cost_of, may_be_listed
from callboard.models.turn import Turn

from ._rate_limits import retry_delay

_T = TypeVar("_T")
_meter: ContextVar["Meter | None"] = ContextVar("callboard_meter", default=None)
_steps: ContextVar[tuple["Step", ...]] = ContextVar("callboard_steps", default=())
_request: ContextVar["Request | None"] = ContextVar("callboard_request", default=None)


@contextmanager
def setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def current_meter() -> "Meter | None":
    """None outside a turn, and in another handler whose context was copied from a turn's."""
    meter = _meter.get()
    return meter if meter and meter.handler_call is handling.get() else None


def current_request() -> "Request | None":
    request = _request.get()
    return request if request and not request.is_over else None


@define(eq=False)
class Step:
    """A model's call or a tool's, while it is being made and logged."""

    # A model's step is logged before it is charged, as the charge may end the job.
    holds_charges: bool
    calls: dict[str, ModelCall] = Factory(dict)  # by the key of each one's charge
    uncharged: list[str] = Factory(list)
    was_stopped: bool = False

    @contextmanager
    def entered(self) -> Iterator[None]:
        with setting(_steps, (*_steps.get(), self)):
            yield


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

    def step(self, *, holds_charges: bool) -> Step:
        return Step(holds_charges)

    def stopping(self, operation: Operation[_T]) -> Operation[_T]:
        """Once one operation is told to stop or wait, so are the rest: a framework may catch it."""
        try:
            self._turn.raise_if_stopped()
            return (yield from operation)
        except (Halted, RetryLater) as error:
            self._turn.stop(error)
            for step in _steps.get():
                step.was_stopped = True
            raise

    def begin(self, model: object, provider: str | None, name: str | None) -> Operation["Request"]:
        """Raises `Halted` if the request is not to be made."""
        for step in _steps.get():
            yield from self.charge_held(step)
        # Only the response tells what an Azure deployment runs, or who serves a user's own class.
        is_known = name and provider != "azure" and not may_be_listed(provider, name)
        check = check_before_call(self._session, provider, name if is_known else None)
        yield from self.stopping(check)
        return Request(self, model, provider, name, current_request())

    def count(self, call: ModelCall, asked_for: str | None) -> Operation[None]:
        call = self._named_for_its_price(call, asked_for)
        step = next(reversed(_steps.get()), None)
        if step and step.holds_charges:
            step.calls[key := uuid4().hex] = call
            step.uncharged.append(key)
        else:
            yield from self._charge(call, None)

    def charge_held(self, step: Step) -> Operation[None]:
        while step.uncharged:
            key = step.uncharged.pop(0)
            yield from self._charge(step.calls[key], key)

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

    def _charge(self, call: ModelCall, key: str | None) -> Operation[None]:
        call = evolve(call, model=validation.label("model", call.model or None))
        charge = self._turn.charge_for(call, key=key)
        yield from self._session.record_charge(charge)
        if charge.unpriced:
            warnings.warn(
                f"{charge.model or charge.alias!r} has no known price, so its tokens count at no "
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
    is_over: bool = False
    _inner_tokens: list[int] = Factory(list)

    @contextmanager
    def entered(self) -> Iterator[None]:
        with setting(_request, self):
            yield

    def enter(self) -> None:
        """For a hook that cannot enclose the request. It lasts until the request is over."""
        _request.set(self)

    def end(self, call: ModelCall | None, error: BaseException | None = None) -> Operation[None]:
        """`call` is `None` if the provider reported no usage. Only the first end counts."""
        if self.is_over:
            return
        self.is_over = True
        self.meter.was_rate_limited = error is not None and retry_delay(error) is not None
        inner = self._inner_tokens
        if call is None or (inner and call.tokens in (0, sum(inner), *inner)):
            return
        outer = self.outer
        while outer:
            outer._inner_tokens.append(call.tokens)
            outer = outer.outer
        yield from self.meter.count(call, self.name)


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
