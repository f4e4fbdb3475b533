"""The record of one call to a model, whoever made it and however it was reported."""

from attrs import frozen

TOKEN_KINDS = ("input", "cache_read", "cache_write", "cache_write_1h", "output")


@frozen(kw_only=True)
class ModelCall:
    """No token is in two counts."""

    provider: str | None = None  # as the price list names it
    model: str | None = None
    tier: str | None = None  # such as `flex`, `priority`, `fast` or `batch`, if not the standard
    input: int = 0  # what was neither read from a cache nor written to one
    cache_read: int = 0
    cache_write: int = 0  # for five minutes, or for the provider's only length
    cache_write_1h: int = 0
    output: int = 0  # with the reasoning
    unsplit: int = 0  # what was reported only as part of a total

    @property
    def whole_input(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def tokens(self) -> int:
        return self.whole_input + self.output + self.unsplit
