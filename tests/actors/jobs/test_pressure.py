"""Work that was accepted waits under pressure, and is not lost to it."""

import threading

import pytest
from hosting import PATIENCE, Gate, echo, eventually, waiting
from mailroom import bodies, notices, verdict

from callboard import AskFailed, Reply, Runtime


def test_a_full_mailbox_refuses_new_jobs_but_not_a_running_jobs_mail(make_board):
    board = make_board({"limits": {"mailbox": 2, "pending": 1}})
    lead, coder, api = board.join("lead"), board.join("coder"), board.join("api")
    jobs = [api.start("lead", f"task {n}") for n in range(2)]
    with pytest.raises(AskFailed, match="mailbox_full"):
        api.start("lead", "one more")
    sends = [lead.send("coder", f"part {n}", reply_to=jobs[0].id) for n in range(4)]
    assert list(map(verdict, sends)) == ["delivered"] * 3 + ["mailbox_full"]
    assert [verdict(coder.send("lead", "done", reply_to=m)) for m in coder.inbox()] == [
        "delivered"
    ] * 3


def test_an_overloaded_lead_hears_from_its_coder(make_board, gate):
    def lead(session, message):
        if message.body == "slow":
            return gate(session, message) or "done"
        if message.sender == "api":
            session.send("coder", message.body)
        return Reply(message.body, final=False)

    board = make_board({"limits": {"mailbox": 3}})
    board.join("lead", on_message=lead)
    api = board.join("api")
    board.join("coder").close()
    jobs = [api.start("lead", f"task {n}") for n in range(3)]
    board.settle(PATIENCE)
    for _ in range(3):
        api.start("lead", "slow")
    board.join("coder", on_message=lambda session, message: "fixed")
    eventually(lambda: waiting(board)["coder"] == 0)
    gate.open()
    assert [job.result(PATIENCE).body for job in jobs] == ["fixed"] * 3


def until_done(job, clock, seconds):
    eventually(lambda: clock.advance(seconds) or job.status().ended, pause=0.02)
    return job.result().body


@pytest.mark.parametrize("limits", [{"rate_per_minute": 3}, {"mailbox": 1, "pending": 1}])
def test_a_childs_start_waits_for_the_rate_and_for_room(make_board, clock, gate, limits):
    def lead(session, message):
        children = [session.start("coder", f"part {n}") for n in range(8)]
        return str(len([child.result() for child in children]))

    board, gate.reply = make_board({"limits": limits}), "ok"
    board.join("lead", on_message=lead)
    board.join("coder", on_message=gate)
    job = board.operator.start("lead", "go")
    eventually(lambda: board.usage().refusals)
    gate.open()
    assert until_done(job, clock, 61) == "8"
    assert {status.state for status in board.jobs()} == {"done"}


def test_ask_all_waits_for_the_rate_of_those_that_need_it(make_board, clock):
    def lead(session, message):
        rounds = [session.ask_all("#team", f"round {n}", timeout=None) for n in range(5)]
        return str(sum(len(answers.replies) for answers in rounds))

    board = make_board({"sessions": {"slow": {"limits": {"rate_per_minute": 2}}}})
    board.join("lead", on_message=lead)
    for alias in ("quick", "slow"):
        board.join(alias, groups=["team"], on_message=echo)
    assert until_done(board.operator.start("lead", "go"), clock, 61) == "10"
    assert board.usage().sessions["quick"].turns == 5


def test_ask_all_can_follow_its_advice_at_the_thread_limit(make_board):
    def lead(session, message):
        with pytest.raises(AskFailed, match="new_thread"):
            session.ask_all(["a", "b"], "review")
        return str(len(session.ask_all(["a", "b"], "review", new_thread=True).replies))

    board = make_board({"limits": {"thread_turns": 4}})
    board.join("lead", on_message=lead)
    for alias in "ab":
        board.join(alias, on_message=echo)
    assert board.operator.start("lead", "go").result(PATIENCE).body == "2"


def drained(board, session, clock, count):
    """Read and acknowledge, a minute at a time, until that many have come."""
    got = []
    for _ in range(count):
        mail = session.inbox()
        session.ack(*mail)
        got += [message.body for message in mail]
        if len(got) < count:
            clock.advance(61)
    return got


@pytest.mark.parametrize("limits", [{}, {"mailbox": 7}])
@pytest.mark.parametrize("stop", ["downtime", "pause"])
@pytest.mark.parametrize("same", [False, True])
def test_delayed_sends_are_judged_by_when_they_were_meant_to_go(
    make_board, clock, limits, stop, same
):
    board = make_board({"limits": limits})
    board.join("worker")
    timer, tasks = board.join("timer"), ["tick" if same else f"task {n}" for n in range(100)]
    for n, task in reversed(list(enumerate(tasks))):
        assert timer.send("worker", task, delay=60 * (n + 1)).ok
    board.close() if stop == "downtime" else board.pause("timer")
    clock.advance(101 * 60)
    board = make_board()
    board.resume("timer")
    assert waiting(board)["worker"] == limits.get("mailbox", 100)
    assert drained(board, board.join("worker"), clock, 100) == tasks
    assert bodies(board.join("timer")) == []


