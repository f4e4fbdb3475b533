"""What was charged to no thread, and so is in the totals but not in the list of threads."""

from collections import defaultdict
from collections.abc import Iterable

from callboard.actors import events as ev
from callboard.actors.budgets import nanos
from callboard.actors.plain_json import Json
from callboard.actors.usage import UsageRow, by_cost_descending, total_of

_MOST_NAMED = 5


class Unthreaded:
    def __init__(self) -> None:
        self._by_alias: defaultdict[str, UsageRow] = defaultdict(UsageRow)

    def note(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            if type(event) is ev.Charged and event.thread is None:
                row = self._by_alias[event.alias]
                row.tokens += event.tokens
                row.nanos += nanos(event.cost)

    def to_json(self) -> Json:
        rows = self._by_alias
        costliest = sorted(rows, key=lambda alias: by_cost_descending([rows[alias]]))
        named = [rows[alias].fields() | {"alias": alias} for alias in costliest[:_MOST_NAMED]]
        return total_of(rows.values()).fields() | {"sessions": named, "session_count": len(rows)}
