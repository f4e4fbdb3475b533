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
        histories = [source.history for source in self._sources]
        has_tokens = any(history.has_tokens for history in histories)
        has_cost = any(history.has_cost for history in histories)
        uncounted = {alias for history in histories for alias in history.without_tokens}
        _blank_zeros(page["usage"], has_tokens=has_tokens, has_cost=has_cost)
        for model in page["models"]["listed"]:  # no call uses none
            _blank_zeros(model, has_tokens=False, has_cost=False)
        for session in page["sessions"]:
            alias = session["alias"]
            if alias != OPERATOR and not any(source.view.peer(alias) for source in own):
                session["status"] = "imported"
                known = alias not in uncounted
                _blank_zeros(session, has_tokens=has_tokens and known, has_cost=has_cost and known)


def _blank_zeros(usage: Json, *, has_tokens: bool, has_cost: bool) -> None:
    """The page shows None as "not recorded"."""
    if not (has_tokens or usage["tokens"]):
        usage["tokens"] = None
        if not (has_cost or usage["cost"]):
            usage["cost"] = None