def test_delayed_sends_that_are_due_together_wait_for_the_rate_through_a_restart(make_board, clock):
    board = make_board({"limits": {"rate_per_minute": 10}})
    board.join("worker")
    timer, tasks = board.join("timer"), [f"task {n:02}" for n in range(35)]
    for n, task in enumerate(tasks):
        timer.send("worker", task, delay=5 + n / 1000)
    clock.advance(6)
    assert waiting(board)["worker"] == 10
    board = make_board()
    clock.advance(61)
    assert waiting(board)["worker"] == 20
    assert drained(board, board.join("worker"), clock, 35) == tasks


def test_a_handler_that_wakes_itself_each_night_goes_on_and_a_quick_loop_is_cut_off(board, clock):
    def handler(session, message):
        if message.sender == session.alias:
            session.state["runs"] = session.state.get("runs", 0) + 1
            session.send(session.alias, "tick", data=message.data, delay=message.data)

    sessions = {delay: board.join(f"every-{delay}", on_message=handler) for delay in (59, 60)}
    for delay, session in sessions.items():
        session.send(session.alias, "tick", data=delay, delay=delay)
    for _ in range(50):
        clock.advance(60)
        board.settle(PATIENCE)
    assert [session.state["runs"] for session in sessions.values()] == [33, 50]


def test_notices_of_two_jobs_are_never_merged(make_board):
    board = make_board({"limits": {"mailbox": 2}})
    lead, api = board.join("lead"), board.join("api")
    coder = board.join("coder")
    jobs = [api.start("lead", f"task {n}") for n in range(2)]
    sent = [lead.send("coder", "part", reply_to=job.id) for job in jobs]
    coder.leave()
    assert notices(lead) == [("left", "coder", each.id) for each in sent]


@pytest.mark.parametrize("places", [2, 3])
@pytest.mark.parametrize("by", ["ask", "start"])
def test_sessions_that_fill_each_others_places_are_told_of_the_cycle(board, places, by):
    all_busy = threading.Barrier(2 * places)

    def handle(session, message):
        if message.body == "part":
            return "done"
        all_busy.wait(PATIENCE)
        other = "b" if session.alias == "a" else "a"
        if by == "ask":
            return session.ask(other, "part", timeout=None).body
        return session.start(other, "part").result().body

    for alias in "ab":
        board.join(alias, on_message=handle, concurrency=places)
    jobs = [board.operator.start(alias, "whole") for alias in "ab" * places]
    board.settle(PATIENCE)
    failed = [job.status().detail for job in jobs if job.status().state != "done"]
    assert failed
    assert len(failed) < len(jobs)
    assert all("ask_cycle" in detail for detail in failed)


def test_the_loser_of_a_conflict_gets_a_turn_alone_until_it_waits(board):
    runs, may_end = threading.Semaphore(0), threading.Semaphore(0)

    def count(session, message):
        if message.body == "slow":
            session.state["count"] = session.state.get("count", 0) + 1
            runs.release()
            may_end.acquire(timeout=PATIENCE)
            if message.redelivered:
                session.ask("operator", "sure?")
        elif message.body == "quick":
            session.state["count"] = session.state.get("count", 0) + 1
        return "ok"

    counter = board.join("counter", on_message=count, concurrency=4)
    slow = board.operator.start("counter", "slow")
    assert runs.acquire(timeout=PATIENCE)
    board.operator.start("counter", "quick").result(PATIENCE)
    may_end.release()
    assert runs.acquire(timeout=PATIENCE)
    other = board.operator.start("counter", "other")
    with pytest.raises(TimeoutError):
        other.result(0.1)
    may_end.release()
    assert other.result(PATIENCE).body == "ok"
    board.operator.send("counter", "yes", reply_to=board.operator.inbox(PATIENCE)[0])
    assert (slow.result(PATIENCE).body, counter.state["count"]) == ("ok", 2)


def test_a_cancelled_jobs_plain_handler_gives_up_its_worker(optional_log):
    gate = Gate()
    with Runtime(log=optional_log(), workers=1) as board:
        board.join("stuck", on_message=gate)
        board.join("other", on_message=echo)
        job = board.operator.start("stuck", "go")
        gate.entered()
        job.cancel()
        assert board.operator.start("other", "hello").result(PATIENCE).body == "re: hello"
        gate.open()
