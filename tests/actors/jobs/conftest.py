"""Each test's log must replay with no difference, and recover to the same state."""

import pytest

from callboard import Runtime, replay
from callboard.actors.board import Board
from callboard.history import open_history


@pytest.fixture
def log(new_log):
    return new_log()


@pytest.fixture
def make_board(clock, log):
    """Each call closes the board before, and opens the same log again."""
    boards = []

    def open_board(config=None):
        if boards:
            boards[-1].close(0)
        boards.append(Runtime(config, log=log, clock=clock, durability="process"))
        return boards[-1]

    yield open_board
    boards[-1].close(0)
    assert replay(log).differences == []
    live, recovered = boards[-1]._operations.engine.board, Board()
    with open_history(log) as history:
        for record in history.records():
            recovered.restore(record)
    assert recovered._state == live._state == Board.from_snapshot(live.snapshot())._state
