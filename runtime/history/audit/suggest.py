"""Limits that would remove a finding's waste. One is offered only if its what-if `saves`."""

import math
from collections.abc import Callable, Iterator

from attrs import evolve

from callboard.actors.config import Config
from callboard.actors.errors import BadArgument, ConfigError
from callboard.actors.plain_json import Json
from callboard.core.config.board import load_config

from ..replay.result import Replay
from .auditor import Auditor
from .mail import Waste
from .settings import settings_of
from .totals import Tally

_SPARE_HOPS = 2
_LONGEST_DUPLICATE_SECONDS = 3600


def suggestions(
    auditor: Auditor, given: Config, what_if: Callable[[Config], Replay]
) -> dict[Waste, tuple[Json, str]]:
    """It runs two what-ifs at most. A transcript's limits are added to the `given` config."""
    history = auditor.history
    if history.infers_recipients or history.infers_causes:
        return {}  # its what-if would rest on a guess
    given = evolve(given, prices={})  # or its what-if would be of the prices too
    configs = [given] if history.is_transcript else auditor.configs or [history.base().view.config]
    if len(configs) > 1 or (history.pruned and configs != [history.base().view.config]):
        return {}  # a what-if has one config throughout, so it would test more than the limit
    found: dict[Waste, tuple[Json, str]] = {}
    for limit, value, removed in _candidates(auditor, configs[0]):
        settings = settings_of(
            evolve(configs[0], limits=evolve(configs[0].limits, **{limit: value}))
        )
        try:
            result = what_if(load_config(settings)).what_if  # just as its reader will try it
        except (BadArgument, ConfigError):  # such as for the log of one node, which has no what-if
            return {}
        assert result
        if (
            result.verdict == "saves"
            and result.stops_only_waste
            and result.unheard_count >= sum(removed.values())
        ):
            advice = f"Or set limits.{limit} to {value}. The what-if says: {result.summary}"
            found |= dict.fromkeys(removed, (settings, advice))
    return found


def _candidates(auditor: Auditor, config: Config) -> Iterator[tuple[str, int, dict[Waste, int]]]:
    """Each limit and its value, with the turns that it should remove from each finding."""
    tallies = auditor.totals.tallies.values()
    hops = auditor.totals.useful_hops + _SPARE_HOPS

    def most_of(kind: str, turns: Callable[[Tally], int]) -> dict[Waste, int]:
        return {
            tally.waste: turns(tally)
            for tally in tallies
            if tally.waste.kind == kind and 0 < tally.spent.turns <= 2 * turns(tally)
        }

    if loops := most_of("loop", lambda t: sum(n for h, n in t.turns_by_hops.items() if h > hops)):
        yield "hops", hops, loops
    repeats = most_of(
        "repeat", lambda t: t.duplicate_turns * (t.duplicate_seconds < _LONGEST_DUPLICATE_SECONDS)
    )
    if repeats and auditor.history.has_times:
        longest = max(auditor.totals.tallies[waste].duplicate_seconds for waste in repeats)
        seconds = 60 * (math.floor(longest / 60) + 1)
        if seconds > (config.limits.duplicate_seconds or 0):
            yield "duplicate_seconds", seconds, repeats
