"""The record of one call to a model, whoever made it and however it was reported."""

from attrs import frozen

TOKEN_KINDS = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
# What has a price of its own, by the price list's names. The tokens are parts of those above.
PRICED_APART = (
    *("input_audio_tokens", "cache_audio_read_tokens", "output_audio_tokens"),
    *("output_image_tokens", "web_searches", "storage_searches"),
)
COUNTS = (*TOKEN_KINDS, "unsplit", *PRICED_APART, "uncounted")


@frozen(kw_only=True)
class ModelCall:
    """No token is in two of the counts from `input` to `unsplit`."""

    provider: str | None = None  # as the price list names it
    model: str | None = None
    tier: str | None = None  # such as `flex`, `priority`, `fast` or `batch`, if not the standard
    input: int = 0  # what was neither read from a cache nor written to one
    cache_read: int = 0
    cache_write: int = 0  # for five minutes, or for the provider's only length
    cache_write_1h: int = 0
    output: int = 0  # with the reasoning
    unsplit: int = 0  # what was reported only as part of a total
    input_audio_tokens: int = 0  # cached or not
    cache_audio_read_tokens: int = 0
    output_audio_tokens: int = 0
    output_image_tokens: int = 0
    web_searches: int = 0
    storage_searches: int = 0  # of files that the provider keeps
    uncounted: int = 0  # 1 if it may have been billed for more than can be counted

    @property
    def whole_input(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def tokens(self) -> int:
        return self.whole_input + self.output + self.unsplit
