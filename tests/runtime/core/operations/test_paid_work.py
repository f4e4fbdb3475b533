"""Work that a model has done is not thrown away, repeated or left unreported."""

import threading

import pytest
from mailroom import notices

from callboard import AskFailed


def echo(session, message):
    return message.body


@pytest.mark.parametrize("by_operator", [False, True])
def test_a_retried_handler_may_repeat_its_ask(make_board, by_operator):
    board, answers = make_board(), []
    lead = board.join("lead")
    board.join("db", on_message=echo)

    def flaky(session, message):
        answers.append(session.ask("db", "lookup").body)
        if len(answers) == 1:
            raise RuntimeError("once")

    board.join("worker", on_message=flaky, retries=0 if by_operator else 1)
    job = lead.send("worker", "job")
    board.settle(10)
    if by_operator:
        board.retry(job.id, "worker")
        board.settle(10)
    assert (answers, board.dead_letters()) == (["lookup", "lookup"], [])


@pytest.mark.parametrize("limits", [{"thread_turns": 2}, {"hops": 1}])
def test_an_ask_whose_reply_cannot_fit_is_refused_first_and_new_thread_is_the_way_out(
    make_board, limits
):
    board = make_board({"limits": limits})
    planner = board.join("planner", follow=True)
    board.join("db", on_message=echo)
    board.operator.send("planner", "go")
    board.join("boss").send("planner", "plan")
    planner.inbox()
    with pytest.raises(AskFailed, match="new_thread"):
        planner.ask("db", "one")
    assert board.usage().sessions["db"].turns == 0
    assert planner.ask("db", "one", new_thread=True).body == "one"


def test_a_handler_whose_session_was_closed_can_still_charge_and_reply(make_board):
    board, started, closed = make_board(), threading.Event(), threading.Event()

    def work(session, message):
        started.set()
        closed.wait(10)
        session.charge(cost=5)
        return "done"

    lead, worker = board.join("lead"), board.join("worker", on_message=work)
    lead.send("worker", "job")
    started.wait(10)
    worker.close()
    closed.set()
    board.settle(10)
    assert (board.usage().cost, [m.body for m in lead.inbox()]) == (5, ["done"])


def test_mail_requeued_into_a_pause_is_reported_to_its_sender(make_board):
    board = make_board({"sessions": {"worker": {"budget": {"tokens": 10}}}})

    def spend_and_fail(session, message):
        session.charge(50)
        raise RuntimeError("too dear")

    lead = board.join("lead")
    board.join("worker", on_message=spend_and_fail, retries=2)
    job = lead.send("worker", "job")
    board.settle(10)
    assert notices(lead) == [("paused", "worker", job.id)]


def test_an_awaited_reply_arrives_although_progress_used_the_free_answer(make_board):
    board = make_board({"budget": {"cost": 1}})

    def work(session, message):
        session.send("lead", "working")
        session.charge(cost=2)
        return "result"

    board.join("worker", on_message=work)
    assert board.join("lead").ask("worker", "job").body == "result"


def test_a_handler_that_timed_out_no_longer_counts_as_waiting(make_board, clock):
    board = make_board()
    slow = board.join("slow")

    def work(session, message):
        return session.ask("slow", "well?").body if message.body == "job" else "free"

    board.join("worker", on_message=work, timeout=60)
    board.join("lead").send("worker", "job")
    assert slow.inbox(wait=10)
    clock.advance(61)
    assert slow.ask("worker", "and now?").body == "free"


def test_a_subscriber_that_raises_anything_does_not_hold_up_settle(make_board):
    board, seen = make_board(), []

    def subscriber(event):
        seen.append(event.alias)
        pytest.fail("not an Exception")

    board.subscribe(subscriber)
    board.join("a")
    board.join("b")
    board.settle(10)
    assert seen == ["a", "b"]


def test_the_answer_to_a_note_is_not_free_since_the_note_cost_nothing(make_board):
    board = make_board({"budget": {"turns": 0}})
    a, b = board.join("a"), board.join("b")
    note = a.send("b", "fyi", mode="context")
    assert b.send("a", "thanks", reply_to=note.id).deliveries[0].reason == "budget"


def test_a_questioner_hears_that_the_held_answer_was_rejected(make_board):
    board = make_board()
    a, b = board.join("a", inbound="hold"), board.join("b")
    question = a.send("b", "ready?")
    answer = b.send("a", "yes", reply_to=question.id)
    board.reject(answer.id, "a")
    assert notices(a) == [("rejected", "b", question.id)]


def test_many_notes_to_a_session_that_leaves_make_one_notice(make_board):
    board = make_board()
    a, b = board.join("a"), board.join("b")
    for number in range(5):
        a.send("b", f"note {number}", mode="context")
    b.leave()
    assert (len(notices(a)), len(board.dead_letters())) == (1, 5)


def test_a_refused_question_in_return_or_progress_note_does_not_end_the_ask(make_board):
    board = make_board({"limits": {"body_bytes": 20}})

    def work(session, message):
        assert not session.send("lead", "progress " * 10).ok
        with pytest.raises(AskFailed, match="ask_cycle"):
            session.ask("lead", "which one?")
        return "guessed"

    board.join("worker", on_message=work)
    assert board.join("lead").ask("worker", "job").body == "guessed"
