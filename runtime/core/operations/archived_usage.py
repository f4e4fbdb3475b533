"""`usage().jobs` and `usage().threads`, on a board that has moved some of them to its archive."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from attrs import evolve

from callboard.actors.archive.rows import Kind
from callboard.actors.messages import record_of
from callboard.actors.usage import Counts, Usage
from callboard.actors.view import BoardView
from callboard.core.log.location import Location
from callboard.core.log.store import Reader


def usage_of(view: BoardView, log: Location | None) -> Usage:
    """Most callers want only totals, so the archive is read when a row of it is asked for."""
    usage, most = view.usage(), view.config.limits.remember
    if not (log and view.has_archived_usage()):
        return usage
    return evolve(
        usage,
        jobs=Breakdown(usage.jobs, log, Kind.JOB, view.n, most),
        threads=Breakdown(usage.threads, log, Kind.THREAD, view.n, most),
    )


class _WithArchived(Mapping[str, Counts]):
    """As with the other breakdowns, an id with no traffic has counts of zero."""

    def __init__(
        self, in_state: Mapping[str, Counts], log: Location, kind: Kind, n: int, most: int | None
    ) -> None:
        self._in_state, self._log, self._kind, self._n, self._most = in_state, log, kind, n, most

    def __getitem__(self, id: str) -> Counts:
        return self._find(id) or Counts()

    def get(self, id: str, default: Any = None) -> Any:
        return self._find(id) or default

    def _find(self, id: str) -> Counts | None:
        known: Mapping[str, Counts] = vars(self).get("_listed", self._in_state)
        if id in known or not self._was_there(id):
            return known.get(id)
        with Reader(self._log) as log:
            row = log.archive.job(id) if self._kind is Kind.JOB else log.archive.thread(id)
        return Counts(**row.usage.fields()) if row and row.usage else None

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and self._find(id) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)

    def copy(self) -> dict[str, Counts]:
        return dict(self._listed)

    def __repr__(self) -> str:
        return repr(self._listed)

    @cached_property
    def _listed(self) -> dict[str, Counts]:
        with Reader(self._log) as log:
            rows = log.archive.usage(self._kind, self._most)
            every = {id: Counts(**row.fields()) for id, row in rows if self._was_there(id)}
        latest = list((every | dict(self._in_state)).items())
        return dict(latest if self._most is None else latest[-self._most :])

    def _was_there(self, id: str) -> bool:
        """When `usage` was called. Another node's ids say nothing of that."""
        return record_of(id) <= self._n or "@" in id


# The other breakdowns are dicts, and `attrs.asdict` goes only into those. It has no method of one.
Breakdown: type[_WithArchived] = type("Breakdown", (_WithArchived, dict), {"__module__": __name__})
