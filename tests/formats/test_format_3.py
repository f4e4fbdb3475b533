"""The format 3 sample opens whole, and its work goes on."""

import shutil
from pathlib import Path

import pytest
from format_3_shop import serve, start
from hosting import PATIENCE

from callboard import AskFailed, Runtime, read_log, replay

SAMPLES = Path(__file__).parent / "3"


@pytest.fixture
def log(tmp_path):
    return shutil.copy(SAMPLES / "shop.db", tmp_path)


def test_the_log_and_its_export_hold_the_same_and_replay(log):
    assert list(read_log(log)) == list(read_log(SAMPLES / "shop.jsonl"))
    assert replay(log).ok
    assert replay(SAMPLES / "shop.jsonl").ok


def test_its_jobs_keys_and_memory_go_on_with_nothing_paid_again(log):
    paid = []
    with Runtime(log=log) as board:
        serve(board, paid)
        states = [(job.conversation, job.state) for job in board.jobs(account="acme")]
        done = [("jane", "done"), ("bob", "done"), ("jane", "done")]
        assert states == [*done, ("ann", "failed"), ("sue", "running")]
        assert {name: used.cost for name, used in board.usage().accounts.items()} == {
            "acme": 5,
            "globex": 2,
        }
        assert start(board, "hello", "acme", "jane").result().body == "hello"
        assert start(board, "bye", "acme", "jane").result(PATIENCE).body == "hello again bye"
        with pytest.raises(AskFailed, match="forgotten"):
            start(board, "secret", "globex", "joe")
        (failed := start(board, "fail", "acme", "ann")).retry()
        assert failed.result(PATIENCE).body == "fail"
        (question,) = board.operator.inbox()
        board.operator.send("support", "yes", reply_to=question)
        assert start(board, "refund", "acme", "sue").result(PATIENCE).body == "refund"
    assert paid == ["bye", "refunded"]
    assert replay(log).ok
