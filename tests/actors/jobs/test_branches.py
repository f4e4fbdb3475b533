"""A job that delivers a branch is done only when its tests have passed."""

from threading import Barrier

import pytest
from hosting import PATIENCE

from callboard import AskFailed, JobFailed, Reply, Runtime, replay
from callboard.actors import commands as cmd
from callboard.actors.jobs import TestResult
from callboard.actors.messages import CALLBOARD, Reason
from callboard.actors.outcomes import FinalText
from callboard.api.session import operations_of
from callboard.core.engine.drivers.threads import drive
from callboard.core.operations.turn import TurnOperations

BRANCH = "callboard/one"
PASSED, FAILED = TestResult.PASSED, TestResult.FAILED


def execute(session, command):
    engine = operations_of(session).engine
    with engine.lock:
        return engine.execute(command)


def due(board):
    board.settle(PATIENCE)
    engine = operations_of(board.operator).engine
    with engine.lock:
        return {each.job: each.round_due for each in engine.view.open_branches() if each.round_due}


def report(board, job, result, **more):
    more = {"round": due(board).get(job.id), "detail": "1 failed"} | more
    execute(board.operator, cmd.ReportTests(CALLBOARD, job.id, result=result, **more))
    board.settle(PATIENCE)


def join_model(board, heard):
    def lead(session, message):
        TurnOperations(operations_of(session))
        heard.append(message)
        execute(session, cmd.OpenBranch("lead", message.job, BRANCH))
        return FinalText(f"try {len(heard)}")

    board.join("lead", on_message=lead)


@pytest.fixture
def heard(board):
    join_model(board, heard := [])
    return heard


@pytest.mark.parametrize("result", [PASSED, None])
def test_the_answer_waits_for_the_tests(board, heard, result):
    job = board.operator.start("lead", "go")
    assert due(board) == {job.id: 1}
    with pytest.raises(TimeoutError):
        job.result(0)
    report(board, job, result)
    status = job.status()
    assert (status.state, status.branch, status.tests) == ("done", BRANCH, result)
    assert job.result(0).body == "try 1"


def test_a_failure_goes_back_and_the_later_text_is_the_answer(board, heard):
    job = board.operator.start("lead", "go")
    report(board, job, FAILED)
    assert (heard[1].data["reason"], heard[1].job) == ("tests_failed", job.id)
    assert heard[1].body.endswith("Tries left: 2.\n1 failed")
    report(board, job, PASSED)
    assert job.result(0).body == "try 2"


def test_the_third_failure_fails_the_job_and_a_retry_has_three_more(board, heard):
    job = board.operator.start("lead", "go")
    for _ in range(3):
        report(board, job, FAILED)
    with pytest.raises(JobFailed, match=r"(?s)tests_failed.*1 failed"):
        job.result(0)
    assert (len(heard), job.status().tests) == (3, FAILED)
    job.retry()
    for result in (FAILED, FAILED, PASSED):
        report(board, job, result)
    assert job.result(0).body == "try 5"


def test_work_during_the_tests_voids_them(board, heard):
    job = board.operator.start("lead", "go")
    first = due(board)[job.id]
    board.operator.send("lead", "and this", reply_to=job.id)
    assert due(board) == {job.id: 2}
    report(board, job, PASSED, round=first)
    assert (job.status().state, job.status().tests) == ("running", None)


def test_a_branch_that_is_not_whole_fails_its_job_at_once(board, heard):
    job = board.operator.start("lead", "go")
    report(board, job, None, reason=Reason.CONFLICT)
    assert (job.status().state, job.status().reason) == ("failed", "conflict")


@pytest.mark.parametrize("provisional", [True, False])
def test_a_childs_branch_holds_the_outermost_job_whatever_its_answer(board, provisional):
    def coder(session, message):
        execute(session, cmd.OpenBranch("coder", message.job, BRANCH))
        return "built"

    def lead(session, message):
        return Reply(session.start("coder", message.id).result().body, final=not provisional)

    board.join("coder", on_message=coder)
    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "go")
    for _ in range(3):
        board.settle(PATIENCE)
        with pytest.raises(TimeoutError):
            job.result(0)
        report(board, job, FAILED)
    with pytest.raises(JobFailed, match="tests_failed"):
        job.result(0)
    job.retry()
    report(board, job, PASSED)
    assert (job.status().state, job.result(0).body) == ("done", "built")


def test_work_that_is_lost_while_the_tests_are_mended_fails_the_job(board):
    def lead(session, message):
        if message.sender == "operator":
            execute(session, cmd.OpenBranch("lead", message.job, BRANCH))
        elif message.data["reason"] == "tests_failed":
            session.send("coder", "mend them")
        else:
            return None
        return Reply("asked", final=False)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda *_: 1 / 0)
    job = board.operator.start("lead", "go")
    report(board, job, FAILED)
    assert job.status().reason == "failed"


def test_a_conflict_joins_the_turn_and_ends_no_ask(board):
    def coder(session, message):
        turn = TurnOperations(operations_of(session))
        for _ in range(4):
            execute(session, cmd.ReportConflict("coder", message.id, "mend a.py"))
            [notice] = drive(turn.take_waiting_mail())
        return FinalText(notice.body)

    board.join("coder", on_message=coder)
    board.join("lead", on_message=lambda s, m: s.ask("coder", "build").body)
    assert board.operator.start("lead", "go").result(PATIENCE).body == "mend a.py"


def test_a_follow_up_has_the_branch_to_itself(board, heard):
    operator = operations_of(board.operator)

    def follow_up():
        started = drive(operator.start_on_branch(BRANCH, "lead", "more"))
        return board.job(started.id)

    first = board.operator.start("lead", "go")
    due(board)
    with pytest.raises(AskFailed, match=f"The job {first.id} is working on the branch"):
        follow_up()
    first.cancel()
    assert follow_up().status().branch == BRANCH
    with pytest.raises(AskFailed, match="is working on the branch"):
        first.retry()


def test_tests_are_still_due_after_a_restart(log):
    with Runtime(log=log) as board:
        join_model(board, [])
        id = board.operator.start("lead", "go").id
        report(board, board.job(id), FAILED)
    with Runtime(log=log) as board:
        assert board.job(id).status().waiting_on == ("lead",)
        report(board, board.job(id), PASSED)
        assert board.job(id).result(0).body == "try 2"
    assert replay(log).ok


def test_a_handler_may_have_one_call_for_each_job(board):
    both, seen = Barrier(2, timeout=PATIENCE), []

    def coder(session, message):
        seen.append(message.body)
        if message.body.endswith("1"):
            both.wait()
            seen.append("end")

    def lead(session, message):
        for n in "12":
            session.send("coder", message.body + n, new_thread=True)
        return "sent"

    coder.one_call_per_job = True
    board.join("coder", on_message=coder, concurrency=4)
    board.join("lead", on_message=lead)
    for name in "ab":
        board.operator.start("lead", name)
    board.settle(PATIENCE)
    assert (sorted(seen[:2]), seen[2]) == (["a1", "b1"], "end")
    assert {"a2", "b2"} < set(seen)
