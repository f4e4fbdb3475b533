"""An ask whose recipient waits for the operator's approval."""

import pytest
from hosting import PATIENCE, Background, eventually

from callboard import JobFailed

CONFIG = {"tools": {"tools": [{"name": "refund", "approve": True}]}}
DAY = 86_400


@pytest.fixture
def paid():
    return []


@pytest.fixture
def board(make_board, paid):
    board = make_board(CONFIG)
    board.bind("refund", lambda *_: paid.append(30) or "refunded")
    board.join("till", on_message=lambda session, _: session.execute("refund").results[0])
    board.join("clerk", on_message=lambda session, _: session.ask("till", "refund").body)
    return board


ASKING = {
    "ask": lambda session: session.ask("till", "refund").body,
    "ask_all": lambda session: session.ask_all(["till"], "refund").replies["till"].body,
    "through another": lambda session: session.ask("clerk", "refund").body,
}


@pytest.mark.parametrize("how", ASKING)
@pytest.mark.parametrize("in_job", [True, False])
def test_a_handlers_ask_outlasts_a_slow_approval(board, clock, paid, how, in_job):
    board.join("support", on_message=lambda session, _: ASKING[how](session))
    api = board.join("api")
    job = api.start("support", "go") if in_job else api.send("support", "go")
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.settle(PATIENCE, allow_waiting=True)
    clock.advance(DAY)
    board.settle(PATIENCE, allow_waiting=True)
    assert board.operator.send("till", "yes", reply_to=question).answered
    answer = job.result(PATIENCE) if in_job else api.inbox(wait=PATIENCE)[0]
    assert (answer.body, paid) == ("refunded", [30])


def test_the_timeout_goes_on_after_the_answer(board, clock):
    def relay(session, message):
        session.execute("refund")
        return session.ask("silent", "well?", timeout=None).body

    silent = board.join("silent")
    board.join("relay", on_message=relay)
    board.join("support", on_message=lambda session, _: session.ask("relay", "go").body)
    job = board.join("api").start("support", "go")
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.operator.send("relay", "yes", reply_to=question)
    assert silent.inbox(wait=PATIENCE)
    clock.advance(301)
    eventually(board.dead_letters)
    silent.ack(*silent.inbox())
    with pytest.raises(JobFailed, match="no reply from relay"):
        job.result(PATIENCE)


def test_another_callers_ask_times_out_and_the_result_comes_as_mail(board, clock, paid):
    api = board.join("api")
    asking = Background(api.ask, "till", "refund")
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.settle(PATIENCE)
    clock.advance(DAY)
    assert "may still be answered" in str(asking.error())
    board.operator.send("till", "yes", reply_to=question)
    assert ([each.body for each in api.inbox(wait=PATIENCE)], paid) == (["refunded"], [30])
