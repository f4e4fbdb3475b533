"""A model call that paid again for a context that the call before it had sent."""

from attrs import frozen

from callboard.actors.model_call import ModelCall

from .contexts import Context

_FEWEST_LOST = 10_000  # tokens
_SHORTEST_LIFE, _LONGEST_LIFE = 300, 3600  # seconds
_SHOWN_BY_THE_LOG = ("model", "tier", "pause", "long_pause")


@frozen
class Miss:
    variety: str
    tokens: int
    why: str

    @property
    def is_explained(self) -> bool:
        return self.variety in _SHOWN_BY_THE_LOG


def miss_of(context: Context, call: ModelCall, pause: float) -> Miss | None:
    """A context that never used the cache has none: its log may just not split the tokens."""
    before, lost = context.call, context.size - call.cache_read
    if lost <= _FEWEST_LOST or call.whole_input < context.size:
        return None
    if not (context.is_read or context.life):
        return None
    if call.model and before.model and call.model != before.model:
        return Miss("model", lost, f"on changing from {before.model} to {call.model}")
    if call.tier != before.tier and "fast" in (call.tier, before.tier):
        return Miss("tier", lost, f"on turning fast mode {'on' if call.tier == 'fast' else 'off'}")
    if context.life and context.cached - call.cache_read <= _FEWEST_LOST < before.input:
        return Miss("not_written", lost, "that the call before had not cached")
    if pause > (context.life or _SHORTEST_LIFE):
        variety = "long_pause" if pause > _LONGEST_LIFE else "pause"
        return Miss(variety, lost, f"after a pause of {_length(pause)}")
    if call.cache_read:
        return Miss("changed", lost, f"after the first {call.cache_read:,}")
    return Miss("unexplained", lost, "with none read from the cache")


def _length(seconds: float) -> str:
    if seconds < 2 * _LONGEST_LIFE:
        return f"{seconds / 60:.1f} minutes"
    return f"{seconds / 3600:,.1f} hours"
