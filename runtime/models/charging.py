"""Turning a model call into a charge, and stopping a model whose cost could not be counted."""

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.config import Config
from callboard.actors.model_call import ModelCall
from callboard.core.engine.effects import Operation
from callboard.core.operations.session import SessionOperations

from .own_prices import own_price
from .prices import cost_of, has_unpriced_fees


def charge_for(
    alias: str,
    call: ModelCall,
    config: Config,
    *,
    reported: float | None = None,
    cause: str | None = None,
    key: str | None = None,
) -> cmd.Charge:
    cost = cost_of(call, config.prices, alias, reported)
    is_unpriced = cost is None and call.tokens > 0
    is_reported = reported is not None and not own_price(config.prices, call.model or alias)
    if not is_reported and has_unpriced_fees(call, config.prices, alias):
        call = evolve(call, uncounted=1)
    return cmd.Charge(alias, call.tokens, cost or 0.0, call.model, cause, key, call, is_unpriced)


def check_before_call(
    session: SessionOperations, provider: str | None, model: str | None
) -> Operation[None]:
    """As `Session.check`. With no `model`, its price can be looked for only after the call."""
    prices = session.engine.view.config.prices
    has_price = not model or cost_of(ModelCall(provider=provider, model=model), prices) is not None
    return session.check_for_model(None if has_price else model)
