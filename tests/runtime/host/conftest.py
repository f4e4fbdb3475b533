import threading

import pytest
from hosting import Gate, Watch


@pytest.fixture
def board(make_board):
    return make_board()


@pytest.fixture
def lead(board):
    return board.join("lead")


@pytest.fixture
def watch(board):
    return Watch(board)


@pytest.fixture
def gate(make_board):
    """It depends on `make_board`, so that it opens before the boards are closed."""
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def uncaught(monkeypatch):
    """Exceptions that ended a thread, which Python would have printed."""
    errors = []
    monkeypatch.setattr(threading, "excepthook", lambda args: errors.append(args.exc_value))
    return errors
