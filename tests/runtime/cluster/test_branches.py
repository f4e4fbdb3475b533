"""A job whose branch is opened on another node than its home."""

import pytest
from branch_logs import FAILED, PASSED, coder, due, end_tests
from brokers import drained, in_step
from hosting import PATIENCE, eventually

from callboard import JobFailed, Reply


def lead(session, message):
    if message.sender == "operator":
        session.send("coder", "build")
    return Reply("built", final=False)


@pytest.fixture(params=["coder", "lead"])
def started(nodes, request):
    """The job at its home, and the node of its branch. Whoever answers is there, or at home."""
    a, b = nodes.several("ab")
    a.join("lead", on_message=lead)
    b.join("coder", on_message=coder)
    in_step(a, b)
    job = a.operator.start(request.param, "go")
    eventually(lambda: due(b))
    drained(a, b)
    a.settle(PATIENCE)
    return job, b, request.param


def test_it_has_no_answer_and_is_not_done_until_the_tests_pass_there(started):
    job, b, _ = started
    assert job.status().state == "running"
    with pytest.raises(TimeoutError):
        job.result(0)
    end_tests(b, job, PASSED)
    assert job.result(PATIENCE)
    eventually(lambda: job.status().state == "done")


def test_it_fails_when_they_fail_there(started):
    job, b, answerer = started
    for _ in range(3 if answerer == "coder" else 1):
        assert job.status().state == "running"
        end_tests(b, job, FAILED)
    with pytest.raises(JobFailed, match=r"(?s)tests_failed.*1 failed"):
        job.result(PATIENCE)
    assert (job.status().state, job.status().reason) == ("failed", "tests_failed")
