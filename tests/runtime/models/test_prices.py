import random

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from callboard import ConfigError
from callboard.actors.model_call import ModelCall
from callboard.core.config.board import load_config
from callboard.models.prices import cost_of, provider_at

MILLION = 1_000_000


def by_the_library(call, context=None):
    usage = Usage(
        input_tokens=call.whole_input,
        cache_read_tokens=call.cache_read,
        cache_write_tokens=call.cache_write + call.cache_write_1h,
        cache_write_1h_tokens=call.cache_write_1h,
        output_tokens=call.output,
    )
    price = calc_price(usage, call.model, provider_id=call.provider, price_context=context)
    return float(price.total_price)


@pytest.mark.parametrize("provider", ["anthropic", "openai", "google", "aws", "groq", "x-ai"])
def test_each_model_and_tier_of_a_provider_costs_what_the_list_says(provider):
    draw = random.Random(1).choice
    for model in next(each for each in providers if each.id == provider).models:
        for when in ({}, *(variant.when for variant in model.price_variants or ())):
            kinds = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
            counts = {kind: draw((0, 7, 30_000, 200_000)) for kind in kinds}
            tier = next(iter(when.values()), None)
            call = ModelCall(provider=provider, model=model.id, tier=tier, **counts)
            try:
                expected = by_the_library(call, when)
            except LookupError:  # its id is no name that the provider gives it
                continue
            assert cost_of(call, {}) == pytest.approx(expected, abs=1e-11), call


@pytest.mark.parametrize(
    ("provider", "model", "listed_as"),
    [
        (None, "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws"),
        ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws"),
        (provider_at("https://openrouter.ai/api/v1"), "anthropic/claude-sonnet-4.5", "openrouter"),
        (provider_at("https://api.groq.com/openai/v1", "openai"), "llama-3.1-8b-instant", "groq"),
        (provider_at("http://127.0.0.1:4000", "openai"), "claude-sonnet-4-5", "anthropic"),
        (provider_at(None), "gpt-4o", "openai"),
    ],
)
def test_a_model_is_priced_by_whoever_serves_it(provider, model, listed_as):
    expected = by_the_library(ModelCall(provider=listed_as, model=model, input=1000))
    assert cost_of(ModelCall(provider=provider, model=model, input=1000), {}) == expected > 0


def test_the_config_overrides_the_list_and_what_is_reported():
    rates = {"input": 1, "output": 20, "cache_read": 300}
    prices = load_config({"prices": {"GPT-4o": rates, "coder": {"input": 0, "output": 0}}}).prices
    counts = dict.fromkeys(("input", "output", "cache_read", "cache_write_1h"), MILLION)
    assert cost_of(ModelCall(model="gpt-4o-2024-08-06", **counts), prices, reported=5) == 322
    assert cost_of(ModelCall(**counts), prices, "coder") == 0
    assert cost_of(ModelCall(**counts), prices, "lead") is None
    assert cost_of(ModelCall(**counts), prices, "lead", reported=5) == 5


@pytest.mark.parametrize("rates", [{"input": 1}, {"input": -1, "output": 1}, 3, None])
def test_a_price_needs_both_rates(rates):
    with pytest.raises(ConfigError, match="mine"):
        load_config({"prices": {"mine": rates}})
