import contextlib

import pytest

from callboard import Runtime


@pytest.fixture
def log(new_log):
    return new_log()


@pytest.fixture
def open_log(log, clock):
    """Open runtimes on the test's log and clock, and close them when the test ends."""

    with contextlib.ExitStack() as boards:

        def open_log(config=None, *, path=log, **options):
            board = Runtime(config, log=path, clock=clock, **options)
            boards.callback(board.close, 0)
            return board

        yield open_log
