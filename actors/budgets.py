"""Amounts used over all time or a rolling window, for budgets and rates."""

from bisect import bisect_right
from itertools import count, repeat
from math import inf
from operator import floordiv

from attrs import Factory, define, evolve, frozen

from .config import Budget

_NANO = 1_000_000_000
_PRUNE_EVERY = 128
_MOST_ENTRIES = 2048
_BUCKETS = 512
# The turns that answers and notices may still cost a session once a budget is spent.
GRACE_TURNS = 12


def nanos(cost: float) -> int:
    """Cost is summed in whole billionths, so that ten charges of 0.1 spend a budget of 1."""
    return round(cost * _NANO)


def cost_of(amount: int) -> float:
    return amount / _NANO


@define
class Meter:
    """Running totals by time. Asking changes nothing, so an unlogged look cannot upset a replay."""

    total: int = 0
    base: int = 0  # the total before the first entry
    times: list[float] = Factory(list)
    totals: list[int] = Factory(list)

    def add(self, at: float, amount: int, span: float | None) -> None:
        self.total += amount
        if span is None:
            self.base = self.total
            if self.times:
                self.times, self.totals = [], []
            return
        self.times.append(at)
        self.totals.append(self.total)
        if not len(self.times) % _PRUNE_EVERY:
            self._prune(at, span)

    def used(self, now: float, span: float | None) -> int:
        if span is None:
            return self.total
        expired = bisect_right(self.times, now - span)
        return self.total - (self.totals[expired - 1] if expired else self.base)

    def has_room(self, amount: int, limit: int, span: float | None) -> bool:
        """A quick look that may miss room in a window, but never sees any that is not there."""
        return self.total - (0 if span is None else self.base) + amount <= limit

    def frees_at(self, limit: int, span: float | None) -> float:
        """The time from which less than `limit` is used."""
        if span is None or limit <= 0:
            return inf if self.total >= limit else -inf
        if self.total - self.base < limit:
            return -inf
        return self.times[bisect_right(self.totals, self.total - limit)] + span

    def falls_at(self, now: float, span: float | None) -> float:
        """When some of what is used now leaves the window."""
        if span is None:
            return inf
        oldest = bisect_right(self.totals, self.total - self.used(now, span))
        return self.times[oldest] + span if oldest < len(self.times) else inf

    def _prune(self, now: float, span: float) -> None:
        if expired := bisect_right(self.times, now - span):
            self.base = self.totals[expired - 1]
            del self.times[:expired], self.totals[:expired]
        if len(self.times) >= _MOST_ENTRIES:
            # Each slice of the window keeps its last entry, so use expires late and never early.
            slices = map(floordiv, self.times, repeat(span / _BUCKETS))
            kept = dict(zip(slices, count())).values()
            self.times = [self.times[place] for place in kept]
            self.totals = [self.totals[place] for place in kept]


@frozen
class BudgetExceeded:
    """A spent budget, and when it allows mail again (never, if that is infinite)."""

    allowance: str
    until: float


@define
class BudgetMeters:
    turns: Meter = Factory(Meter)
    tokens: Meter = Factory(Meter)
    cost: Meter = Factory(Meter)

    def charge(self, at: float, tokens: int, cost: float, budget: Budget | None) -> None:
        span = budget.per_seconds if budget else None
        self.tokens.add(at, tokens, span)
        self.cost.add(at, nanos(cost), span)

    def paused_until(self, budget: Budget | None) -> float:
        """Spent tokens or cost pause the mail that is waiting. Its turns are already paid."""
        if budget is None:
            return -inf
        exceeded = self.exceeded(evolve(budget, turns=None), -inf)
        return exceeded.until if exceeded else -inf

    def exceeded(self, budget: Budget, now: float) -> BudgetExceeded | None:
        """Of the allowances that are spent, the one that frees last."""
        name, until, span = "", now, budget.per_seconds
        if budget.turns is not None and (at := self.turns.frees_at(budget.turns, span)) > until:
            name, until = "turns", at
        if budget.tokens is not None and (at := self.tokens.frees_at(budget.tokens, span)) > until:
            name, until = "tokens", at
        if budget.cost is not None and (at := self.cost.frees_at(nanos(budget.cost), span)) > until:
            name, until = "cost", at
        if not name:
            return None
        window = f" per {span:g} s" if span else ""
        return BudgetExceeded(f"{name}: {getattr(budget, name)}{window}", until)

    def past_grace(self, budget: Budget | None, now: float) -> bool:
        if budget is None or budget.turns is None:
            return False
        return self.turns.used(now, budget.per_seconds) >= budget.turns + GRACE_TURNS

    def falls_at(self, budget: Budget, now: float) -> float:
        meters = (self.turns, budget.turns), (self.tokens, budget.tokens), (self.cost, budget.cost)
        limited = (meter for meter, limit in meters if limit is not None)
        return min((meter.falls_at(now, budget.per_seconds) for meter in limited), default=inf)

    def used(self, budget: Budget, now: float) -> Budget:
        span = budget.per_seconds
        return Budget(
            turns=self.turns.used(now, span),
            tokens=self.tokens.used(now, span),
            cost=cost_of(self.cost.used(now, span)),
            per_seconds=span,
        )


def left_of(budget: Budget, used: Budget) -> Budget:
    return evolve(
        budget,
        turns=budget.turns and max(0, budget.turns - (used.turns or 0)),
        tokens=budget.tokens and max(0, budget.tokens - (used.tokens or 0)),
        cost=budget.cost and cost_of(max(0, nanos(budget.cost) - nanos(used.cost or 0))),
    )
