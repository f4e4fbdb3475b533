"""A job that failed or was cancelled goes on from where it stopped, and repeats nothing."""

import asyncio
import subprocess
import sys
import threading
from collections import Counter

import pytest
from hosting import PATIENCE, eventually, on_a_loop
from mailroom import bodies, fail, take

import callboard
from callboard import AskFailed, AsyncRuntime, BadArgument, JobFailed, NotFound, Reply, Runtime
from callboard.actors.router import steps


class Shop:
    """Handlers that pay, and fail while their alias is `down`."""

    def __init__(self, *down):
        self.paid, self.down = Counter(), set(down)

    def pay(self, session, cost=1):
        def refund():
            self.paid[session.alias] += 1
            session.charge(cost=cost)

        session.once("refund", refund)
        if session.alias in self.down:
            raise ConnectionError("provider 500")

    def worker(self, session, message):
        if message.sender != "callboard":
            self.pay(session)
            return f"{session.alias} refunded"
        return None

    def through(self, how):
        def lead(session, message):
            if message.sender == "callboard":
                return None
            if message.reply_to:
                return Reply(message.body, final=False)
            session.once("plan", lambda: self.paid.update(["plan"]))
            if how in ("ask", "keyed ask"):
                return session.ask("worker", "refund", key="k" if how != "ask" else None).body
            if how == "ask_all":
                return session.ask_all(["worker", "other"], "refund").replies["worker"].body
            if how in ("child", "keyed child"):
                child = session.start("worker", "refund", key="k" if how != "child" else None)
                return child.result().body
            session.send("worker", "refund")
            return Reply("I have asked", final=False)

        return lead

    def join(self, board, how):
        board.join("lead", on_message=self.through(how))
        for alias in ("worker", "other"):
            board.join(alias, on_message=self.worker)


WAYS = ["ask", "keyed ask", "ask_all", "child", "keyed child", "send"]


def ended(board, job):
    board.settle(PATIENCE)
    return job.status().state, job.status().reason


def refusal_of(job, **options):
    with pytest.raises(AskFailed) as raised:
        job.retry(**options)
    return raised.value


@pytest.mark.parametrize("by", ["job", "dead letter"])
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("how", WAYS)
def test_a_failed_job_goes_on_with_the_work_that_failed(make_board, how, restart, by):
    shop, board = Shop("worker"), make_board()
    shop.join(board, how)
    job = board.operator.start("lead", "go")
    assert ended(board, job) == ("failed", "failed")
    shop.down.clear()
    if restart:
        shop.join(board := make_board(), how)
        job = board.job(job.id)
    if by == "job":
        job.retry()
    else:
        letter = [dead for dead in board.dead_letters() if dead.message.job == job.id][-1]
        assert board.retry(letter.id, letter.alias).ok
    assert job.result(PATIENCE).body == "worker refunded"
    assert ended(board, job) == ("done", None)
    assert set(shop.paid.values()) == {1}
    assert job.status().usage.cost == board.usage().cost == shop.paid.total() - 1
    assert (board.dead_letters(), bodies(board.operator)) == ([], [])


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("stop", ["cancelled", "deadline"])
@pytest.mark.parametrize("how", WAYS)
def test_a_stopped_job_gets_its_mail_questions_and_children_back(
    make_board, clock, how, stop, restart
):
    def careful(session, message):
        shop.pay(session)
        return session.ask("operator", "tell them?", timeout=None).body

    def join(board):
        shop.join(board, how)
        board.join("worker", on_message=careful, takeover=True)

    shop, board = Shop(), make_board()
    board.pause()
    join(board)
    board.resume()
    job = board.operator.start("lead", "go", deadline=100)
    (question,) = board.operator.inbox(PATIENCE)
    board.settle(PATIENCE, allow_waiting=True)
    job.cancel() if stop == "cancelled" else clock.advance(100)
    assert (ended(board, job)[1], bodies(board.operator)) == (stop, [])
    if restart:
        board = make_board()
        board.pause()
        join(board)
        board.resume()
        job = board.job(job.id)
    job.retry()
    board.settle(PATIENCE, allow_waiting=True)
    assert [message.uid for message in board.operator.inbox()] == [question.uid]
    board.operator.send("worker", "yes", reply_to=question)
    assert (job.result(PATIENCE).body, set(shop.paid.values())) == ("yes", {1})
    assert ended(board, job) == ("done", None)
    assert {status.state for status in board.jobs()} == {"done"}


