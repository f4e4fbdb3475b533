"""Usage objects as providers and programs report them, and what each must come to.

Each is the same call, of 1,000 tokens in and 10 out. Its cost is asked of genai-prices directly.
"""

from anthropic.types import CacheCreation
from anthropic.types import Usage as MessageUsage
from anthropic.types.beta import BetaUsage
from attrs import Factory, frozen
from genai_prices import Usage, calc_price
from openai.types import CompletionUsage
from openai.types.responses import ResponseUsage

TOKENS = 1010


@frozen
class Reported:
    name: str
    shape: str  # the API or the program whose words `usage` is in
    provider: str
    model: str
    usage: dict
    cached: dict = Factory(dict)  # the parts that are priced apart, as genai-prices names them
    context: dict | None = None  # its tier, likewise

    @property
    def tier(self):
        """The response's `service_tier`, which OpenAI puts beside the usage."""
        return None if self.shape == "messages" else (self.context or {}).get("service_tier")

    @property
    def cost(self):
        usage = Usage(input_tokens=1000, output_tokens=10, **self.cached)
        price = calc_price(usage, self.model, provider_id=self.provider, price_context=self.context)
        return float(price.total_price)


def _message(kind=MessageUsage, *, for_an_hour=0, **more):
    written = CacheCreation(
        ephemeral_5m_input_tokens=300 - for_an_hour, ephemeral_1h_input_tokens=for_an_hour
    )
    return kind(
        input_tokens=100,
        output_tokens=10,
        cache_read_input_tokens=600,
        cache_creation_input_tokens=300,
        cache_creation=written.model_dump(),
        service_tier="standard",
        **more,
    ).model_dump()


def _chat(**more):
    usage = CompletionUsage(prompt_tokens=1000, completion_tokens=10, total_tokens=TOKENS, **more)
    return usage.model_dump(exclude_none=True)


_RESPONSE = ResponseUsage(
    input_tokens=1000,
    input_tokens_details={"cached_tokens": 900, "cache_write_tokens": 0},
    output_tokens=10,
    output_tokens_details={"reasoning_tokens": 4},
    total_tokens=TOKENS,
).model_dump()
_CHAT = _chat(prompt_tokens_details={"cached_tokens": 900})
_CODEX = {
    "input_tokens": 1000,
    "cached_input_tokens": 900,
    "cache_write_input_tokens": 0,
    "output_tokens": 10,
    "reasoning_output_tokens": 4,
    "total_tokens": TOKENS,
}
_GEMINI = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 900,
    "candidatesTokenCount": 6,
    "thoughtsTokenCount": 4,
    "totalTokenCount": TOKENS,
}
_CONVERSE = {
    "inputTokens": 100,
    "outputTokens": 10,
    "cacheReadInputTokens": 600,
    "cacheWriteInputTokens": 300,
    "totalTokens": TOKENS,
}
_CONVERSE_HOUR = _CONVERSE | {
    "cacheDetails": [{"ttl": "1h", "inputTokens": 200}, {"ttl": "5m", "inputTokens": 100}]
}
_SPOKEN = _chat(
    prompt_tokens_details={"audio_tokens": 700}, completion_tokens_details={"audio_tokens": 8}
)
_GEMINI_HEARD = _GEMINI | {
    "promptTokensDetails": [
        {"modality": "TEXT", "tokenCount": 450},
        {"modality": "AUDIO", "tokenCount": 550},
    ],
    "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 500}],
}
_ACP = {"inputTokens": 100, "outputTokens": 10, "cachedReadTokens": 900, "totalTokens": TOKENS}

_READ = {"cache_read_tokens": 900}
_BOTH = {"cache_read_tokens": 600, "cache_write_tokens": 300}
_HOUR = _BOTH | {"cache_write_1h_tokens": 200}
_AUDIO = {"input_audio_tokens": 700, "output_audio_tokens": 8}
_HEARD = _READ | {"input_audio_tokens": 550, "cache_audio_read_tokens": 500}
_FLEX, _PRIORITY, _FAST = {"service_tier": "flex"}, {"service_tier": "priority"}, {"speed": "fast"}
_SONNET, _OPUS = "claude-sonnet-4-5", "claude-opus-5-6"
_ON_BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"

TABLE = (
    Reported("anthropic", "messages", "anthropic", _SONNET, _message(), _BOTH),
    Reported("one-hour", "messages", "anthropic", _SONNET, _message(for_an_hour=200), _HOUR),
    Reported("fast", "messages", "anthropic", _OPUS, _message(BetaUsage, **_FAST), _BOTH, _FAST),
    Reported("bedrock", "messages", "aws", _ON_BEDROCK, _message(), _BOTH),
    Reported("converse", "converse", "aws", _ON_BEDROCK, _CONVERSE, _BOTH),
    Reported("converse-hour", "converse", "aws", _ON_BEDROCK, _CONVERSE_HOUR, _HOUR),
    Reported("audio", "chat", "openai", "gpt-audio", _SPOKEN, _AUDIO),
    Reported("gemini-audio", "gemini", "google", "gemini-2.5-flash", _GEMINI_HEARD, _HEARD),
    Reported("responses", "responses", "openai", "gpt-5", _RESPONSE, _READ),
    Reported("flex", "responses", "openai", "gpt-5", _RESPONSE, _READ, _FLEX),
    Reported("priority", "chat", "openai", "gpt-5", _CHAT, _READ, _PRIORITY),
    Reported("openrouter", "chat", "openrouter", "anthropic/claude-sonnet-4.5", _CHAT, _READ),
    Reported("groq", "chat", "groq", "llama-3.3-70b-versatile", _chat()),
    Reported("litellm", "chat", "anthropic", _SONNET, _chat(cache_read_input_tokens=900), _READ),
    Reported("gemini", "gemini", "google", "gemini-2.5-pro", _GEMINI, _READ),
    Reported("codex", "codex", "openai", "gpt-5", _CODEX, _READ),
    Reported("codex-flex", "codex", "openai", "gpt-5", _CODEX, _READ, _FLEX),
    Reported("acp", "acp", "anthropic", _SONNET, _ACP, _READ),
)
