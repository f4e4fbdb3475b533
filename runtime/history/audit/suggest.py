"""Limits that would remove a finding's waste. Each is tried in the what-if before it is offered."""

import json
import math
from collections.abc import Callable, Iterator

from attrs import evolve

from callboard.actors.config import Config
from callboard.actors.errors import BadArgument
from callboard.actors.plain_json import Json

from ..describe import counted
from ..replay.result import Replay, WhatIf
from .auditor import Auditor
from .mail import Waste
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
    configs = [given] if history.is_transcript else auditor.configs or [history.base().view.config]
    if len(configs) > 1 or (history.pruned and configs != [history.base().view.config]):
        return {}  # a what-if has one config throughout, so it would test more than the limit
    found: dict[Waste, tuple[Json, str]] = {}
    for limit, value, removed in _candidates(auditor, configs[0]):
        limits = evolve(configs[0].limits, **{limit: value})
        try:
            result = what_if(evolve(configs[0], limits=limits))
        except BadArgument:  # such as for the log of one node, which has no what-if
            return {}
        if _removes_only_waste(auditor, result, sum(removed.values())):
            saved = int(result.turns.recorded - result.turns.replayed)
            advice = (
                f"Or set limits.{limit} to {json.dumps(value)}: in the what-if, that saves "
                f"{counted(saved, 'turn')}, loses no answer and stops only flagged messages."
            )
            found |= {waste: ({"limits": {limit: value}}, advice) for waste in removed}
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


def _removes_only_waste(auditor: Auditor, result: Replay, expected_turns: int) -> bool:
    what_if, totals = result.what_if, auditor.totals
    if what_if is None or what_if.answers_lost or _doubts_left(result, what_if):
        return False
    wasted = {id for tally in totals.tallies.values() for id in tally.ids}
    return (
        result.turns.replayed < result.turns.recorded
        and what_if.unheard_count >= expected_turns
        and all(unheard.id in wasted for unheard in what_if.unheard)
        and all(n <= totals.wasted_turns[alias] for alias, n in what_if.unheard_by.items())
    )


def _doubts_left(result: Replay, what_if: WhatIf) -> set[str]:
    """Less the doubts that the audit settles, since it knows the mail that is stopped for waste."""
    settled = {"no_asks", "conversation_ends"}
    if all(each.turns.replayed <= each.turns.recorded for each in result.sessions.values()):
        settled.add("budget")  # the limit's notices take fewer turns than it saves
    return what_if.doubts.keys() - settled
