"""What `store.py` needs of a database. SQLite and PostgreSQL each provide it."""

from collections.abc import Sequence
from typing import Any, Protocol

from callboard.actors.errors import LogError

from .rows import Row

Statement = tuple[str, Sequence[object]]  # with a `?` for each value


class DatabaseAway(LogError):
    """The server cannot be reached now. A write that was under way may have been committed."""


class Replaced(LogError):
    """This process is no longer the active one, so its commit was refused."""


class Appender(Protocol):
    """Where a runtime's commits go."""

    def append(self, rows: Sequence[Row], snapshot: tuple[int, bytes] | None, sync: bool) -> None:
        """One transaction, of records and perhaps the snapshot after the last of them."""

    def close(self) -> None: ...


class Tables(Protocol):
    """A connection to a log's `records`, `snapshots`, `replies` and `results`.

    Every method raises `LogError`, with the way out.
    """

    def read(self, query: str, *values: object) -> list[Any]: ...

    def has(self, table: str) -> bool: ...

    def write(self, statements: Sequence[Statement]) -> None:
        """One transaction, which is on disk when this returns."""

    def compact(self) -> None:
        """Give back the space of what was deleted."""

    def size(self) -> int:
        """In bytes."""

    def damaged(self, how: object) -> LogError: ...

    def close(self) -> None: ...
