"""Reading from the log what was too large to keep in memory."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from callboard.core.engine.effects import Operation, RunInThread
from callboard.core.engine.engine import Engine
from callboard.core.engine.sharing import PATIENCE_SECONDS
from callboard.core.log.location import Location
from callboard.core.log.store import Reader
from callboard.core.log.tables import DatabaseAway

from .live_session import handling_in

_T = TypeVar("_T")
_RETRY_SECONDS = 0.5


def read_log(engine: Engine, log: Location, read: Callable[[Reader], _T]) -> Operation[_T]:
    """While the database is away, a handler waits for as long as its message is its own."""
    call, last_try = handling_in(engine), time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            found: _T = yield RunInThread(partial(_read, log, read))
            return found
        except DatabaseAway:
            if call and call.handle:
                call.check()
            elif time.monotonic() > last_try:
                raise
        yield from engine.sleep(_RETRY_SECONDS)


def _read(log: Location, read: Callable[[Reader], _T]) -> _T:
    with Reader(log) as reader:
        return read(reader)
