"""A plain line's model call, from its `tokens`, `usage`, `cost` and what names its model."""

from collections.abc import Iterator

from callboard.actors.plain_json import Json
from callboard.models.usage import COUNT_NAMES, plain_name, read_usage

from .entries import UNREADABLE_COUNTS, Skipped, Spent, unreadable_counts

KEYS = ("tokens", "usage", "cost", "model", "provider", "servicetier")
_KNOWN = COUNT_NAMES | {"cost"}
_LARGEST = 1e15


def call_in(fields: Json, speaker: str, at: float | None) -> Iterator[Spent | Skipped]:
    counts: Json = {}
    for key in ("usage", "tokens"):
        if (value := fields.get(key)) in (None, "", {}):
            continue
        if isinstance(value, dict):
            found = {plain_name(name): each for name, each in value.items()}
        else:
            found = {"total": _amount(value)}
        if all(found[name] is None for name in _KNOWN & {*found}):
            yield Skipped(f"`{key}` values that have no token count")
        elif isinstance(value, dict):
            for name, each in found.items():
                if isinstance(each, dict):
                    yield from unreadable_counts(each)
                elif name in COUNT_NAMES and each and _amount(each) is None:
                    yield Skipped(UNREADABLE_COUNTS)
        counts = found | {name: each for name, each in counts.items() if each is not None}
    cost = _amount(given := counts.get("cost") if fields.get("cost") is None else fields["cost"])
    if cost is None and given not in (None, ""):
        yield Skipped("`cost` values that are no amount")
    call = read_usage(
        counts,
        provider=_name(fields.get("provider")),
        model=_name(fields.get("model")),
        tier=_name(fields.get("servicetier")),
    )
    if call.tokens or cost:
        yield Spent(speaker=speaker, call=call, cost=cost, at=at)


def _name(value: object) -> str | None:
    return value.strip() or None if isinstance(value, str) else None


def _amount(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, (int, float, str)):
        return None
    try:
        amount = float(value.strip().removeprefix("$") if isinstance(value, str) else value)
    except (ValueError, OverflowError):
        return None
    return amount if 0 <= amount < _LARGEST else None
