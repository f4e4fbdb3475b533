"""The names of span attributes. OpenTelemetry's conventions still move, so all are in one table."""

SYSTEM = "callboard"

_NAMES = {
    "system": "messaging.system",
    "operation": "messaging.operation.name",
    "operation_type": "messaging.operation.type",
    "to": "messaging.destination.name",
    "id": "messaging.message.id",
    "thread": "messaging.message.conversation_id gen_ai.conversation.id",
    "alias": "gen_ai.agent.name",
    "model": "gen_ai.request.model",
    "tokens": "gen_ai.usage.total_tokens",
    "error": "error.type",
    "cost": "callboard.cost",
    "job": "callboard.job",
    "node": "callboard.node",
    "sender": "callboard.sender",
    "redelivered": "callboard.redelivered",
    "repeated": "callboard.repeated",
    "postponed": "callboard.postponed",
}


def named(**values: str | float | None) -> dict[str, str | float]:
    """The values that are not `None`, under their names in a span."""
    return {
        name: value
        for key, value in values.items()
        if value is not None
        for name in _NAMES[key].split()
    }
