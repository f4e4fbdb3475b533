"""Whether a config stops only what the audit flags. If so, nobody needed that mail."""

from ...audit.auditor import Auditor
from ...source import History
from ..result import WhatIf


def stops_only_waste(
    what_if: WhatIf, history: History, until: int | None, auditor: Auditor | None
) -> bool:
    """With no finished `auditor` it reads the log again, but only if a limit stopped the mail."""
    if what_if.answers_lost or history.infers_recipients or history.infers_causes:
        return False
    if not what_if.unheard or any(each.reason == "not_routed" for each in what_if.unheard):
        return False
    if auditor is None:
        auditor = Auditor(history)
        for record in history.records(until):
            auditor.feed(record)
        auditor.finish()
    totals = auditor.totals
    wasted = {id for tally in totals.tallies.values() for id in tally.ids}
    return all(each.id in wasted for each in what_if.unheard) and all(
        count <= totals.wasted_turns[alias] for alias, count in what_if.unheard_by.items()
    )
