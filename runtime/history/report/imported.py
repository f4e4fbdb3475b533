"""What a page says differently of transcripts, which no board ran."""

from collections.abc import Iterable, Sequence

from callboard.actors import events as ev
from callboard.actors.messages import OPERATOR
from callboard.actors.plain_json import Json

from .sources import Source


class Imported:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._totals = {"calls": 0, "tools": 0, "failures": 0}

    def note(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            if type(event) is ev.Charged:
                self._totals["calls"] += 1
            elif type(event) is ev.Noted and event.tool:
                self._totals["tools"] += 1
                self._totals["failures"] += bool(event.tool.failed)

    def amend(self, page: Json) -> None:
        """`imported` has the totals of their steps, if the page has nothing but transcripts."""
        own = [source for source in self._sources if not source.history.is_transcript]
        page["imported"] = None if own else self._totals
        if len(own) == len(self._sources):
            return
        for session in page["sessions"]:
            alias = session["alias"]
            if alias != OPERATOR and not any(source.view.peer(alias) for source in own):
                session["status"] = "imported"
