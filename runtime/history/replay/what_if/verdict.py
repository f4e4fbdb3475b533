"""What a what-if's figures allow one to conclude."""

from collections.abc import Mapping

from attrs import evolve

from callboard.actors.config import Config

from ... import History
from ...describe import counted
from ..result import Compared, Comparison, Range, Replay, Verdict, WhatIf


def judged(result: Replay, history: History, config: Config) -> Replay:
    """With its what-if's ranges, doubts, verdict and summary filled in."""
    what_if = result.what_if
    assert what_if
    ranges = {name: _range(result, what_if, name, history) for name in ("cost", "tokens", "turns")}
    doubts = _doubts(result, what_if, history, config)
    verdict, summary = _conclusion(result, what_if, ranges, bool(doubts))
    what_if = evolve(what_if, ranges=ranges, doubts=doubts, verdict=verdict, summary=summary)
    return evolve(result, what_if=what_if)


def _range(result: Replay, what_if: WhatIf, measure: str, history: History) -> Range:
    """The high end has the dropped work done after all, and each new message answered once."""
    figure: Compared = getattr(result, measure)
    high = figure.replayed
    if not what_if.stops_only_waste:  # which nobody would do after all
        high += what_if.undone.get(measure, 0)
        if history.is_transcript and what_if.unheard_count:  # they spoke whatever they heard
            high = max(high, figure.recorded)
    if measure == "turns":
        high += what_if.unknown_answers
    else:
        most = max((_per_turn(each, measure) for each in result.sessions.values()), default=0)
        high += 2 * most * what_if.unknown_answers  # its turn, and the turn of its answer
    return Range(low=figure.replayed, high=round(high, 9) if measure == "cost" else round(high))


def _per_turn(session: Comparison, measure: str) -> float:
    figure: Compared = getattr(session, measure)
    return figure.recorded / max(session.turns.recorded, 1)


def _doubts(result: Replay, what_if: WhatIf, history: History, config: Config) -> dict[str, str]:
    doubts = dict(what_if.doubts)  # those that the replay met on its way
    dropped, sends = what_if.dropped_sends, int(result.sends.recorded)
    is_rerouted = what_if.unheard_count or what_if.unknown_answers or what_if.moved_tasks
    if history.infers_recipients and is_rerouted:
        doubts["inferred_recipients"] = (
            "The file does not say whom each message was for, so waking fewer always looks "
            "cheaper, and a ring cheapest. Run the team under this config to find out."
        )
    elif what_if.unheard_count and not what_if.answers_recorded:
        doubts["no_asks"] = (
            "No ask or job was answered in this log, so nothing shows whether the work needed "
            f"the {counted(what_if.unheard_count, 'message')} that would go unheard."
        )
    if history.infers_causes and dropped:
        doubts["inferred_causes"] = (
            f"The file does not say what caused each message, so the {counted(dropped, 'send')} "
            "dropped here rest on a guess."
        )
    if 2 * dropped > sends and not what_if.answers_lost:
        doubts["conversation_ends"] = (
            f"{dropped:,} of {sends:,} sends would not be made, so the figures fall because the "
            "conversation ends early."
        )
    if what_if.answers_delayed:
        doubts["delays"] = (
            f"{counted(what_if.answers_delayed, 'answer')} would come up to "
            f"{what_if.longest_delay:,.0f} s later. A log does not say how long each asker waits."
        )
    budgets = [
        config.budget,
        config.job_budget,
        *(session.budget for session in config.sessions.values()),
        *(account.budget for account in config.accounts.values()),
    ]
    if what_if.unknown_answers and what_if.answers_recorded and any(budgets):
        doubts["budget"] = (
            f"What comes of {counted(what_if.unknown_answers, 'new message')} may spend a budget "
            "sooner, and so lose answers."
        )
    if what_if.stops_only_waste:
        settled = {"no_asks", "conversation_ends"}
        if all(each.turns.replayed <= each.turns.recorded for each in result.sessions.values()):
            settled.add("budget")  # the limit's notices take fewer turns than it saves
        return {kind: doubt for kind, doubt in doubts.items() if kind not in settled}
    return doubts


def _conclusion(
    result: Replay, what_if: WhatIf, ranges: Mapping[str, Range], in_doubt: bool
) -> tuple[Verdict, str]:
    if what_if.answers_lost:
        counts = (("ask", what_if.asks_lost), ("job", what_if.jobs_lost))
        kinds = " and ".join(counted(count, kind) for kind, count in counts if count)
        total = counted(what_if.answers_recorded, "answer")
        return "loses_answers", f"Loses {what_if.answers_lost:,} of {total}: {kinds}."
    if in_doubt:
        return "cannot_tell", "This log cannot tell what the config would do."
    kept = "No answer is lost" + ", and only waste is stopped" * what_if.stops_only_waste
    for measure, span in ranges.items():  # the first that changes decides
        recorded = getattr(result, measure).recorded
        if span.low == span.high == recorded:
            continue
        change = f"{measure} from {_figure(recorded)} to {_spanned(span)}"
        if span.high < recorded:
            return "saves", f"{kept}. It lowers {change}."
        if span.low >= recorded:
            raises = "raises" if span.low > recorded else "may raise"
            return "costs_more", f"{kept}. It {raises} {change}."
        return "cannot_tell", f"{kept}. It takes {change}, so it may be no cheaper."
    return "no_change", "No answer is lost, and the spending is the same."


def _spanned(span: Range) -> str:
    low, high = _figure(span.low), _figure(span.high)
    return low if low == high else f"between {low} and {high}"


def _figure(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")
