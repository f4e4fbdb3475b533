"""What a second try, a retry or a restart must keep, and what it must let go."""

import pytest
from hosting import PATIENCE, eventually
from mailroom import bodies, fail

from callboard import AskFailed
from callboard.actors.outcomes import FinalText
from callboard.core.engine.drivers.threads import drive
from callboard.core.operations.turn import TurnOperations


def test_a_handler_that_is_tried_again_may_start_its_child_again(board, clock):
    def lead(session, message):
        answer = session.start("coder", "work").result()
        return answer.body if message.redelivered else fail(session, message)

    board.join("lead", on_message=lead, retries=1)
    board.join("coder", on_message=lambda *_: "coded")
    job = board.operator.start("lead", "ship")
    eventually(lambda: clock.advance(0.25) or job.status().state != "running")
    assert job.result(0).body == "coded"


def test_a_run_that_fails_before_its_ask_leaves_that_ask_for_the_retry(make_board):
    board = make_board()
    coder = board.join("coder")
    board.join("lead", on_message=lambda session, _: session.ask("coder", "work").body)
    sent = board.operator.send("lead", "ship")
    (first,) = coder.inbox(wait=PATIENCE)

    board = make_board()
    coder = board.join("coder")
    board.join("lead", on_message=fail)
    board.settle()
    board.join("lead", on_message=lambda s, _: s.ask("coder", "work").body, takeover=True)
    board.retry(sent.id, "lead")
    assert coder.send("lead", "coded", reply_to=first).ok
    assert board.operator.inbox(wait=PATIENCE)
    board.settle(PATIENCE)
    assert "coded" in bodies(board.operator)


def test_mail_with_finished_steps_joins_no_other_turn(board):
    calls, turns = [], []

    def model(session, message):
        joined = drive(TurnOperations(session._operations).take_waiting_mail())
        turns.append([each.body for each in (message, *joined)])
        if "plan" in turns[-1]:
            session.once("model", lambda: calls.append("paid"))
            if len(turns) == 1:
                raise RuntimeError("the model is down")
        return FinalText("")

    board.join("lead", on_message=model)
    plan = board.operator.send("lead", "plan")
    board.settle()
    board.pause("lead")
    board.operator.send("lead", "news")
    board.retry(plan.id, "lead")
    board.resume("lead")
    board.settle()
    assert (turns, calls) == ([["plan"], ["news"], ["plan"]], ["paid"])


def test_a_lower_dead_letters_limit_lets_go_of_older_stopped_jobs(board):
    board.join("lead")
    old, new = (board.operator.start("lead", task) for task in ("old", "new"))
    old.cancel()
    new.cancel()
    board.configure({"limits": {"dead_letters": 1}})
    with pytest.raises(AskFailed, match="no longer kept"):
        old.retry()
    new.retry()


def test_a_deadline_that_a_retry_has_moved_leaves_no_trace_after_a_restart(make_board, clock):
    """The fixture replays the log, and the order in which the two jobs end must be the same."""
    board = make_board()
    board.join("lead")
    first = board.operator.start("lead", "first", deadline=1)
    clock.advance(2)
    second = board.operator.start("lead", "second", deadline=5)
    first.retry(deadline=10)
    board.close(0)
    clock.advance(20)
    board = make_board()
    assert [board.job(job.id).status().reason for job in (first, second)] == ["deadline"] * 2


def test_a_retry_delivers_the_notice_of_no_answer_that_spent_the_budget(board):
    def model(session, message):
        if message.sender == "callboard":
            return FinalText("I went on without an answer")
        session.send("operator", "Which port?", question=True)
        return FinalText("I have asked")

    board.join("lead", on_message=model)
    job = board.operator.start("lead", "ship", budget={"turns": 1})
    board.settle()
    board.operator.ack(*board.operator.inbox())
    assert job.status().reason == "budget"
    job.retry(budget={"turns": 5})
    assert job.result(PATIENCE).body == "I went on without an answer"


def test_a_retry_of_the_parent_keeps_the_budget_that_the_operator_gave_its_child(board):
    tries = []

    def coder(session, message):
        session.once("model", lambda: session.charge(tokens=5))
        session.check()
        tries.append(message.id)
        return "coded" if len(tries) > 1 else fail(session, message)

    def lead(session, message):
        child = session.start("coder", "work", budget={"tokens": 3})
        if not message.redelivered:
            with pytest.raises(AskFailed, match="budget"):
                child.result()
            child.retry(budget={"tokens": 100})
        return child.result().body

    board.join("lead", on_message=lead)
    board.join("coder", on_message=coder)
    job = board.operator.start("lead", "ship")
    board.settle()
    job.retry()
    assert job.result(PATIENCE).body == "coded"
