"""What Claude Code's model calls used. Each line of a reply, and each copy of it, has a count."""

from collections import Counter
from functools import lru_cache
from operator import itemgetter
from typing import Any

from callboard.actors.model_call import ModelCall
from callboard.actors.plain_json import Json
from callboard.models.program_calls import claude_call
from callboard.models.program_files import Fields

from .entries import unreadable_counts

_COUNTS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_USUAL_KEYS = frozenset(
    (
        *_COUNTS,
        "cache_creation",
        "server_tool_use",
        "service_tier",
        "speed",
        "inference_geo",
        "iterations",
    )
)
_counts_in = itemgetter(*_COUNTS)
_LARGEST = 10**12


class Calls:
    """A call has its largest count: an early line lacks output, and a fork's may be all zeros."""

    def __init__(self, skipped: Counter[str]) -> None:
        self._skipped = skipped
        self._calls: dict[str, ModelCall] = {}
        self._key, self._response = "", Json()  # the latest, which the next line may supersede

    def note(self, key: str, response: Json) -> None:
        if key != self._key or not _supersedes(response, self._response):
            self.settle()
        self._key, self._response = key, response

    def settle(self) -> None:
        """Call it after the last line."""
        key, response, self._response = self._key, self._response, {}
        if not response:
            return
        if (call := usual_call(response)) is None:
            call = claude_call(Fields(response))
            self._skipped.update(each.what for each in unreadable_counts(response.get("usage")))
        if key not in self._calls or call.tokens > self._calls[key].tokens:
            self._calls[key] = call

    def pop(self, key: str) -> ModelCall | None:
        return self._calls.pop(key, None)


def _supersedes(later: Json, earlier: Json) -> bool:
    try:
        return bool(sum(_counts_in(later["usage"])) >= sum(_counts_in(earlier["usage"])))
    except (LookupError, TypeError):
        return False


def usual_call(response: Json) -> ModelCall | None:
    """What `claude_call` gives, in a fifth of the time. None for any but the usual shape."""
    try:
        usage = response["usage"]
        fresh, read, write, output = _counts_in(usage)
        lengths = usage.get("cache_creation") or {}
        hour = lengths.get("ephemeral_1h_input_tokens", 0)
        minutes = lengths.get("ephemeral_5m_input_tokens", 0)
        # Only whole numbers can be joined bit by bit, and one that is negative makes this so.
        if not 0 <= fresh | read | write | output | hour | minutes < _LARGEST:
            return None
        if hour + minutes > write or not _USUAL_KEYS.issuperset(usage):
            return None
        if (hosted := usage.get("server_tool_use")) and any(hosted.values()):
            return None
        model, tier = _names(response.get("model"), usage.get("service_tier"), usage.get("speed"))
    except (AttributeError, LookupError, TypeError):
        return None
    return ModelCall(
        model=model,
        tier=tier,
        input=fresh,
        cache_read=read,
        cache_write=write - hour,
        cache_write_1h=hour,
        output=output,
    )


@lru_cache(maxsize=256)
def _names(model: Any, tier: Any, speed: Any) -> tuple[str | None, str | None]:
    call = claude_call(Fields({"model": model, "usage": {"service_tier": tier, "speed": speed}}))
    return call.model, call.tier
