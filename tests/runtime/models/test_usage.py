import pytest
from attrs import evolve

from callboard.actors.model_call import ModelCall
from callboard.models.usage import read_usage

READ = ModelCall(input=100, cache_read=900, output=10)
WRITTEN = evolve(READ, cache_write=30, cache_write_1h=20)
FOR_HOW_LONG = {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 20}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 10}
WHOLE = {"input_tokens": 1000, "output_tokens": 10}
ANTHROPIC = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 900}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (ANTHROPIC | {"service_tier": "standard", "cache_creation": None}, READ),
        (ANTHROPIC | {"cache_creation_input_tokens": 50, "cache_creation": FOR_HOW_LONG}, WRITTEN),
        (ANTHROPIC | {"speed": "fast", "service_tier": "standard"}, evolve(READ, tier="fast")),
        (CHAT | {"prompt_tokens_details": {"cached_tokens": 900}}, READ),
        (CHAT | {"cache_read_input_tokens": 900}, READ),
        (CHAT | {"cache_read_input_tokens": 900, "total_tokens": 1010}, READ),
        (WHOLE | {"input_tokens_details": {"cached_tokens": 900}, "total_tokens": 1010}, READ),
        (WHOLE | {"cached_input_tokens": 900, "reasoning_output_tokens": 4}, READ),
        (WHOLE | {"cache_read_tokens": 900, "details": ANTHROPIC}, READ),
        (
            WHOLE | {"input_token_details": {"flex_cache_read": 900, "flex": 100}},
            evolve(READ, tier="flex"),
        ),
        (
            {
                "input_tokens": 1050,
                "output_tokens": 10,
                "input_token_details": {"cache_read": 900, "cache_creation": 0} | FOR_HOW_LONG,
            },
            WRITTEN,
        ),
        ({"inputTokens": 100, "outputTokens": 10, "cacheReadInputTokens": 900}, READ),
        (
            {
                "promptTokenCount": 1000,
                "cachedContentTokenCount": 900,
                "candidatesTokenCount": 6,
                "thoughtsTokenCount": 4,
                "totalTokenCount": 1010,
            },
            READ,
        ),
        (WHOLE | {"inputTokensDetails": [{"cached_tokens": 400}, {"cached_tokens": 500}]}, READ),
        (ANTHROPIC | {"total_tokens": 110}, READ),
        ({"total_tokens": 12, "output_tokens": 2}, ModelCall(input=10, output=2)),
        ({"total_tokens": 12, "input_tokens": 10}, ModelCall(input=10, output=2)),
        ({"total_tokens": "12.0"}, ModelCall(unsplit=12)),
        ({"input_tokens": -1, "output_tokens": True, "total": float("nan")}, ModelCall()),
        (None, ModelCall()),
    ],
)
def test_each_token_is_counted_once(usage, expected):
    assert read_usage(usage) == expected
