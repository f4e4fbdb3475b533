"""Starting a job, what belongs to it, and each way that it ends."""

import asyncio

import pytest
from hosting import PATIENCE, Background, echo, eventually
from mailroom import bodies, fail, take, verdict

from callboard import AskFailed, AsyncRuntime, BadArgument, Halted, JobFailed, NotFound, Reply


def failure_of(job):
    with pytest.raises(JobFailed) as raised:
        job.result(PATIENCE)
    assert raised.value.detail
    return raised.value.reason


def ending(board, job):
    board.settle(PATIENCE)
    status = job.status()
    return status.state, status.reason


def test_a_job_gives_its_answer_and_what_it_cost(board):
    def lead(session, message):
        session.charge(100, 0.5)
        return session.ask("db", "migrate", new_thread=True).body

    def db(session, message):
        session.charge(10, 0.25)
        return Reply(f"migrated for {message.job}", data={"rows": 3})

    board.join("lead", on_message=lead)
    board.join("db", on_message=db)
    api = board.join("api")
    job = api.start("lead", "ship it")
    assert job.result(PATIENCE).body == f"migrated for {job.id}"
    assert ending(board, job) == ("done", None)
    usage = job.status().usage
    assert (usage.turns, usage.tokens, usage.cost) == (3, 110, 0.75)
    assert board.usage().jobs[job.id] == usage
    assert (api.inbox(), board.jobs("running"), board.jobs("done")) == ([], [], [job.status()])


def test_a_key_gives_the_same_job_after_reopening_and_jobs_outlive_their_starter(make_board):
    board = make_board()
    board.join("lead")
    api = board.join("api")
    job = api.start("lead", "ship it", key="order-7")
    api.leave()
    board = make_board()
    board.join("lead", on_message=echo)
    assert board.job(job.id).result(PATIENCE).body == "re: ship it"
    board = make_board()
    again = board.join("api").start("lead", "ship it", key="order-7")
    assert (again.id, again.result(0).body, len(board.jobs())) == (job.id, "re: ship it", 1)


def test_a_refused_start_raises_and_leaves_no_job(board, lead):
    board.join("shy", inbound="refuse")
    for to, reason in (("nobody", "unknown_recipient"), ("shy", "inbound"), ("lead", "self_send")):
        with pytest.raises(AskFailed) as raised:
            lead.start(to, "work")
        assert raised.value.reason == reason
    assert (board.jobs(), dict(board.usage().jobs)) == ([], {})
    with pytest.raises(NotFound):
        board.job("m999")
    with pytest.raises(BadArgument, match="budget"):
        lead.start("shy", "work", budget={"dollars": 2})


def test_starts_from_outside_skip_rate_and_duplicate_and_each_job_has_its_own_rate(make_board):
    board = make_board({"limits": {"rate_per_minute": 1}})
    board.join("db", on_message=echo)
    board.join("lead", on_message=lambda session, _: session.ask("db", "go", new_thread=True).body)
    api = board.join("api")
    jobs = [api.start("lead", "the same") for _ in range(5)]
    assert [job.result(PATIENCE).body for job in jobs] == ["re: go"] * 5
    assert board.usage().refusals == {}


def test_the_answer_may_come_late_and_work_runs_on_after_it(board):
    def lead(session, message):
        if message.id == message.job:
            session.send("db", "migrate")
        else:
            session.send("api", f"finally {message.body}", reply_to=message.job)
            session.send("audit", "check this")

    board.join("lead", on_message=lead)
    board.join("db", on_message=echo)
    audit = board.join("audit")
    job = board.join("api").start("lead", "ship it")
    assert job.result(PATIENCE).body == "finally re: migrate"
    assert (ending(board, job), job.status().waiting_on) == (("running", None), ("audit",))
    take(audit)
    assert ending(board, job) == ("done", None)


@pytest.mark.parametrize(
    ("handler", "reason"),
    [(lambda *_: None, "no_answer"), (fail, "failed"), (lambda *_: "x" * 300_000, "too_large")],
)
def test_a_job_that_gets_no_answer_says_why_and_sends_its_starter_no_notice(
    board, lead, handler, reason
):
    board.join("db", on_message=handler)
    job = lead.start("db", "work")
    assert (failure_of(job), ending(board, job), lead.inbox()) == (reason, ("failed", reason), [])


def test_a_reader_holds_its_job_open_until_it_answers_or_leaves(board, lead):
    db = board.join("db")
    first, second = lead.start("db", "one"), lead.start("db", "two")
    db.ack(*db.inbox())
    with pytest.raises(TimeoutError):
        first.result(0)
    assert first.status().waiting_on == ("db",)
    db.send("lead", "done", reply_to=first.id)
    assert ending(board, first) == ("done", None)
    db.leave()
    assert failure_of(second) == "left"