@pytest.mark.parametrize("how", WAYS)
def test_a_spent_budget_needs_a_larger_one_and_loses_no_reply(board, how):
    shop = Shop()
    shop.join(board, how)
    job = board.operator.start("lead", "go", budget={"cost": 1, "turns": 50})
    assert ended(board, job) == ("failed", "budget") or how.endswith("child")
    if job.status().reason:
        assert refusal_of(job).reason == "budget"
        job.retry(budget={"cost": 5})
    assert (job.result(PATIENCE).body, set(shop.paid.values())) == ("worker refunded", {1})


def test_a_retry_keeps_the_parts_of_the_budget_that_it_leaves_out(board):
    board.join("lead", on_message=lambda session, _: session.charge(10, 1) or session.check())
    job = board.operator.start("lead", "go", budget={"cost": 1, "tokens": 10})
    board.settle(PATIENCE)
    assert "tokens: 10" in refusal_of(job, budget={"cost": 5}).detail


def test_a_deadline_counts_from_the_retry(board, clock):
    board.join("db")
    job = board.operator.start("db", "go", deadline=100)
    job.cancel()
    clock.advance(50)
    job.retry(deadline=200)
    clock.advance(199)
    assert job.status().state == "running"
    clock.advance(1)
    assert "deadline of 200 s" in job.status().detail


def test_held_and_delayed_mail_go_back_as_they_were(board, clock):
    lead, reviewer = board.join("lead"), board.join("reviewer", inbound="hold")
    later = board.join("later")
    job = board.operator.start("lead", "go")
    first = take(lead)
    lead.send("reviewer", "look", reply_to=first)
    lead.send("later", "remind", reply_to=first, delay=60)
    job.cancel()
    job.retry()
    assert ([held.message.body for held in board.held()], bodies(reviewer)) == (["look"], [])
    assert (bodies(later), bodies(lead)) == ([], [])
    clock.advance(60)
    assert (bodies(later), "lead" in job.status().waiting_on) == (["remind"], True)


def test_work_that_a_limit_cut_off_goes_on_once_the_limit_is_raised(make_board):
    def lead(session, message):
        step = int(message.body) + 1
        if step <= 5:
            session.send("coder", str(step))
        return Reply(f"at {step}", final=False)

    board = make_board({"limits": {"hops": 4}})
    board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda session, message: message.body)
    job = board.operator.start("lead", "0")
    assert ended(board, job) == ("failed", "hop_limit")
    board.configure({})
    job.retry()
    assert job.result(PATIENCE).body == "at 6"
    assert board.usage().sessions["coder"].sends == 5


def test_a_failure_below_a_second_provisional_reply_is_taken_up_too(board):
    def coder(session, message):
        if message.sender == "lead":
            session.once("edit", lambda: shop.paid.update(["edit"]))
            session.send("worker", "test it")
        return None if message.sender == "callboard" else Reply(message.body, final=False)

    shop = Shop("worker")
    board.join("lead", on_message=lambda session, _: session.ask("coder", "fix it").body)
    board.join("coder", on_message=coder)
    board.join("worker", on_message=shop.worker)
    job = board.operator.start("lead", "go")
    assert ended(board, job) == ("failed", "failed")
    shop.down.clear()
    job.retry()
    assert (job.result(PATIENCE).body, shop.paid) == ("worker refunded", {"edit": 1, "worker": 1})


