"""A job that had lost work when format 2 closed its log does not end with its placeholder.

Only the release that wrote format 2 may run this file, which writes the sample.
"""

import shutil
from pathlib import Path

from callboard import Reply, Runtime

SAMPLE = Path(__file__).with_name("2-lost-work.db")


def lead(session, message):
    if message.sender != "api":
        return None
    session.send("coder", "fix it")
    session.send("writer", "describe it")
    return Reply("I have asked the coder", final=False)


def coder(session, message):
    raise ConnectionError


def test_its_job_fails_and_can_be_retried(tmp_path):
    with Runtime(log=shutil.copy(SAMPLE, tmp_path)) as board:
        board.join("lead", on_message=lambda _, message: Reply(message.body, final=False))
        board.join("writer", on_message=lambda *_: None)
        board.join("coder", on_message=lambda *_: "fixed")
        board.settle()
        (status,) = board.jobs()
        assert (status.state, status.reason) == ("failed", "failed")
        board.retry_job(status.id)
        assert board.job(status.id).result(30).body == "fixed"


if __name__ == "__main__":
    with Runtime(log=SAMPLE) as board:
        board.join("lead", on_message=lead)
        board.join("coder", on_message=coder)
        board.join("writer")
        board.join("api").start("lead", "go")
        board.settle()