def test_mail_to_the_operator_holds_a_job_open_only_while_it_is_awaited(board, lead):
    def db(session, message):
        session.send("operator", "starting")
        return session.ask("operator", "may I?").body

    board.join("db", on_message=db)
    job = lead.start("db", "drop it")
    eventually(lambda: len(board.operator.inbox()) == 2)
    assert job.status().waiting_on == ("operator",)
    board.operator.send("db", "yes", reply_to=board.operator.inbox()[1])
    assert (job.result(PATIENCE).body, ending(board, job)) == ("yes", ("done", None))


@pytest.mark.parametrize("reason", ["cancelled", "deadline"])
def test_a_stopped_job_is_withdrawn_everywhere_and_its_sessions_go_on(board, lead, clock, reason):
    halts = []

    def db(session, message):
        if message.job is None:
            return "still here"
        session.send("slow", "queued work")
        session.send("slow", "delayed work", delay=1000)
        try:
            session.ask("operator", "may I?", timeout=None)
        except Halted as halt:
            halts.append(halt.reason)
            session.charge(cost=1)
        for call in (
            session.check,
            lambda: session.send("slow", "x"),
            lambda: session.once("x", list),
        ):
            with pytest.raises(Halted):
                call()
        return "ignored"

    slow = board.join("slow")
    board.join("db", on_message=db)
    job = lead.start("db", "work", deadline=60)
    board.operator.inbox(PATIENCE)
    job.cancel() if reason == "cancelled" else clock.advance(60)
    job.cancel()
    assert failure_of(job) == reason
    assert lead.ask("db", "there?").body == "still here"
    clock.advance(2000)
    assert (halts, job.status().usage.cost) == ([reason], 1)
    assert slow.inbox() == board.operator.inbox() == lead.inbox() == board.dead_letters() == []


def test_a_deadline_that_passes_while_the_log_is_closed_ends_the_job(make_board, clock):
    board = make_board()
    board.join("db")
    jobs = [board.join(f"api{n}").start("db", "work", deadline=n) for n in (10, 100)]
    board.close()
    clock.advance(50)
    board = make_board()
    assert [status.reason for status in board.jobs()] == ["deadline", None]
    clock.advance(50)
    assert failure_of(board.job(jobs[1].id)) == "deadline"


def test_cancelling_cancels_an_async_handler_and_the_next_job_runs(optional_log):
    async def main():
        entered, unwound = asyncio.Event(), []

        async def db(session, message):
            if message.body == "quick":
                return "done"
            entered.set()
            try:
                await asyncio.Event().wait()
            finally:
                unwound.append(message.id)

        async with AsyncRuntime(log=optional_log()) as board:
            await board.join("db", on_message=db)
            api = await board.join("api")
            stuck, quick = await api.start("db", "stuck"), await api.start("db", "quick")
            await entered.wait()
            await stuck.cancel()
            assert (await quick.result(PATIENCE)).body == "done"
            assert ((await stuck.status()).state, unwound) == ("cancelled", [stuck.id])

    asyncio.run(main())


@pytest.mark.parametrize("next_step", ["check", "send", "hand_over", "answer"])
def test_spent_cost_ends_a_job_at_its_next_step_unless_that_is_its_answer(board, lead, next_step):
    other = board.join("other")

    def db(session, message):
        if next_step == "hand_over":
            session.send("other", "early")
        session.charge(cost=2)
        if next_step == "check":
            session.check()
        if next_step == "send":
            session.send("other", "more")
        return "done" if next_step != "hand_over" else None

    board.join("db", on_message=db)
    job = lead.start("db", "work", budget={"cost": 2})
    board.settle(PATIENCE)
    assert other.inbox() == board.dead_letters() == []
    assert ending(board, job) == (("done", None) if next_step == "answer" else ("failed", "budget"))


def test_new_thread_does_not_escape_a_jobs_turns(board, lead):
    for alias, other in ("ab", "ba"):
        board.join(alias, on_message=lambda s, m, to=other: s.send(to, m.id, new_thread=True))
    job = lead.start("a", "go", budget={"turns": 5})
    assert (failure_of(job), job.status().usage.turns) == ("budget", 5)


