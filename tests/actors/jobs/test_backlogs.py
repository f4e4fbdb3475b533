"""An account's backlog goes on as its budget frees: in order, and with few records."""

import threading

import pytest
from hosting import PATIENCE, eventually

from callboard.core.operations.attending import skip_jobs

HOUR = 3600


def hourly(cost, **config):
    budget = {"cost": cost, "per_seconds": HOUR}
    return {"accounts": {"*": {"budget": budget}}, "limits": {"rate_per_minute": None}, **config}


class Support:
    def __init__(self):
        self.done = []

    def __call__(self, session, message):
        if message.body != "free":
            session.check()
            session.charge(cost=1)
        self.done.append(message.id)
        return "done"


def backlog(board, bodies, to="support", spend=1):
    """These jobs are accepted, and then the budget is spent."""
    meter = board.join("meter")
    board.join(to).close()
    first = board.operator.start("meter", "spend", account="acme")
    ids = [board.operator.start(to, body, account="acme").id for body in bodies]
    meter.charge(cost=spend, message=first.id)
    first.cancel()
    return ids


def pass_an_hour(board, clock):
    board.settle(PATIENCE, allow_waiting=True)
    clock.advance(HOUR)
    board.settle(PATIENCE, allow_waiting=True)


def records(board):
    return board._operations.engine.view.n


@pytest.mark.parametrize("concurrency", [1, 4])
def test_the_records_follow_the_jobs_done_and_not_the_backlog(make_board, clock, concurrency):
    board, support = make_board(hourly(1)), Support()
    ids = backlog(board, ["paid"] * 100)
    board.join("support", on_message=support, concurrency=concurrency)
    board.settle(PATIENCE)
    before = records(board)
    for _ in range(10):
        pass_an_hour(board, clock)
    assert 10 <= len(support.done) <= 10 * concurrency
    assert set(support.done) <= set(ids[: len(support.done) + concurrency])
    assert records(board) - before <= 10 * (1 + 5 * concurrency)


def test_the_order_holds_through_restarts_and_a_new_job_goes_last(make_board, clock):
    board, support = make_board(hourly(2)), Support()
    ids = backlog(board, ["paid"] * 7, spend=2)
    board.join("support", on_message=support)
    for hour in range(4):
        board.settle(PATIENCE)
        board = make_board()
        clock.advance(HOUR)
        if hour == 1:
            ids.append(board.operator.start("support", "paid", account="acme").id)
            board = make_board()
        board.join("support", on_message=support)
        board.settle(PATIENCE)
        assert support.done == ids[: 2 * hour + 2]


def test_jobs_that_charge_nothing_or_are_cancelled_hold_up_none(make_board, clock):
    board, support = make_board(hourly(1)), Support()
    ids = backlog(board, ["paid", "free", "paid", "free", "paid", "paid"])
    board.join("support", on_message=support)
    board.settle(PATIENCE)
    board.pause("support")
    pass_an_hour(board, clock)
    board.job(ids[0]).cancel()
    board.job(ids[2]).cancel()
    board.resume("support")
    board.settle(PATIENCE)
    assert support.done == [ids[1], ids[3], ids[4]]
    assert board.job(ids[5]).status().waits_for == "budget"


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_session_that_is_away_holds_up_no_other(make_board, clock, is_paused):
    board, support = make_board(hourly(1)), Support()
    board.join("other").close()
    others = [board.operator.start("other", "free", account="acme").id for _ in range(3)]
    ids = backlog(board, ["free"] * 3)
    other = board.join("other", on_message=support)
    board.join("support", on_message=support)
    board.settle(PATIENCE)
    board.pause("other") if is_paused else other.close()
    pass_an_hour(board, clock)
    assert support.done == ids
    board.resume("other") if is_paused else board.join("other", on_message=support)
    board.settle(PATIENCE)
    assert support.done == ids + others


def test_a_pools_backlog_moves_from_a_member_that_has_closed(make_board, clock):
    board, support = make_board(hourly(1, groups={"desk": {"topology": "pool"}})), Support()
    one = board.join("one", groups=["desk"])
    ids = [board.operator.start("#desk", "free", account="acme").id for _ in range(4)]
    one.charge(cost=1, message=ids[0])
    assert one.inbox() == []
    one.close()
    board.join("two", groups=["desk"], on_message=support)
    pass_an_hour(board, clock)
    assert support.done == ids


