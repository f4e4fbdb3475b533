"""Prices for very many model calls. genai-prices takes a fifth of a millisecond for each."""

from bisect import bisect_left
from typing import NamedTuple

from genai_prices import Usage, calc_price

from .entries import ModelCall


class _Rates(NamedTuple):
    """A cached token's rate is what it adds to the rate of an input token."""

    call: float
    input: float
    output: float
    cache_read: float
    cache_write: float


class PriceList:
    """A price is linear in each count within a tier, and the size of the input picks the tier."""

    def __init__(self) -> None:
        self._tiers: dict[str, list[int] | None] = {}  # by model, the input that each is above
        self._rates: dict[tuple[str, int], _Rates] = {}

    def cost_of(self, call: ModelCall, model: str) -> float | None:
        """None if the model has no known price."""
        if model not in self._tiers:
            self._tiers[model] = _tiers_of(model)
        if (tiers := self._tiers[model]) is None:
            return None
        input = max(call.input, call.cache_read + call.cache_write)
        key = model, tiers[max(bisect_left(tiers, input) - 1, 0)]
        if (rates := self._rates.get(key)) is None:
            rates = self._rates[key] = _rates_above(*key)
        cached = call.cache_read * rates.cache_read + call.cache_write * rates.cache_write
        return round(rates.call + input * rates.input + call.output * rates.output + cached, 12)


def _tiers_of(model: str) -> list[int] | None:
    try:
        prices = calc_price(Usage(input_tokens=1, output_tokens=0), model).model_price
    except LookupError:
        return None
    tiers = (tier for price in vars(prices).values() for tier in getattr(price, "tiers", ()))
    return sorted({0, *(tier.start for tier in tiers)})


def _rates_above(model: str, start: int) -> _Rates:
    least = {"input_tokens": start + 1, "output_tokens": 0}
    base = calc_price(Usage(**least), model).total_price
    input, *others = (
        calc_price(Usage(**least | {key: least.get(key, 0) + 1}), model).total_price - base
        for key in ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    )
    return _Rates(float(base - input * (start + 1)), float(input), *map(float, others))
