import json
from contextlib import closing

import pytest
from attrs import evolve
from logfiles import sql
from recordings import cli
from serving import Embedded, Served

from callboard.history.report import follow as feeding
from callboard.history.report.follow import Feed


@pytest.fixture
def board(record):
    with record({"limits": {"rate_per_minute": None}}) as board:
        board.join("b")
        yield board


@pytest.fixture
def feed(board, log, clock):
    with closing(Feed(log, clock)) as feed:
        yield lambda seen=None: json.loads(
            feed.update(*((seen["run"], seen["n"]) if seen else (0, 0)))
        )


def test_an_update_reads_no_record_twice_and_repeats_no_thread(board, feed, log):
    a = board.join("a")
    a.send("b", "old")
    first = feed()
    a.send("b", "new")
    sql(log, "UPDATE records SET entry = 'unreadable' WHERE n <= ?", first["n"])
    second = feed(first)
    old, new = second["threads"]
    assert (old, new["messages"][0]["body"]) == (first["threads"][0]["key"], "new")
    assert second["usage"]["turns"] == 2


def test_cost_with_no_thread_keeps_its_total_but_not_every_alias(board, feed, monkeypatch):
    monkeypatch.setattr(feeding, "LIVE", evolve(feeding.LIVE, usage_rows=2))
    for alias in "cdef":
        board.join(alias).charge(tokens=5)
    unthreaded = feed()["unthreaded"]
    assert unthreaded["tokens"] == 20
    assert [each["alias"] for each in unthreaded["sessions"]] == ["e", "f"]


def test_a_page_that_followed_another_server_is_given_everything(board, feed):
    board.join("a").send("b", "old")
    first = feed()
    assert feed(first | {"run": first["run"] + 1}) == first


def test_a_long_log_is_read_in_slices_that_tell_their_progress(board, feed, monkeypatch):
    monkeypatch.setattr(feeding, "_LONGEST_READ_SECONDS", -1)
    a = board.join("a")
    for n in range(37):
        a.send("b", str(n))
    updates = [feed(), feed(), feed()]
    progress = [(update["n"], update["last"], "usage" in update) for update in updates]
    assert progress == [(16, 40, False), (32, 40, False), (40, 40, True)]
    assert len(updates[-1]["threads"]) == 37


def test_with_no_change_there_is_no_update(tmp_path):
    with Served(tmp_path) as server:
        token = server.token("operator")
        seen = server.request("GET", "/api/console", token).json
        again = server.request("GET", f"/api/console?run={seen['run']}&after={seen['n']}", token)
        assert again.status == 204


def test_a_board_with_no_log_says_that_the_console_needs_one(tmp_path):
    with Embedded(tmp_path) as server:
        answer = server.request("GET", "/api/console", server.token("operator"))
        assert (answer.status, answer.json["error"]) == (409, "no_log")


def test_an_open_page_lets_go_of_history_once_most_of_that_is_pruned(board, feed, log):
    board.join("c", on_message=lambda *_: None)
    board.operator.send("c", "old-text")
    board.settle()
    board.operator.send("b", "waiting")
    first = feed()
    assert cli("prune", log, "--before", "2100-01-01").code == 0
    second = feed(first)
    assert ("old-text" in str(first), "old-text" in str(second)) == (True, False)
    assert feed(second)["run"] == second["run"] != first["run"]
