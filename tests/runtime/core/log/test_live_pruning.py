"""Pruning a board that is running."""

import pytest
from archiving import all_bytes, archive_now
from hosting import PATIENCE, eventually
from logfiles import sql
from recordings import cli

from callboard import JobFailed, NotFound, Runtime, replay
from callboard.core.base.clock import ManualClock
from callboard.core.log.store import Reader

DAY = 86_400


def pruned(log):
    with Reader(log) as reader:
        return reader.span()[0]


def pass_days(board, clock, log, days):
    """Until all that the log has now is pruned."""
    board.settle(allow_waiting=True)
    board.peers()
    with Reader(log) as reader:
        last = reader.span()[1]
    clock.advance(days * DAY)
    eventually(lambda: clock.advance(3600) or pruned(log) >= last)


def chat(session, message):
    if not message.conversation:
        return f"re: {message.body}"
    said = session.conversation.setdefault("said", [])
    said.append(message.body)
    return " ".join(said)


def test_old_history_goes_and_answers_keys_and_memory_stay(new_log):
    log, clock = new_log(), ManualClock()
    with Runtime({"limits": {"keep_seconds": DAY}}, log=log, clock=clock) as board:
        board.join("chat", on_message=chat)
        jobs = [board.operator.start("chat", str(n) * 500, key=str(n)) for n in range(3)]
        answers = [job.result(PATIENCE) for job in jobs]
        board.operator.start("chat", "hello", conversation="jane").result(PATIENCE)
        board.operator.start("chat", "other").result(PATIENCE)
        board.settle()
        archive_now(board)
        pass_days(board, clock, log, 2)
        assert [job.result() for job in jobs] == answers
        assert board.operator.start("chat", "0" * 500, key="0").id == jobs[0].id
        again = board.operator.start("chat", "again", conversation="jane")
        assert again.result(PATIENCE).body == "hello again"
    assert replay(log).ok
    with Runtime(log=log, clock=clock) as board:
        assert board.job(jobs[1].id).result() == answers[1]


def test_recent_history_stays(new_log):
    log, clock = new_log(), ManualClock()
    with Runtime({"limits": {"keep_seconds": 10 * DAY}}, log=log, clock=clock) as board:
        (a := board.join("a")).send("operator", "old")
        last_old = sql(log, "SELECT max(n) FROM records")[0][0]
        clock.advance(6 * DAY)
        a.send("operator", "new")
        clock.advance(5 * DAY)
        eventually(lambda: pruned(log))
        assert pruned(log) == last_old


def test_a_running_job_keeps_its_steps_and_its_stream(new_log):
    log, clock, calls = new_log(), ManualClock(), []

    def work(session, message):
        def step():
            calls.append(1)
            session.emit("paid. ")
            return "receipt"

        return session.once("pay", step) + session.ask("operator", "go on?", timeout=None).body

    config = {"limits": {"keep_seconds": DAY}}
    with Runtime(config, log=log, clock=clock) as board:
        board.join("work", on_message=work)
        job = board.operator.start("work", "go")
        (question,) = board.operator.inbox(wait=PATIENCE)
        pass_days(board, clock, log, 2)
        board.close(0)
    with Runtime(config, log=log, clock=clock) as board:
        board.join("work", on_message=work)
        assert next(iter(board.job(job.id).stream())).text == "paid. "
        board.operator.send("work", "!", reply_to=question)
        assert (board.job(job.id).result(PATIENCE).body, calls) == ("receipt!", [1])


def test_a_job_goes_once_it_is_pruned_and_not_among_those_remembered(new_log):
    log, clock = new_log(), ManualClock()
    config = {"limits": {"keep_seconds": DAY, "remember": 4}}
    with Runtime(config, log=log, clock=clock) as board:
        board.join("chat", on_message=chat)
        jobs = []
        for n in range(12):
            jobs.append(job := board.operator.start("chat", f"text-{n}-"))
            job.result(PATIENCE)
            board.settle()
            archive_now(board)
        assert jobs[0].result().body == "re: text-0-"
        pass_days(board, clock, log, 2)
        assert [job.id for job in board.jobs()] == [job.id for job in jobs[-4:]]
        assert [job.result().body for job in jobs[-4:]] == [f"re: text-{n}-" for n in range(8, 12)]
        with pytest.raises(NotFound):
            jobs[0].status()
    assert len(sql(log, "SELECT id FROM replies")) == 5


def test_the_command_prunes_beside_a_runtime_that_goes_on_committing(new_log):
    log, calls = new_log(), []

    def flaky(session, message):
        session.once("pay", lambda: calls.append(1))
        if not message.redelivered:
            raise ValueError("no")
        return "done"

    with Runtime({"limits": {"rate_per_minute": None}}, log=log) as board:
        board.join("chat", on_message=chat)
        board.join("flaky", on_message=flaky)
        with pytest.raises(JobFailed):
            (failed := board.operator.start("flaky", "go")).result(PATIENCE)
        jobs = [board.operator.start("chat", str(n)) for n in range(200)]
        done = cli("prune", log, "--before", "0s")
        assert (done.code, "The running board will reuse" in done.out) == (0, True)
        assert [job.result(PATIENCE).body for job in jobs] == [f"re: {n}" for n in range(200)]
        failed.retry()
        assert (failed.result(PATIENCE).body, calls) == ("done", [1])
    assert pruned(log) > 200
    assert replay(log).ok


def test_a_prune_drops_the_memory_of_a_session_that_has_left(new_log):
    log = new_log()
    with Runtime(log=log) as board:
        session = board.join("chat", on_message=lambda s, m: chat(s, m) and "ok")
        board.operator.start("chat", "my secret", conversation="jane").result(PATIENCE)
        board.operator.start("chat", "other").result(PATIENCE)
        board.settle()
        archive_now(board)
        session.leave()
    assert cli("prune", log, "--before", "0s").code == 0
    assert b"my secret" not in all_bytes(log)
