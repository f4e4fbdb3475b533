"""What a model call costs, from the price list that ships inside genai-prices."""

from callboard.base.prices import price

__all__ = ["price"]