def test_a_follower_of_a_cancelled_job_is_refused_until_it_begins_new_work(board, lead):
    db, other = board.join("db", follow=True), board.join("other")
    job = lead.start("db", "work")
    db.inbox()
    db.send("other", "inside")
    db.send("other", "outside", new_thread=True)
    assert [message.job for message in other.inbox()] == [job.id, None]
    job.cancel()
    assert verdict(db.send("lead", "too late", reply_to=job.id)) == "cancelled"
    assert verdict(db.send("other", "go on")) == verdict(db.send("other", "and on")) == "cancelled"
    db.send("other", "afresh", new_thread=True)
    db.send("other", "more")
    assert [(m.body, m.job, m.hops) for m in other.inbox()] == [
        ("outside", None, 0),
        ("afresh", None, 0),
        ("more", None, 0),
    ]


def test_a_child_counts_against_its_parent_and_is_cancelled_with_it(board, lead):
    def boss(session, message):
        first = session.start("db", "quick").result().body
        return first + session.start("slow", "never").result().body

    board.join("boss", on_message=boss)
    board.join("db", on_message=lambda session, _: session.charge(cost=1) or "ok")
    slow = board.join("slow")
    job = lead.start("boss", "work")
    slow.inbox(PATIENCE)
    eventually(lambda: job.status().waiting_on == ("slow",))
    job.cancel()
    board.settle(PATIENCE)
    assert [(s.state, s.parent, s.usage.cost) for s in board.jobs()] == [
        ("cancelled", None, 1),
        ("done", job.id, 1),
        ("cancelled", job.id, 0),
    ]
    assert slow.inbox() == []


def test_jobs_that_start_jobs_for_ever_stop_at_the_hop_limit(board, lead):
    for alias, other in ("ab", "ba"):
        board.join(alias, on_message=lambda s, m, to=other: s.start(to, "again") and None)
    assert failure_of(lead.start("a", "go")) == "no_answer"
    assert len(board.jobs()) == 33


def test_waiting_for_a_child_that_waits_for_its_parent_is_a_cycle(board, lead):
    board.join("a", on_message=lambda s, m: s.start("b", "help").result().body)
    board.join("b", on_message=lambda s, m: s.ask("a", "with what?").body)
    job = lead.start("a", "go")
    assert failure_of(job) == "failed"
    assert "ask_cycle" in " ".join(dead.detail for dead in board.dead_letters())


def test_the_same_words_may_go_round_only_twice(board, lead):
    heard = []

    def polite(words):
        def handler(session, message):
            heard.append(message.body)
            if message.id == message.job:
                session.send("b", "Thanks!")
            return None if message.sender in ("lead", "callboard") else words[len(heard) % 3]

        return handler

    board.join("a", on_message=polite(["thanks", "THANKS.", "tha nks"]))
    board.join("b", on_message=polite(["welcome"] * 3))
    job = lead.start("a", "go")
    assert failure_of(job) == "no_answer"
    assert (len(heard), job.status().usage.refusals) == (5, {"repeat": 1})


def test_a_repeat_wakes_nobody_who_would_start_the_cycle_again(board, lead):
    board.join("a", on_message=lambda session, _: session.send("b", "thank you!"))
    board.join("b", on_message=lambda session, _: session.send("a", "thank you!"))
    job = lead.start("a", "go")
    board.settle(PATIENCE)
    assert job.status().usage.refusals == {"repeat": 1}


def test_the_same_word_for_different_tasks_is_no_repeat(board, lead):
    tasks = iter(range(10))

    def boss(session, message):
        if (task := next(tasks, None)) is None:
            session.send("lead", "all done", reply_to=message.job)
        else:
            session.send("db", f"task {task}")

    board.join("boss", on_message=boss)
    board.join("db", on_message=lambda *_: "done")
    assert lead.start("boss", "go").result(PATIENCE).body == "all done"


def test_only_the_latest_ended_jobs_are_kept_and_a_running_one_keeps_its_budget(make_board):
    board = make_board({"limits": {"remember": 5}})
    api, slow = board.join("api"), board.join("slow")
    board.join("db", on_message=echo)
    old = api.start("slow", "work", budget={"cost": 1})
    slow.charge(cost=0.5, message=take(slow))
    for n in range(20):
        api.start("db", str(n)).result(PATIENCE)
    board.settle(PATIENCE)
    assert (len(board.jobs()), old.status().usage.cost) == (6, 0.5)
    slow.send("api", "done", reply_to=old.id)
    assert old.result(0).body == "done"


def test_result_may_be_awaited_from_another_thread_while_the_job_is_cancelled(board, lead):
    db = board.join("db")
    job = lead.start("db", "work")
    waiting = Background(job.result)
    board.cancel(job.id)
    assert (waiting.error().reason, bodies(db)) == ("cancelled", [])
