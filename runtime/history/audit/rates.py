"""What a part of a model call's input cost."""

from collections.abc import Mapping
from importlib.util import find_spec

from attrs import evolve, frozen

from callboard.actors.config import Price
from callboard.actors.model_call import ModelCall
from callboard.models.own_prices import cost_at, own_price

from .mail import Recent

_PROBE = 1000  # tokens, which are too few to reach a dearer band of prices
_MOST_MODELS = 500


@frozen
class Rate:
    """In billionths of a dollar for a token. A model with no price has zeros."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float


class Rates:
    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self._has_list = find_spec("genai_prices") is not None
        self._known: Recent[tuple[str | None, ...], Rate] = Recent()

    def of(self, call: ModelCall, alias: str) -> Rate:
        key = call.provider, call.model or alias, call.tier
        if (rate := self._known.get(key)) is None:
            bare = ModelCall(provider=call.provider, model=call.model, tier=call.tier, input=1)
            probes = (
                evolve(bare, input=1 + _PROBE),
                evolve(bare, cache_read=_PROBE),
                evolve(bare, cache_write=_PROBE),
                evolve(bare, cache_write_1h=_PROBE),
            )
            base = self._cost(bare, alias)
            rate = Rate(*((self._cost(each, alias) - base) * 1e9 / _PROBE for each in probes))
            self._known.put(key, rate, _MOST_MODELS)
        return rate

    def share_saved(self, call: ModelCall, alias: str, tokens: int) -> float:
        """The share of its cost that would go if `tokens` more had been read from the cache."""
        hour = min(tokens, call.cache_write_1h)
        short = min(tokens - hour, call.cache_write)
        cached = evolve(
            call,
            cache_read=call.cache_read + tokens,
            cache_write_1h=call.cache_write_1h - hour,
            cache_write=call.cache_write - short,
            input=call.input - (tokens - hour - short),
        )
        paid = self._cost(call, alias)
        return max(0.0, 1 - self._cost(cached, alias) / paid) if paid else 0.0

    def _cost(self, call: ModelCall, alias: str) -> float:
        if own := own_price(self._prices, call.model or alias):
            return cost_at(own, call) or 0.0
        if not self._has_list:
            return 0.0
        from callboard.models.prices import cost_of

        return cost_of(call, {}) or 0.0