@pytest.mark.parametrize("stop", ["cancel", "timeout"])
def test_a_step_that_was_running_keeps_its_result_and_the_retry_waits(board, clock, gate, stop):
    def lead(session, message):
        return session.once("refund", lambda: gate(session, message))

    gate.reply = "refunded"
    board.join("lead", on_message=lead, concurrency=2, timeout=60)
    job = board.operator.start("lead", "go")
    gate.entered()
    job.cancel() if stop == "cancel" else clock.advance(60)
    job.retry()
    with pytest.raises(TimeoutError):
        job.result(0.1)
    gate.open()
    assert (job.result(PATIENCE).body, len(gate.messages)) == ("refunded", 1)


@on_a_loop
async def test_a_thread_that_outlives_a_cancelled_task_keeps_its_result(optional_log):
    entered, may_end, paid = threading.Event(), threading.Event(), []

    def refund():
        entered.set()
        may_end.wait(PATIENCE)
        paid.append(30)
        return "refunded"

    async def lead(session, message):
        return await session.once("refund", refund)

    async with AsyncRuntime(log=optional_log()) as board:
        await board.join("lead", on_message=lead)
        job = await board.operator.start("lead", "go")
        await asyncio.to_thread(entered.wait, PATIENCE)
        await job.cancel()
        await board.settle(PATIENCE)
        await job.retry()
        may_end.set()
        assert ((await job.result(PATIENCE)).body, paid) == ("refunded", [30])


def test_a_dead_letter_outside_a_job_keeps_its_steps_and_those_of_its_ask(board):
    shop, api = Shop("worker"), board.join("api")
    shop.join(board, "ask")
    sent = api.send("lead", "go")
    board.settle(PATIENCE)
    api.ack(*api.inbox())
    shop.down.clear()
    assert board.retry(sent.id, "lead").ok
    board.settle(PATIENCE)
    assert (bodies(api), shop.paid) == (["worker refunded"], {"plan": 1, "worker": 1})


def test_redo_runs_a_finished_step_again_and_an_unknown_name_changes_nothing(board):
    shop = Shop("worker")
    shop.join(board, "ask")
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    shop.down.clear()
    with pytest.raises(BadArgument, match="plan#1"):
        job.retry(redo="pln")
    job.retry(redo="plan")
    assert (job.result(PATIENCE).body, shop.paid) == ("worker refunded", {"plan": 2, "worker": 1})


def test_only_a_job_that_has_stopped_is_retried(board):
    board.join("db")
    board.join("quick", on_message=lambda session, message: "done")
    board.join("mute", on_message=lambda session, message: None)
    jobs = [board.operator.start(alias, "go") for alias in ("db", "quick", "mute")]
    board.settle(PATIENCE)
    for job, words in zip(jobs, ("is running", "is done", "nothing is left"), strict=True):
        refusal = refusal_of(job)
        assert (refusal.reason, words in refusal.detail) == ("cannot_retry", True)
    with pytest.raises(NotFound):
        board.retry_job("m999")


def test_a_child_is_retried_only_while_its_parent_runs(board):
    shop = Shop("worker")
    shop.join(board, "child")
    parent = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    (dead,) = [each for each in board.dead_letters() if each.alias == "worker"]
    assert f"child of {parent.id}" in refusal_of(board.job(dead.id)).detail
    assert board.retry(dead.id, "worker").refusal.reason == "cannot_retry"


def test_only_the_latest_stopped_jobs_are_retried(make_board):
    board = make_board({"limits": {"dead_letters": 2}})
    board.join("db")
    jobs = [board.operator.start("db", f"task {n}") for n in range(3)]
    for job in jobs:
        job.cancel()
    assert "dead_letters" in refusal_of(jobs[0]).detail
    for job in jobs[1:]:
        job.retry()
    assert bodies(board.join("db", takeover=True)) == ["task 1", "task 2"]


def test_a_retry_is_refused_while_its_recipient_is_gone(board):
    db = board.join("db")
    job = board.operator.start("db", "go")
    db.leave()
    assert "db, who left" in refusal_of(job).detail
    board.join("db", on_message=lambda session, message: "back")
    job.retry()
    assert job.result(PATIENCE).body == "back"


