"""What a model call costs, from the price list that ships inside genai-prices."""

from genai_prices import Usage, calc_price

__all__ = ["price"]


def price(
    model: str, *, input: int, output: int, cache_read: int = 0, cache_write: int = 0
) -> float | None:
    """The cost of one call in US dollars, or None if the model has no known price.

    `input` includes the cached tokens. Nothing is fetched from the network.
    """
    usage = Usage(
        input_tokens=input,
        output_tokens=output,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
    )
    try:
        return float(calc_price(usage, model).total_price)
    except LookupError:
        return None
