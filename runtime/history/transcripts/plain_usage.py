"""A plain line's model call, from its `tokens`, `usage`, `cost` and `model`."""

from collections.abc import Iterator
from typing import Any

from callboard.actors.plain_json import Json

from .entries import UNREADABLE_COUNTS, ModelCall, Skipped, count_of, unreadable_counts

KEYS = ("tokens", "usage", "cost", "model")
_INPUT = ("inputtokens", "prompttokens", "input", "prompt")
_OUTPUT = ("outputtokens", "completiontokens", "output", "completion")
_TOTAL = ("totaltokens", "total", "tokens")
_KNOWN = (*_INPUT, *_OUTPUT, *_TOTAL, "cost")
_CACHED = ("cachereadinputtokens", "cachecreationinputtokens", "cachedinputtokens")
_COUNTS = frozenset((*_INPUT, *_OUTPUT, *_TOTAL, *_CACHED))
_LARGEST = 1e15


def call_in(fields: Json, speaker: str, at: float | None) -> Iterator[ModelCall | Skipped]:
    counts: Json = {}
    for key in ("usage", "tokens"):
        value = fields.get(key)
        if isinstance(value, dict):
            found = {name.replace("_", "").lower(): each for name, each in value.items()}
        else:
            found = {"total": _amount(value)}
        if value not in (None, "", {}) and _first(found, *_KNOWN) is None:
            yield Skipped(f"`{key}` values that have no token count")
        elif isinstance(value, dict):
            for name, each in found.items():
                if isinstance(each, dict):
                    yield from unreadable_counts(each)
                elif name in _COUNTS and each and _amount(each) is None:
                    yield Skipped(UNREADABLE_COUNTS)
        counts = found | {name: each for name, each in counts.items() if each is not None}
    cost = _amount(given := counts.get("cost") if fields.get("cost") is None else fields["cost"])
    if cost is None and given not in (None, ""):
        yield Skipped("`cost` values that are no amount")
    # Anthropic counts cached input beside the input, and OpenAI within it.
    read, write = _count(counts, "cachereadinputtokens"), _count(counts, "cachecreationinputtokens")
    input, output = _count(counts, *_INPUT) + read + write, _count(counts, *_OUTPUT)
    details = _first(counts, "prompttokensdetails", "inputtokensdetails")
    cached = count_of(details.get("cached_tokens")) if isinstance(details, dict) else 0
    unsplit = max(_count(counts, *_TOTAL) - input - output, 0)
    if input or output or unsplit or cost:
        model = fields.get("model")
        yield ModelCall(
            speaker=speaker,
            input=input,
            output=output,
            unsplit=unsplit,
            cache_read=read or cached or _count(counts, "cachedinputtokens"),
            cache_write=write,
            model=model.strip() or None if isinstance(model, str) else None,
            cost=cost,
            at=at,
        )


def _first(counts: Json, *names: str) -> Any:
    for name in names:
        if (value := counts.get(name)) is not None:
            return value
    return None


def _count(counts: Json, *names: str) -> int:
    value = _first(counts, *names)
    return 0 if value is None else int(_amount(value) or 0)


def _amount(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, (int, float, str)):
        return None
    try:
        amount = float(value.strip().removeprefix("$") if isinstance(value, str) else value)
    except (ValueError, OverflowError):
        return None
    return amount if 0 <= amount < _LARGEST else None
