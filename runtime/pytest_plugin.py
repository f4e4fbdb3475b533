"""pytest fixtures for a board on a manual clock. pytest finds them by an entry point.

Every run of pytest imports this file, so the rest of callboard is imported only when it is used.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .api.runtime import AsyncRuntime, Runtime
    from .core.base.clock import ManualClock

__all__ = ["callboard_async_board", "callboard_board", "callboard_clock", "callboard_make_board"]


@pytest.fixture
def callboard_clock() -> "ManualClock":
    """The clock of this test's boards. It moves only by `advance(seconds)`."""
    from .core.base.clock import ManualClock

    return ManualClock()


@pytest.fixture
def callboard_make_board(callboard_clock: "ManualClock") -> Iterator[Callable[..., "Runtime"]]:
    """Opens a `Runtime` with the given arguments, on `callboard_clock`, until the test ends."""
    from .api.runtime import Runtime

    with ExitStack() as boards:

        def make_board(*args: Any, **options: Any) -> Runtime:
            board = Runtime(*args, **{"clock": callboard_clock, **options})
            boards.callback(board.close, 0)
            return board

        yield make_board


@pytest.fixture
def callboard_board(callboard_make_board: Callable[..., "Runtime"]) -> "Runtime":
    """A `Runtime` in memory, on `callboard_clock`."""
    return callboard_make_board()


@pytest.fixture
def callboard_async_board(callboard_clock: "ManualClock") -> Iterator["AsyncRuntime"]:
    """An `AsyncRuntime` in memory, on `callboard_clock`, for whichever loop runs the test."""
    from .api.runtime import AsyncRuntime, board_operations_of
    from .core.engine.drivers.threads import drive

    board = AsyncRuntime(clock=callboard_clock)
    yield board
    drive(board_operations_of(board).close(0))  # the test's loop may be closed by now
