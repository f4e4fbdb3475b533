"""After the clock steps back, all that the board has timed goes on at the clock's pace."""

import time

import pytest
from hosting import PATIENCE
from logfiles import engine_of

from callboard import Runtime
from callboard.core.engine.board_clock import BoardClock

YEAR = 365 * 86_400
RATE = {"limits": {"rate_per_minute": 1}}
BUDGET = {"budget": {"turns": 1, "per_seconds": 60}}


class Clock:
    now = 1_767_225_600.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def read_a_year_ahead(board, clock):
    clock.now += YEAR
    board.join("during")
    clock.now -= YEAR
    board.peers()


@pytest.mark.parametrize("config", [RATE, BUDGET], ids=["rate", "budget"])
def test_a_window_empties_on_time(make_board, clock, config, caplog):
    board = make_board(config)
    lead, _ = board.join("lead"), board.join("worker")
    read_a_year_ahead(board, clock)
    assert lead.send("worker", "one").ok
    clock.now += 59
    assert not lead.send("worker", "two").ok
    clock.now += 1
    assert lead.send("worker", "three").ok
    assert caplog.text.count(f"event='clock_stepped' seconds={-YEAR}") == 1


@pytest.mark.parametrize("closed_for", [59, 60])
def test_time_counts_while_the_log_is_closed(tmp_path, clock, closed_for, caplog):
    with Runtime(RATE, log=tmp_path / "team.db", clock=clock) as board:
        board.join("worker")
        read_a_year_ahead(board, clock)
        assert board.join("lead").send("worker", "one").ok
    clock.now += closed_for
    with Runtime(log=tmp_path / "team.db", clock=clock) as board:
        assert board.join("lead").send("worker", "two").ok == (closed_for == 60)
    assert "clock_behind_board" in caplog.text


def test_a_log_that_was_closed_a_year_ahead_goes_on(tmp_path, clock):
    clock.now += YEAR
    with Runtime(RATE, log=tmp_path / "team.db", clock=clock) as board:
        board.join("worker")
        assert board.join("lead").send("worker", "one").ok
    clock.now -= YEAR
    with Runtime(log=tmp_path / "team.db", clock=clock) as board:
        lead = board.join("lead")
        assert lead.send("worker", "two").deliveries[0].retry_after == 60
        clock.now += 60
        assert lead.send("worker", "two").ok


def test_held_mail_expires_and_handlers_time_out_on_time(make_board, clock, gate):
    board = make_board({"limits": {"held_seconds": 600}})
    lead = board.join("lead")
    board.join("guarded", inbound="hold")
    board.join("worker", on_message=gate, timeout=600)
    clock.now += YEAR
    lead.send("guarded", "task")
    lead.send("worker", "task")
    gate.entered()
    clock.now -= YEAR
    assert len(board.held()) == 1
    clock.now += 600
    board.settle(PATIENCE)
    assert board.held() == []
    assert {notice.data["reason"] for notice in lead.inbox()} == {"expired", "timeout"}


def test_one_reading_a_year_behind_refills_no_budget(make_board, clock):
    board = make_board(BUDGET)
    lead, _ = board.join("lead"), board.join("worker")
    assert lead.send("worker", "one").ok
    clock.now -= YEAR
    board.peers()
    clock.now += YEAR + 59
    assert not lead.send("worker", "two").ok
    clock.now += 1
    assert lead.send("worker", "three").ok


def test_a_small_step_back_is_not_recorded(board, lead, clock, caplog):
    before = engine_of(board).view.n
    clock.now -= 5
    board.peers()
    assert (engine_of(board).view.n, caplog.text) == (before, "")


def test_real_time_bridges_a_step_of_the_system_clock(monkeypatch):
    times = []
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: wall)
        patch.setattr(time, "monotonic", lambda: real)
        board_clock = BoardClock(None)
        for wall, real in [(1000, 0), (430, 30), (440, 40), (1050, 50)]:  # noqa: B007
            times.append(board_clock())
    assert (times, board_clock.offset) == ([1000, 1030, 1040, 1050], 0)
