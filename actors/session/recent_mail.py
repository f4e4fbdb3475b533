"""What a session took lately, for its rate and duplicate rules."""

from collections import OrderedDict
from collections.abc import Container

from attrs import Factory, define

from ..budgets import Meter
from ..config import Limits
from ..messages import Letter

MINUTE = 60.0
_MOST_DIGESTS = 10_000
_SWEEP_EVERY = 64


@define
class RecentMail:
    digests: OrderedDict[str, float] = Factory(OrderedDict)  # when each was taken, oldest first
    rates: OrderedDict[str, Meter] = Factory(OrderedDict)  # by `rate_key`, longest unused first
    taken: int = 0

    def record(self, letter: Letter, at: float, limits: Limits) -> None:
        if letter.unmetered:
            return
        self.taken += 1
        if not self.taken % _SWEEP_EVERY:
            self._sweep_digests(at - (limits.duplicate_seconds or 0))
            self._sweep_rates(at - MINUTE)
        if limits.duplicate_seconds:
            if letter.digest in self.digests:
                self.digests.move_to_end(letter.digest)
            self.digests[letter.digest] = at
        if limits.rate_per_minute is not None and not letter.paid:
            key = letter.rate_key if letter.message.job else letter.message.sender
            if (meter := self.rates.get(key)) is None:
                meter = self.rates[key] = Meter()
            else:
                self.rates.move_to_end(key)
            meter.add(at if letter.judged_at is None else max([at, *meter.times[-1:]]), 1, MINUTE)

    def forget_rates(self, jobs: Container[str]) -> None:
        """For jobs that will send nothing more."""
        for key in [key for key in self.rates if key.partition(" ")[2] in jobs]:
            del self.rates[key]

    def _sweep_digests(self, oldest: float) -> None:
        digests = self.digests
        for _ in range(len(digests) - _MOST_DIGESTS):
            digests.popitem(last=False)
        while digests and next(iter(digests.values())) <= oldest:
            digests.popitem(last=False)

    def _sweep_rates(self, oldest: float) -> None:
        while self.rates and next(iter(self.rates.values())).times[-1] <= oldest:
            self.rates.popitem(last=False)
