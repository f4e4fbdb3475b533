"""What a model call costs, for a handler that makes its own."""

from callboard.actors.model_call import ModelCall
from callboard.models.prices import cost_of

__all__ = ["price"]


def price(
    model: str,
    *,
    input: int,
    output: int,
    cache_read: int = 0,
    cache_write: int = 0,
    cache_write_1h: int = 0,
    provider: str | None = None,
    tier: str | None = None,
) -> float | None:
    """The cost of one call in US dollars, or None if the model has no known price.

    `input` includes the cached tokens. Nothing is fetched from the network.
    """
    call = ModelCall(
        provider=provider,
        model=model,
        tier=tier,
        input=max(input - cache_read - cache_write - cache_write_1h, 0),
        cache_read=cache_read,
        cache_write=cache_write,
        cache_write_1h=cache_write_1h,
        output=output,
    )
    return cost_of(call, {})
