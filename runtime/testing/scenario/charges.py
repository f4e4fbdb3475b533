"""`charge` and `check`, as a handler's own or as those of a model's call.

A charge that splits its tokens stands for a call. Its price is the one in the config's `prices`,
or else its `cost`, and with neither it has none. The price list is never read, so that a scenario
ends the same way on any day.
"""

from typing import Any

from attrs import frozen

from callboard.actors import commands as cmd
from callboard.actors.messages import Message
from callboard.actors.model_call import TOKEN_KINDS, ModelCall
from callboard.core.base import validation
from callboard.core.config.load import Field, Fields
from callboard.core.engine.effects import Operation
from callboard.core.operations import turn
from callboard.core.operations.session import SessionOperations
from callboard.models.own_prices import cost_at, is_free, own_price

CHARGE_KEYS = ("tokens", "cost", "model", *TOKEN_KINDS)


@frozen
class ScriptedCharge:
    tokens: int
    cost: float | None
    model: str | None
    call: ModelCall | None

    def make(self, session: SessionOperations, message: Message | str | None) -> Operation[None]:
        if self.call is None:
            return session.charge(self.tokens, self.cost or 0, model=self.model, message=message)
        view, alias = session.engine.view, session.alias
        price = own_price(view.config.prices, self.model or alias)
        cost = cost_at(price, self.call) if price else self.cost
        last_read = view.last_read(alias) if session.handle.follow else None
        cause = validation.message_id("message", message) if message else last_read
        lacks_usage = self.cost is None and not is_free(view.config.prices, self.model or alias)
        unpriced = cost is None if self.tokens else lacks_usage
        charge = cmd.Charge(
            alias, self.tokens, cost or 0.0, self.model, cause, call=self.call, unpriced=unpriced
        )
        return turn.charge(session, charge)


def read_charge(fields: Fields) -> ScriptedCharge:
    model = fields["model"].name() or None
    cost = fields["cost"].number() if "cost" in fields else None
    split: dict[str, Any] = {kind: fields[kind].integer() for kind in TOKEN_KINDS if kind in fields}
    parts = sum(split.values())
    tokens = fields["tokens"].integer(parts, least=parts)
    call = ModelCall(model=model, unsplit=tokens - parts, **split) if split else None
    return ScriptedCharge(tokens, cost, model, call)


def read_check(node: Field) -> bool | str:
    """`true`, `false`, or `{model: NAME}` for the model that is about to be called."""
    return node.fields(required=("model",))["model"].name() if node.is_mapping else node.flag()


def check(session: SessionOperations, model: bool | str) -> Operation[None]:
    prices = session.engine.view.config.prices
    unpriced = model if isinstance(model, str) and not own_price(prices, model) else None
    return session.check_for_model(unpriced)