def test_result_waits_for_the_new_end(board):
    board.join("lead", on_message=fail)
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    board.pause()
    job.retry()
    with pytest.raises(TimeoutError):
        job.result(0)
    board.resume()
    with pytest.raises(JobFailed):
        job.result(PATIENCE)


@pytest.fixture
def large(monkeypatch):
    """Three failed jobs, of which the shelf holds only the last one's result."""
    monkeypatch.setattr(steps, "MOST_SHELVED_BYTES", 1500)
    calls = []

    def lead(session, message):
        text = session.once("read", lambda: calls.append(message.body) or message.body * 1000)
        if not message.redelivered:
            raise ConnectionError
        return text[:3]

    def fail_three(board):
        board.join("lead", on_message=lead)
        jobs = [board.operator.start("lead", letter) for letter in "abc"]
        board.settle(PATIENCE)
        return [job.id for job in jobs]

    yield fail_three, lead
    assert calls == ["a", "b", "c"]


def test_an_old_result_is_read_from_the_log_and_a_prune_keeps_it_for_a_retry(log, large):
    fail_three, lead = large
    with Runtime(log=log) as board:
        a, b, c = fail_three(board)
        board.pause()
        board.retry_job(a)
    prune = [sys.executable, "-m", "callboard", "prune", log, "--before", "2100-01-01"]
    subprocess.run(prune, check=True, capture_output=True)
    with Runtime(log=log) as board:
        board.join("lead", on_message=lead)
        board.resume()
        board.retry_job(b)
        board.retry_job(c)
        assert [board.job(id).result(PATIENCE).body for id in (a, b, c)] == ["aaa", "bbb", "ccc"]


def test_with_no_log_a_job_whose_result_is_forgotten_is_refused(large):
    with Runtime() as board:
        a, _, c = large[0](board)
        assert "no log" in refusal_of(board.job(a)).detail
        board.retry_job(c)
        assert eventually(lambda: board.job(c).status().state == "done")


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("is_answered", [True, False])
def test_an_ask_that_timed_out_is_not_asked_anew(make_board, clock, is_answered, key):
    may_fail = threading.Event()

    def lead(session, message):
        if message.reply_to:
            return None
        try:
            return session.ask("operator", "deploy?", timeout=60, key=key).body
        except TimeoutError:
            timed_out.append(True)
            assert may_fail.wait(PATIENCE)
            raise

    board, timed_out = make_board(), []
    board.join("lead", on_message=lead)
    job = board.join("api").start("lead", "go")
    (question,) = board.operator.inbox(wait=PATIENCE)
    clock.advance(61)
    eventually(lambda: timed_out)
    if is_answered:
        board.operator.send("lead", "no", reply_to=question)
    may_fail.set()
    assert ended(board, job) == ("failed", "failed")
    job.retry()
    if not is_answered:
        eventually(lambda: job.status().waiting_on == ("operator",))
        assert [each.id for each in board.operator.inbox()] == [question.id]
        board.operator.send("lead", "no", reply_to=question)
    assert (job.result(PATIENCE).body, board.operator.inbox()) == ("no", [])


def test_an_ask_goes_on_although_the_board_no_longer_remembers_its_send(make_board):
    board, shop = make_board({"limits": {"remember": 5}}), Shop("worker")
    shop.join(board, "ask")
    job = board.operator.start("lead", "go")
    assert ended(board, job) == ("failed", "failed")
    for n in range(10):
        board.join(f"other{n}").send("operator", "hello")
    shop.down.clear()
    job.retry()
    assert (job.result(PATIENCE).body, shop.paid["worker"]) == ("worker refunded", 1)


def test_a_send_from_an_earlier_try_is_not_made_again(make_board, clock):
    tries = []

    def lead(session, message):
        tries.append(message)
        if len(tries) != 2:
            session.send("operator", "refunded")
        return "done" if len(tries) == 3 else fail(session, message)

    board = make_board({"limits": {"duplicate_seconds": 0}})
    board.join("lead", on_message=lead, retries=1)
    job = board.join("api").start("lead", "go")
    eventually(lambda: clock.advance(1) or job.status().state == "failed")
    job.retry()
    assert (job.result(PATIENCE).body, bodies(board.operator)) == ("done", ["refunded"])


