"""The names of span attributes. OpenTelemetry's conventions still move, so all are in one table."""

SYSTEM = "callboard"

_NAMES = {
    "system": "messaging.system",
    "operation": "messaging.operation.name",
    "operation_type": "messaging.operation.type",
    "to": "messaging.destination.name",
    "id": "messaging.message.id",
    "thread": "messaging.message.conversation_id",
    "conversation": "gen_ai.conversation.id",
    "alias": "gen_ai.agent.name",
    "model": "gen_ai.request.model",
    "provider": "gen_ai.provider.name",
    "tokens": "gen_ai.usage.total_tokens",
    "whole_input": "gen_ai.usage.input_tokens",  # by the convention, with the cache's
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_creation.input_tokens",  # for any length of time
    "output": "gen_ai.usage.output_tokens",
    "error": "error.type",
    "cost": "callboard.cost",
    "cache_write_1h": "callboard.usage.cache_write_1h_tokens",
    "unpriced": "callboard.usage.unpriced_tokens",
    "uncounted": "callboard.usage.uncounted_calls",
    "tier": "callboard.tier",
    "job": "callboard.job",
    "account": "callboard.account",
    "node": "callboard.node",
    "sender": "callboard.sender",
    "redelivered": "callboard.redelivered",
    "repeated": "callboard.repeated",
    "postponed": "callboard.postponed",
}


def named(**values: str | float | None) -> dict[str, str | float]:
    """The values that are not `None`, under their names in a span."""
    return {_NAMES[key]: value for key, value in values.items() if value is not None}
