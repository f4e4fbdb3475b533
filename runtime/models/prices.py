"""What a model call costs: by the config's `prices`, or the list that ships inside genai-prices.

Nothing is fetched from the network. The library takes a fifth of a millisecond for a call, and a
transcript may have a million. A price is linear in each count, within a band that the size of the
input picks, so the library is asked only for the rates of each band.
"""

import re
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from attrs import evolve
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from callboard.actors.config import Price
from callboard.actors.model_call import PRICED_APART, ModelCall

from .own_prices import cost_at, own_price

_FRESH_SECONDS = 900  # some prices change with the time of day
_apart = attrgetter(*PRICED_APART)
_BEDROCK_NAME = re.compile(r"(^|\.)(anthropic|amazon|meta|mistral|cohere)\.")


def cost_of(
    call: ModelCall, prices: Mapping[str, Price], alias: str = "", reported: float | None = None
) -> float | None:
    """In US dollars, or `None` if it has no price. A model with no name goes by `alias`.

    `reported` is what the provider or the program says that it cost. Only `prices` overrides that.
    """
    if own := own_price(prices, call.model or alias):
        return cost_at(own, call)
    if reported is not None:
        return reported
    listed = _listed(call.provider, call.model or "", call.tier, time.time() // _FRESH_SECONDS)
    if listed is None or (call.unsplit and call.unsplit == call.tokens):
        return None
    return listed.cost_of(call)


def has_unpriced_fees(call: ModelCall, prices: Mapping[str, Price], alias: str) -> bool:
    """Whether it used a hosted tool that `cost_of` has no price for."""
    if not (fees := [name for name in ("web_searches", "storage_searches") if getattr(call, name)]):
        return False
    if own_price(prices, call.model or alias):  # which is only of tokens
        return True
    without: list[dict[str, Any]] = [{name: 0} for name in fees]
    return cost_of(call, {}) in (cost_of(evolve(call, **each), {}) for each in without)


def provider_at(url: str | None, name: str | None = None) -> str | None:
    """The provider behind an API's address. One client's library may speak to many of them."""
    with suppress(LookupError):
        return get_snapshot().find_provider(None, None, url).id
    with suppress(LookupError):
        return get_snapshot().find_provider(None, name, None).id
    return name


@lru_cache(maxsize=1024)
def may_be_listed(provider: str | None, model: str) -> bool:
    """Whether the provider is not one of the list's, and one of those has a model of this name."""
    listed = get_snapshot().providers
    return all(each.id != provider for each in listed) and any(p.find_model(model) for p in listed)


class _ListedModel:
    def __init__(self, calculate: Callable[[Usage], Any]) -> None:
        self._calculate = calculate
        prices = vars(calculate(Usage(input_tokens=1, output_tokens=0)).model_price).values()
        starts = (band.start for price in prices for band in getattr(price, "tiers", ()))
        self._bands = sorted({0, *starts})  # the input that each is above
        self._rates: dict[int, tuple[float, ...]] = {}

    def cost_of(self, call: ModelCall) -> float:
        if any(_apart(call)):  # too seldom to be worth keeping the rates
            return round(float(self._total(call)), 12)
        band = self._bands[max(bisect_left(self._bands, call.whole_input) - 1, 0)]
        if band not in self._rates:
            self._rates[band] = self._rates_above(band)
        each_call, fresh, read, write, write_1h, output = self._rates[band]
        cached = call.cache_read * read + call.cache_write * write + call.cache_write_1h * write_1h
        uncached = (call.input + call.unsplit) * fresh + call.output * output
        return round(each_call + uncached + cached, 12)

    def _rates_above(self, start: int) -> tuple[float, ...]:
        least = ModelCall(input=start + 1)
        base = self._total(least)
        fresh = self._total(evolve(least, input=start + 2)) - base
        others = (
            self._total(evolve(least, cache_read=1)),
            self._total(evolve(least, cache_write=1)),
            self._total(evolve(least, cache_write_1h=1)),
            self._total(evolve(least, output=1)),
        )
        return tuple(map(float, (base - fresh * least.input, fresh, *(o - base for o in others))))

    def _total(self, call: ModelCall) -> Any:
        # The library refuses a part that is larger than its whole.
        cached_audio = min(call.cache_audio_read_tokens, call.cache_read)
        audio = min(max(call.input_audio_tokens, cached_audio), call.input + cached_audio)
        spoken = min(call.output_audio_tokens, call.output)
        drawn = min(call.output_image_tokens, call.output - spoken)
        apart = audio, cached_audio, spoken, drawn, call.web_searches, call.storage_searches
        usage = Usage(
            **dict(zip(PRICED_APART, apart, strict=True)),
            input_tokens=call.whole_input + call.unsplit,
            cache_read_tokens=call.cache_read,
            cache_write_tokens=call.cache_write + call.cache_write_1h,
            cache_write_1h_tokens=call.cache_write_1h,
            output_tokens=call.output,
        )
        return self._calculate(usage).total_price


@lru_cache(maxsize=1024)
def _listed(provider: str | None, model: str, tier: str | None, _: float) -> _ListedModel | None:
    """By its provider or, where that is unknown or is a proxy, by what its name says."""
    by_name = "aws" if _BEDROCK_NAME.search(model) else "litellm"  # which reads `provider/model`
    # Providers differ in what they call a tier.
    context = dict.fromkeys(("service_tier", "speed", "processing"), tier) if tier else None
    for id in filter(None, (provider, by_name) if model else ()):
        with suppress(LookupError):
            return _ListedModel(
                partial(calc_price, model_ref=model, provider_id=id, price_context=context)
            )
    return None
