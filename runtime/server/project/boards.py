"""Calls an operation in the table on the running server, or a read-only one on a log file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from callboard.actors.errors import BadArgument
from callboard.core.engine.effects import Operation
from callboard.core.operations.table import TABLE, OperatorOperations

from .client import Client, for_command

if TYPE_CHECKING:
    from callboard.actors.usage import JobStatus
    from callboard.actors.view import BoardView, JobListing

_T = TypeVar("_T")


class ServerBoard:
    def __init__(self, client: Client) -> None:
        self._client = client

    def call(self, name: str, /, **arguments: Any) -> Any:
        row = TABLE[name]
        given = {key: value for key, value in arguments.items() if value is not None}
        return (self._client.get if row.read_only else self._client.post)(row.path, given)


class FileBoard(OperatorOperations):
    """The board as of the file's last record. It has no engine, so only `query` works."""

    def __init__(self, view: "BoardView") -> None:
        self._view = view

    def call(self, name: str, /, **arguments: Any) -> Any:
        row = TABLE[name]
        if not (row.read_only and row.in_log):
            words = name.replace("/", " ")
            raise BadArgument(f"`{words}` needs the running server: leave out the log")
        try:
            next(row.method(self, **arguments))
        except StopIteration as stop:
            return row.to_json(stop.value)
        raise AssertionError(f"{name} waits for something, so its row needs in_log=False")

    def query(self, read: Callable[["BoardView"], _T]) -> Operation[_T]:
        yield from ()
        return read(self._view)

    def list_jobs(
        self, begin: Callable[["BoardView"], "JobListing"]
    ) -> Operation[list["JobStatus"]]:
        listing = yield from self.query(begin)
        return listing.finish(self._view.archive if listing.needs_archive else None)


@contextmanager
def _last_view(log: str) -> Iterator["BoardView"]:
    # Imported here, so that a command for the running server starts quickly.
    from callboard.core.log.store import Reader
    from callboard.history import open_history
    from callboard.history.stored_log import StoredHistory

    with open_history(log) as history:
        if history.is_transcript:
            raise BadArgument(f"{history.path} is a plain transcript: give a log or its export")
        if isinstance(history, StoredHistory):
            with Reader(history.path) as reader:
                yield reader.latest_board().view
            return
        board = history.base()
        for record in history.records():
            board.restore(record)
        yield board.view


@contextmanager
def open_board(home: Path | None, log: str | None = None) -> Iterator[ServerBoard | FileBoard]:
    if log is None:
        with for_command(home, seconds=600) as client:
            yield ServerBoard(client)
    else:
        with _last_view(log) as view:
            yield FileBoard(view)
