"""The logs behind a page, each with its board as it stands after the records read so far."""

from collections import Counter
from collections.abc import Iterable

from callboard.actors.board import Record
from callboard.actors.plain_json import Json
from callboard.actors.usage import TOKEN_DETAILS, UsageRow, total_of
from callboard.core.log.store import apply_record
from callboard.history import History


class Source:
    def __init__(self, history: History, *, alone: bool, usage_rows: int | None) -> None:
        self.history = history
        self.board = history.base()
        self.view = self.board.view
        # The board's own table forgets old threads, so this one counts as `callboard usage` does.
        self.usage = self.view.usage_table(usage_rows)
        self._alone = alone

    @property
    def node(self) -> str | None:
        identity = self.view.identity
        return identity.node if identity else None

    @property
    def scope(self) -> str:
        """Logs of one scope share message ids: a board's nodes do, and separate boards do not."""
        if self._alone:
            return ""
        identity = self.view.identity
        return identity.board if identity else str(self.history.path)

    def apply(self, record: Record) -> None:
        apply_record(self.board.restore, record, self.history.damaged)
        self.usage.count(record.events)


def summed(rows: Iterable[UsageRow | None]) -> Json:
    """The fields of `Counts`, over several logs' rows, with the commonest refusal first.

    A page has thousands of these, so it leaves out the details of the tokens that are 0.
    """
    fields = {k: v for k, v in total_of(rows).fields().items() if v or k not in TOKEN_DETAILS}
    return fields | {"refusals": dict(Counter(fields["refusals"]).most_common())}
