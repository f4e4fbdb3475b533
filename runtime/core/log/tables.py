"""What `store.py` needs of a database. SQLite and PostgreSQL each provide it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from callboard.actors.errors import LogError

from .archive import ArchiveRow
from .rows import Row

Statement = tuple[str, Sequence[object]]  # with a `?` for each value


class DatabaseAway(LogError):
    """The server cannot be reached now. A write that was under way may have been committed."""


class Replaced(LogError):
    """This process is no longer the active one, so its commit was refused."""


class HasWriter(LogError):
    """A runtime, or a command, has the log to write to."""


class Appender(Protocol):
    """Where a runtime's commits go."""

    def append(
        self,
        rows: Sequence[Row],
        snapshot: tuple[int, bytes] | None,
        sync: bool,
        archived: Collection[ArchiveRow] = (),
    ) -> None:
        """One transaction: records, what they archived, and perhaps the snapshot after the last."""

    def close(self) -> None: ...


class Tables(Protocol):
    """A connection to a log's `records`, `snapshots`, `archive`, `replies` and `results`.

    Every method raises `LogError`, with the way out.
    """

    def read(self, query: str, *values: object) -> list[Any]: ...

    def has(self, table: str) -> bool: ...

    def write(self, statements: Iterable[Statement]) -> None:
        """One transaction, which is on disk when this returns."""

    def compact(self) -> None:
        """Give back the space of what was deleted."""

    def scrub(self) -> None:
        """Leave nothing that was deleted or replaced in the files, as far as the database can."""

    def upkeep(self, check: Callable[[], None]) -> AbstractContextManager[None]:
        """Wait until nobody else is pruning or erasing, or `check` raises, and keep them out."""

    def size(self) -> int:
        """In bytes."""

    def damaged(self, how: object) -> LogError: ...

    def close(self) -> None: ...