def test_mail_behind_a_handler_that_waits_for_a_person_holds_up_no_other_job(make_board, clock):
    def support(session, message):
        if message.body == "asks":
            session.ask("operator", "may I?", timeout=None)
        return "done"

    board = make_board(hourly(1))
    reader = board.join("support")
    first = board.operator.start("support", "asks", account="acme")
    board.operator.send("support", "and this", reply_to=first.id)
    last = [board.operator.start("support", "free", account="acme") for _ in range(2)][-1]
    reader.charge(cost=1, message=first.id)
    assert reader.inbox() == []
    reader.close()
    board.join("support", on_message=support, concurrency=2)
    clock.advance(HOUR)
    assert last.result(PATIENCE).body == "done"


def test_an_ample_budget_fills_every_place_at_once(make_board):
    board, together = make_board(hourly(1)), threading.Barrier(4)
    ids = backlog(board, ["paid"] * 8)
    board.join("support", on_message=lambda *_: str(together.wait(PATIENCE)), concurrency=4)
    eventually(lambda: board.job(ids[-1]).status().waits_for == "budget")
    board.raise_budget(account="acme", cost=100)
    assert sorted(board.job(id).result(PATIENCE).body for id in ids) == sorted("01230123")


def test_a_reader_gets_a_whole_page_in_order(make_board, clock):
    board = make_board(hourly(1))
    ids = backlog(board, ["paid"] * 8)
    reader = board.join("support")
    assert reader.inbox() == []
    clock.advance(HOUR)
    ids.append(board.operator.start("support", "new", account="acme").id)
    assert [message.id for message in reader.inbox(limit=3)] == ids[:3]
    assert board.job(ids[5]).status().waits_for == "budget"
    assert [message.id for message in reader.inbox()] == ids


ASKING = {
    "ask": lambda session: session.ask("clerk", "who?").body,
    "ask_all": lambda session: session.ask_all(["clerk"], "who?").replies["clerk"].body,
}


@pytest.mark.parametrize("how", ASKING)
def test_a_job_whose_ask_waits_for_the_budget_neither_fails_nor_keeps_its_place(
    make_board, clock, how
):
    def support(session, message):
        if message.body == "costly":
            session.once("model", lambda: session.charge(cost=1))
        return ASKING[how](session)

    board = make_board(hourly(1))
    board.join("support", on_message=support)
    board.join("clerk", on_message=lambda _, message: message.account)
    job = board.operator.start("support", "costly", account="acme")
    eventually(lambda: board._operations.engine.view.suspended())
    clock.advance(301)
    assert board.operator.start("support", "go", account="globex").result(PATIENCE).body == "globex"
    assert job.status().waits_for == "budget"
    clock.advance(HOUR)
    assert (job.result(PATIENCE).body, job.status().usage.cost) == ("acme", 1)


def test_an_ask_of_the_operator_times_out_whatever_the_budget(make_board, clock):
    def support(session, message):
        session.charge(cost=1)
        with pytest.raises(TimeoutError):
            session.ask("operator", "may I?")
        return "nobody said"

    board = make_board(hourly(1))
    board.join("support", on_message=support)
    job = board.operator.start("support", "go", account="acme")
    (question,) = board.operator.inbox(wait=PATIENCE)
    clock.advance(301)
    board.settle(PATIENCE)
    board.operator.ack(question)
    assert job.result(PATIENCE).body == "nobody said"


def test_jobs_that_are_set_aside_hold_up_none_behind_them(make_board, clock):
    board, support = make_board(hourly(1)), Support()
    ids = backlog(board, ["paid"] * 6)
    board.join("support", on_message=support)
    board.settle(PATIENCE)
    skip_jobs(board._operations.live, frozenset([ids[0], ids[1], ids[3]]))
    for done in ([2], [2, 4], [2, 4, 5]):
        pass_an_hour(board, clock)
        assert support.done == [ids[n] for n in done]
    skip_jobs(board._operations.live, frozenset())
    for _ in range(3):
        pass_an_hour(board, clock)
    assert support.done[3:] == [ids[0], ids[1], ids[3]]
