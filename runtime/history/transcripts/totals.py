"""A run's total tokens and cost, where the file does not have all of them for each call."""

from collections.abc import Iterable, Iterator
from typing import Any

from attrs import evolve

from callboard.actors.model_call import COUNTS, ModelCall
from callboard.models.usage import remainder

from .entries import Entry, Inferred, Spent

_ROUNDING = 1e-6  # in dollars


def uncounted(speaker: str, model: str = "", at: float | None = None) -> Spent:
    """A model call whose tokens are not recorded."""
    return Spent(speaker=speaker, call=ModelCall(model=model or None, uncounted=1), at=at)


def equal_share(
    totals: list[Spent], speaker: str, at: float | None, rank: int, count: int
) -> Spent:
    def part(kind: str) -> int:
        each, spare = divmod(sum(getattr(total.call, kind) for total in totals), count)
        return each + (rank < spare)

    parts: dict[str, Any] = {kind: part(kind) for kind in COUNTS}
    costs = [total.cost for total in totals if total.cost is not None]
    return Spent(
        speaker=speaker,
        call=evolve(totals[0].call if len(totals) == 1 else ModelCall(), **parts),
        cost=sum(costs) / count if costs else None,
        at=at,
    )


def with_total(entries: Iterable[Entry], total: Spent | None) -> Iterator[Entry]:
    """What the calls leave of the total goes to those that have no count, or else to one more."""
    listed = list(entries)
    if total:
        yield from _share_tokens(listed, total)
        yield from _share_cost(listed, total)
    yield from listed


def _calls_in(entries: list[Entry]) -> dict[int, Spent]:
    return {place: each for place, each in enumerate(entries) if isinstance(each, Spent)}


def _share_tokens(entries: list[Entry], total: Spent) -> Iterator[Inferred]:
    calls = _calls_in(entries)
    counted = [each.call for each in calls.values()]
    if total.call.tokens <= sum(call.tokens for call in counted):
        return
    left = evolve(total, call=_beyond(total.call, counted), cost=None)
    if blank := [place for place, each in calls.items() if not each.call.tokens]:
        yield Inferred("model calls' tokens, as equal shares of the run's total")
    else:
        yield Inferred("one more model call, for the tokens that only the run's total has")
        entries.append(left)
    for rank, place in enumerate(blank):
        old = calls[place]
        share = equal_share([left], old.speaker, old.at, rank, len(blank)).call
        entries[place] = evolve(old, call=evolve(share, model=old.call.model or share.model))


def _beyond(total: ModelCall, calls: list[ModelCall]) -> ModelCall:
    """A total may not tell cached input from fresh, where its calls do."""
    left = remainder(total, *calls)
    whole = max(total.whole_input - sum(call.whole_input for call in calls), 0)
    if left.whole_input == whole:
        return left
    read = min(left.cache_read, whole)
    return evolve(left, input=whole - read, cache_read=read, cache_write=0, cache_write_1h=0)


def _share_cost(entries: list[Entry], total: Spent) -> Iterator[Inferred]:
    calls = _calls_in(entries)
    if not total.cost:
        return
    left = max(total.cost - sum(each.cost or 0.0 for each in calls.values()), 0.0)
    blank = {place: each for place, each in calls.items() if each.cost is None}
    tokens = sum(each.call.tokens for each in blank.values())
    for place, each in blank.items():
        share = each.call.tokens / tokens if tokens else 1 / len(blank)
        entries[place] = evolve(each, cost=left * share)
    if blank:
        yield Inferred("model calls' costs, as shares of the run's total")
    elif left > _ROUNDING:
        yield Inferred("one more model call, for the cost that only the run's total has")
        entries.append(evolve(total, call=ModelCall(model=total.call.model), cost=left))
