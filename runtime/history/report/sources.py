"""The logs behind a page, each with its board as it stands after the records read so far."""

from collections import Counter
from collections.abc import Iterable, Sequence

from callboard.actors.board import Record
from callboard.actors.plain_json import Json
from callboard.actors.usage import TOKEN_DETAILS, UsageRow, total_of
from callboard.core.log.store import apply_record
from callboard.history import History


class Source:
    def __init__(self, history: History, *, name: str, usage_rows: int | None) -> None:
        self.history = history
        self.board = history.base()
        self.view = self.board.view
        # The board's own table forgets old threads, so this one counts as `callboard usage` does.
        self.usage = self.view.usage_table(usage_rows)
        self._name = name  # empty if it is the only log

    @property
    def node(self) -> str | None:
        identity = self.view.identity
        return identity.node if identity else None

    @property
    def scope(self) -> str:
        """Logs of one scope share message ids: a board's nodes do, and separate boards do not."""
        if not self._name:
            return ""
        identity = self.view.identity
        return identity.board if identity else self._name

    def apply(self, record: Record) -> None:
        apply_record(self.board.restore, record, self.history.damaged)
        self.usage.count(record.events)


def sources_of(histories: Sequence[History], usage_rows: int | None) -> list[Source]:
    """Their names go into the page's address, which gets shared, so they have no folder."""
    names: dict[str, str] = {}
    for history in histories:
        name, count = history.short_name, 1
        while name in names.values():
            name = f"{history.short_name}-{(count := count + 1)}"
        names.setdefault(str(history.path), name)
    return [
        Source(
            each, name=names[str(each.path)] if len(histories) > 1 else "", usage_rows=usage_rows
        )
        for each in histories
    ]


def summed(rows: Iterable[UsageRow | None]) -> Json:
    """The fields of `Counts`, over several logs' rows, with the commonest refusal first.

    A page has thousands of these, so it leaves out the details of the tokens that are 0.
    """
    fields = {k: v for k, v in total_of(rows).fields().items() if v or k not in TOKEN_DETAILS}
    return fields | {"refusals": dict(Counter(fields["refusals"]).most_common())}
