"""A recorded command, as it would have been given under other `prices`."""

from collections.abc import Mapping

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.config import Price
from callboard.actors.errors import BadArgument
from callboard.actors.model_call import ModelCall

from .own_prices import cost_at, is_free, own_price

Prices = Mapping[str, Price]


def repriced(command: cmd.Command, recorded: Prices, wanted: Prices) -> cmd.Command:
    """A call keeps its recorded cost unless its model's entry differs, as the list may have moved.

    A handler's own charge has no `call`, and is taken as it is.
    """
    if isinstance(command, cmd.Check) and command.unpriced:
        return evolve(command, unpriced=None) if own_price(wanted, command.unpriced) else command
    if not (isinstance(command, cmd.Charge) and command.call):
        return command
    call, model = command.call, command.call.model or command.alias
    price = own_price(wanted, model)
    if price == own_price(recorded, model):
        return command
    if command.unpriced and not call.tokens:  # it reported no usage
        return evolve(command, unpriced=not is_free(wanted, model))
    cost = cost_at(price, call) if price else _listed_cost(call, model)
    return evolve(command, cost=cost or 0.0, unpriced=cost is None and call.tokens > 0)


def _listed_cost(call: ModelCall, model: str) -> float | None:
    try:
        from .prices import cost_of
    except ModuleNotFoundError as error:
        raise BadArgument(
            f"the log's config had a price for {model!r}, and this one has none: "
            "add it to `prices`, or install genai-prices"
        ) from error
    return cost_of(call, {})
