"""What a model call costs by the config's `prices`. Unlike the price list, this needs no extra."""

import re
from collections.abc import Mapping

from callboard.actors.config import Price
from callboard.actors.model_call import ModelCall

_DATED = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")


def own_price(prices: Mapping[str, Price], model: str) -> Price | None:
    """A response often names a dated snapshot of the model that was asked for."""
    if not prices:
        return None
    name = model.lower()
    return prices.get(name) or prices.get(_DATED.sub("", name))


def is_free(prices: Mapping[str, Price], model: str) -> bool:
    price = own_price(prices, model)
    return price is not None and not any(price.rates())


def cost_at(price: Price, call: ModelCall) -> float | None:
    """`None` for a bare total, unless input and output cost the same."""
    if call.unsplit and call.unsplit == call.tokens and price.input != price.output:
        return None
    fresh, read, write, write_1h, output = price.rates()
    uncached = (call.input + call.unsplit) * fresh + call.output * output
    cached = call.cache_read * read + call.cache_write * write + call.cache_write_1h * write_1h
    return round((uncached + cached) / 1e6, 12)
