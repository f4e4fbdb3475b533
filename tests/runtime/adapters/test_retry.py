"""A retried job goes on with its memory, and with all that had been paid for."""

import asyncio
import threading

import pytest
from hosting import PATIENCE, Watch, eventually
from scripted_models import HANDLERS, INPUT, OUTPUT, Script

from callboard import AskFailed, AsyncRuntime, JobFailed, Runtime, Views, events
from callboard.actors.session import store

each_framework = pytest.mark.parametrize("handler", HANDLERS)
DELEGATE = "peer_send", {"to": "coder", "message": "build it"}


def fail():
    raise ValueError("the model is down")


def failed(job):
    with pytest.raises(JobFailed):
        job.result(PATIENCE)
    return job


def memories(session):
    return {key.partition("#")[0] for key in session.state}


class Refund:
    """A tool that stays inside its call until `finish` is set."""

    def __init__(self):
        self.calls, self.began, self.finish = 0, threading.Event(), threading.Event()

        def refund() -> str:
            """Refund the order."""
            self.calls += 1
            self.began.set()
            assert self.finish.wait(PATIENCE)
            return "money back"

        self.tool = refund


@each_framework
@pytest.mark.parametrize("restart", [False, True])
def test_a_retry_has_the_jobs_memory_and_repeats_nothing(handler, restart, tmp_path):
    def team():
        board = Runtime(log=tmp_path / "team.db")
        board.join("a", on_message=handler(script, [refund.tool]))
        board.join("coder", on_message=lambda *_: "built")
        return board

    refund = Refund()
    refund.finish.set()
    script = Script(DELEGATE, "asked", ("refund", {}), fail, "other answer", "shipped")
    board = team()
    try:
        id = failed(board.operator.start("a", "apples")).id
        board.operator.start("a", "pears").result(PATIENCE)
        if restart:
            board.close()
            board = team()
        board.retry_job(id)
        assert board.job(id).result(PATIENCE).body == "shipped"
        assert board.job(id).status().usage.tokens == 4 * (INPUT + OUTPUT)
    finally:
        board.close()
    counts = [script.seen[-1][0].count(word) for word in ("apples", "money back", "pears")]
    assert (counts, refund.calls) == ([1, 1, 0], 1)


@each_framework
def test_a_job_whose_memory_had_to_go_is_refused_a_retry(board, handler, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 30_000)
    script = Script(DELEGATE, "x" * 16_000, fail, "z" * 40_000, "y" * 16_000)
    session = board.join("a", on_message=handler(script))
    board.join("coder", on_message=lambda *_: "built")
    job = failed(board.operator.start("a", "one"))
    board.operator.start("a", "too large for any room").result(PATIENCE)
    assert memories(session) == {f"callboard.memory.job.{job.id}"}
    board.operator.start("a", "two").result(PATIENCE)
    with pytest.raises(AskFailed) as refused:
        job.retry()
    assert refused.value.reason == "cannot_retry"


def test_a_jobs_memory_goes_once_it_can_no_longer_be_retried(make_board):
    board = make_board({"limits": {"dead_letters": 1}})
    session = board.join("a", on_message=HANDLERS[0](Script(DELEGATE, "asked", fail, fail, "ok")))
    board.join("coder", on_message=lambda *_: "built")
    failed(board.operator.start("a", "one")), failed(board.operator.start("a", "two"))
    (last := board.operator.start("a", "three")).result(PATIENCE)
    assert memories(session) == {f"callboard.memory.job.{last.id}"}


@each_framework
@pytest.mark.parametrize("whose", ["own", "view"])
@pytest.mark.parametrize("how", ["cancel", "deadline", "timeout"])
def test_a_retry_waits_for_a_tool_that_outlasts_its_turn(board, clock, handler, whose, how):
    refund, script = Refund(), Script(("refund", {}), "other answer", "refunded")
    if whose == "view":
        views = Views(start="home")
        views.add(refund.tool, view="home")
        board.mount(views)
    agent = handler(script, [refund.tool] if whose == "own" else [])
    board.join("a", on_message=agent, timeout=60 if how == "timeout" else None)
    job = board.operator.start("a", "go", deadline=60 if how == "deadline" else None)
    assert refund.began.wait(PATIENCE)
    job.cancel() if how == "cancel" else clock.advance(61)
    failed(job).retry()
    assert board.operator.start("a", "other").result(PATIENCE).body == "other answer"
    refund.finish.set()
    assert job.result(PATIENCE).body == "refunded"
    assert (refund.calls, job.status().usage.tokens) == (1, 2 * (INPUT + OUTPUT))
    assert "money back" in script.seen[-1][0]