def test_a_child_goes_on_with_the_budget_that_its_start_now_gives(board):
    budget = {"cost": 2}

    def worker(session, message):
        for n in range(3):
            session.check()
            session.once("model", lambda _: session.charge(cost=1), n)
        return "written"

    board.join("worker", on_message=worker)
    board.join("lead", on_message=lambda s, _: s.start("worker", "a", budget=budget).result().body)
    job = board.operator.start("lead", "go")
    assert ended(board, job) == ("failed", "failed")
    budget["cost"] = 10
    job.retry()
    assert (job.result(PATIENCE).body, job.status().usage.cost) == ("written", 3)


def test_a_child_that_the_operator_cancelled_goes_on_with_its_parent(board):
    board.join("lead", on_message=lambda session, _: session.start("worker", "a").result().body)
    worker = board.join("worker")
    job = board.operator.start("lead", "go")
    (task,) = worker.inbox(wait=PATIENCE)
    board.cancel(task.id)
    assert ended(board, job) == ("failed", "failed")
    job.retry()
    assert [each.id for each in worker.inbox(wait=PATIENCE)] == [task.id]
    worker.send("lead", "written", reply_to=task)
    assert job.result(PATIENCE).body == "written"


def result_from(session, alias, how):
    if how == "ask":
        return session.ask(alias, "refund").body
    return session.start(alias, "refund").result().body


@pytest.mark.parametrize("how", ["ask", "child"])
def test_a_failure_that_its_handler_fell_back_from_is_not_tried_again(board, how):
    shop = Shop("lead")

    def worker(session, message):
        return fail(session, message) if "lead" in shop.down else shop.worker(session, message)

    def lead(session, message):
        try:
            answer = result_from(session, "worker", how)
        except (AskFailed, JobFailed):
            answer = result_from(session, "other", how)
        return fail(session, message) if "lead" in shop.down else answer

    board.join("worker", on_message=worker)
    board.join("other", on_message=shop.worker)
    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "go")
    assert ended(board, job) == ("failed", "failed")
    job.retry()
    assert ended(board, job) == ("failed", "failed")
    shop.down.clear()
    job.retry()
    assert (job.result(PATIENCE).body, shop.paid) == ("other refunded", {"other": 1})


@pytest.mark.parametrize("how", ["ask", "child"])
def test_a_handler_that_ends_with_a_failure_it_had_passed_by_has_that_tried_again(board, how):
    def lead(session, message):
        answers, errors = [], []
        for alias in ("worker", "other"):
            try:
                answers.append(result_from(session, alias, how))
            except (AskFailed, JobFailed) as error:
                errors.append(error)
        if errors:
            raise RuntimeError(f"not all have answered: {errors[0]}")
        return ", ".join(answers)

    shop = Shop("worker")
    shop.join(board, "ask")
    board.join("boss", on_message=lead)
    job = board.operator.start("boss", "go")
    assert ended(board, job) == ("failed", "failed")
    shop.down.clear()
    job.retry()
    assert job.result(PATIENCE).body == "worker refunded, other refunded"


def test_a_running_job_takes_a_new_total_and_deadline(log, clock):
    with Runtime(log=log, clock=clock) as board:
        db = board.join("db")
        job = board.operator.start("db", "go", budget={"cost": 1}, deadline=10)
        db.charge(cost=0.5, message=db.inbox()[0])
        assert refusal_of(job, budget={"cost": 0.5}).reason == "budget"
        job.retry(budget={"cost": 3}, deadline=100)
    with Runtime(log=log, clock=clock) as board:
        db, job = board.join("db"), board.job(job.id)
        db.charge(cost=2, message=db.inbox()[0])
        db.check()
        clock.advance(99)
        assert job.status().state == "running"
        clock.advance(2)
        assert job.status().detail.startswith("Its deadline of 100 s")
    assert callboard.replay(log).ok
