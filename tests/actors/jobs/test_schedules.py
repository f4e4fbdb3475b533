"""A schedule starts one job at each of its times, in its own zone."""

from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from hosting import PATIENCE

from callboard import ConfigError, Runtime, replay
from callboard.agents.up.task import _job_to_continue
from callboard.core.config.board import load_config
from callboard.core.config.schedules import latest_time, times_after

HOUR, DAY, OSLO = 3600, 86_400, ZoneInfo("Europe/Oslo")


def config(**changes):
    return {"schedules": {"nightly": {"cron": "0 3 * * *", "to": "clerk", "body": "go"} | changes}}


@pytest.fixture
def midnight(clock):
    clock.advance(DAY - clock() % DAY)
    return clock()


def open_with_clerk(make_board, settings):
    board = make_board(settings)
    board.join("clerk", on_message=lambda _, message: f"{message.account} {message.data}")
    return board


def test_it_starts_a_job_with_its_terms_at_each_time_and_no_sooner(make_board, clock, midnight):
    board = open_with_clerk(make_board, config(account="acme", data=[1], budget={"cost": 1}))
    clock.advance(3 * HOUR - 1)
    assert board.jobs() == []
    for seconds in (1, DAY):
        clock.advance(seconds)
        board.settle()
    assert [job.started - midnight for job in board.jobs()] == [3 * HOUR, DAY + 3 * HOUR]
    assert board.job(board.jobs()[0].id).result(PATIENCE).body == "acme [1]"
    assert {job.schedule for job in board.jobs()} == {"nightly"}


def test_up_does_not_take_a_schedules_job_for_the_one_to_continue(make_board, clock, midnight):
    board = open_with_clerk(make_board, config())
    own = board.operator.start("clerk", "my task")
    clock.advance(DAY)
    assert len(board.jobs()) == 2
    assert _job_to_continue(None, board._operations.engine.view).id == own.id


def test_after_downtime_it_starts_only_the_latest_and_only_once(make_board, clock, midnight):
    open_with_clerk(make_board, config()).close()
    clock.advance(400 * DAY)
    for _ in range(3):
        board = open_with_clerk(make_board, config())
        board.settle()
        assert [job.state for job in board.jobs()] == ["done"]


def test_a_time_is_passed_over_while_the_last_job_runs(make_board, clock, midnight):
    board = make_board(config())
    board.join("clerk")
    for _ in range(3):
        clock.advance(DAY)
    (job,) = board.jobs()
    board.cancel(job.id)
    assert len(board.jobs()) == 1
    clock.advance(DAY)
    assert len(board.jobs()) == 2


@pytest.mark.parametrize("after", [{}, config(cron="0 4 * * *")])
def test_one_that_a_deploy_removes_or_moves_makes_up_for_nothing(
    make_board, clock, midnight, after
):
    open_with_clerk(make_board, config()).close()
    clock.advance(DAY)
    assert open_with_clerk(make_board, after).jobs() == []


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        ([1, 0, 2.5, 3], [3]),  # back an hour, before its time
        ([3, 2, 3, 26, 27], [3, 27]),  # and after it
        ([9603, 4, 26, 27], [9603, 27]),  # a date far ahead is put right
        ([3, -9600, 4, 27], [3, 27]),  # and one far behind
    ],
)
def test_it_keeps_its_time_of_day_when_the_machines_clock_is_set_back(log, hours, expected):
    midnight, started = 20_000 * DAY, []
    reading = [midnight]
    with Runtime(config(), log=log, clock=lambda: reading[0]) as board:
        board.join("clerk", on_message=lambda *_: "done")
        for hour in hours:
            reading[0] = midnight + hour * HOUR
            board.settle()
            started += [hour] * (len(board.jobs()) - len(started))
            board.settle()
    assert started == expected
    assert replay(log).differences == []


def test_the_operator_hears_of_a_start_that_was_refused(make_board, clock, midnight):
    board = make_board(config())
    clock.advance(DAY)
    (notice,) = board.operator.inbox()
    assert notice.body.startswith("The schedule nightly started no job. No session has the alias")


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        ((2027, 3, 27), ["27 02:30 +0100", "28 03:00 +0200", "29 02:30 +0200"]),
        ((2027, 10, 30), ["30 02:30 +0200", "31 02:30 +0200", "01 02:30 +0100"]),
    ],
)
def test_it_keeps_its_local_time_and_comes_once_when_the_clocks_change(day, expected):
    schedule = load_config(config(cron="30 2 * * *", timezone="europe/oslo")).schedules["nightly"]
    since = start = datetime(*day, tzinfo=OSLO).timestamp()
    times = list(islice(times_after(schedule, start), 3))
    assert [f"{time:%d %H:%M %z}" for time in times] == expected
    started = []
    for now in range(int(start), int(start) + 3 * DAY, 300):  # as if it looked every five minutes
        if (due := latest_time(schedule, since, now)) is not None:
            started.append(since := due)
    assert started == [time.timestamp() for time in times]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"cron": "3 * *"}, "cron: wrong number of fields: give five fields"),
        ({"cron": "0 3 30 2 *"}, "cron: bad day-of-month"),
        ({"timezone": "Europe/Olso"}, "did you mean Europe/Oslo"),
        ({"budget": {"cost": 1, "per_seconds": 5}}, "per_seconds: unknown key"),
    ],
)
def test_a_mistake_is_found_when_the_config_is_read(changes, problem):
    with pytest.raises(ConfigError, match=problem):
        load_config(config(**changes))