@each_framework
def test_a_tool_that_ended_after_its_job_keeps_its_result_through_a_restart(handler, tmp_path):
    refund, script = Refund(), Script(("refund", {}), "refunded")
    with Runtime(log=tmp_path / "team.db") as board:
        watch = Watch(board)
        board.join("a", on_message=handler(script, [refund.tool]))
        job = board.operator.start("a", "go")
        assert refund.began.wait(PATIENCE)
        job.cancel()
        board.settle(PATIENCE)
        refund.finish.set()
        watch.wait(events.Remembered, 2)
    with Runtime(log=tmp_path / "team.db") as board:
        board.join("a", on_message=handler(script, [refund.tool]))
        board.retry_job(job.id)
        assert (board.job(job.id).result(PATIENCE).body, refund.calls) == ("refunded", 1)


@each_framework
def test_an_async_tool_of_the_agents_own_is_interrupted_and_run_again(board, handler):
    async def look() -> str:
        """Look it up."""
        calls.append(True)
        return "found" if len(calls) > 1 else await asyncio.Future()

    calls = []
    board.join("a", on_message=handler(Script(("look", {}), "done"), [look]))
    job = board.operator.start("a", "go")
    eventually(lambda: calls)
    job.cancel()
    job.retry()
    assert (job.result(PATIENCE).body, len(calls)) == ("done", 2)


@each_framework
def test_an_async_tool_of_a_view_outlasts_a_timeout(handler, clock):
    async def main():
        began, finish, views = asyncio.Event(), asyncio.Event(), Views(start="home")

        @views.tool(view="home")
        async def refund() -> str:
            assert not began.is_set()
            began.set()
            await finish.wait()
            return "money back"

        async with AsyncRuntime(clock=clock) as board:
            await board.mount(views)
            await board.join("a", on_message=handler(script), timeout=60)
            job = await board.operator.start("a", "go")
            await began.wait()
            clock.advance(61)
            with pytest.raises(JobFailed):
                await job.result(PATIENCE)
            await job.retry()
            finish.set()
            assert (await job.result(PATIENCE)).body == "refunded"

    script = Script(("refund", {}), "refunded")
    asyncio.run(main())
    assert "money back" in script.seen[-1][0]


@each_framework
@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_tool_that_was_stopped_as_it_waited_for_approval_asks_again(
    board, clock, watch, handler, how
):
    def refund() -> str:
        """Refund the order."""
        return f"approved: {session.ask('operator', 'may I?', timeout=None).body}"

    views, script = Views(start="home"), Script(("refund", {}), "refunded")
    views.add(refund, view="home")
    board.mount(views)
    session = board.join("a", on_message=handler(script), timeout=60)
    job = board.operator.start("a", "go")
    watch.wait(events.Asked)
    job.cancel() if how == "cancel" else clock.advance(61)
    failed(job).retry()
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.operator.send("a", "yes", reply_to=question)
    assert job.result(PATIENCE).body == "refunded"
    assert "approved: yes" in script.seen[-1][0]


@each_framework
def test_a_question_that_a_timeout_withdrew_is_not_kept_as_its_tools_failure(
    board, lead, clock, watch, handler
):
    def refund() -> str:
        """Refund the order."""
        return f"approved: {session.ask('operator', 'may I?', timeout=None).body}"

    views, script = Views(start="home"), Script(("refund", {}), "refunded")
    views.add(refund, view="home")
    board.mount(views)
    session = board.join("a", on_message=handler(script), timeout=60)
    id = lead.send("a", "go").id
    watch.wait(events.Asked)
    clock.advance(61)
    board.retry(id, "a")
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.operator.send("a", "yes", reply_to=question)
    board.settle(PATIENCE)
    assert "approved: yes" in script.seen[-1][0]
