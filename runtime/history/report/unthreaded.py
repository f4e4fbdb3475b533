"""What was charged to no thread, and so is in the totals but not in the list of threads."""

from collections import OrderedDict
from collections.abc import Iterable

from callboard.actors import events as ev
from callboard.actors.plain_json import Json
from callboard.actors.usage import UsageRow, by_cost_descending, trim

from .size_limits import SizeLimits

_MOST_NAMED = 5


class Unthreaded:
    def __init__(self, limits: SizeLimits) -> None:
        self._limits = limits
        self._total = UsageRow()
        self._by_alias: OrderedDict[str, UsageRow] = OrderedDict()

    def note(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            if type(event) is ev.Charged and event.thread is None:
                for row in self._total, self._by_alias.setdefault(event.alias, UsageRow()):
                    row.charge(event.tokens, event.cost, event.call, event.unpriced)
                self._by_alias.move_to_end(event.alias)
                trim(self._by_alias, self._limits.usage_rows)

    def to_json(self) -> Json:
        rows = self._by_alias
        costliest = sorted(rows, key=lambda alias: by_cost_descending([rows[alias]]))
        named = [rows[alias].fields() | {"alias": alias} for alias in costliest[:_MOST_NAMED]]
        return self._total.fields() | {"sessions": named, "session_count": len(rows)}
