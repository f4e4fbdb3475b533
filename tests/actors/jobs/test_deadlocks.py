"""A wait that could never end fails as `ask_cycle`, and no other wait does."""

import pytest
from hosting import PATIENCE, Gate, eventually
from rings import WAYS, delegating, join_ring_through_a_lead, waiting_for

from callboard import AskFailed, Reply


@pytest.mark.parametrize("how", WAYS)
def test_a_ring_through_a_provisional_reply_fails_its_newest_wait(board, how):
    join_ring_through_a_lead([board] * 3, how)
    assert board.operator.start("boss", "go").result(PATIENCE).body == "ask_cycle"


def test_a_ring_that_is_closed_by_the_provisional_reply_itself_is_found(board):
    def lead(session, message):
        reply = delegating(session, message)
        eventually(lambda: message.reply_to or board.job(message.job).status().usage.sends == 4)
        return reply

    board.join("boss", on_message=waiting_for("lead", "ask"))
    board.join("lead", on_message=lead)
    board.join("coder", on_message=waiting_for("boss", "child"))
    assert board.operator.start("boss", "go").result(PATIENCE).body == "ask_cycle"


def test_a_child_that_has_only_mail_for_its_waiting_starter_fails_that_wait(board):
    board.join("boss", on_message=waiting_for("lead", "child"))
    board.join("lead", on_message=lambda session, message: session.send("boss", "help") and None)
    assert board.operator.start("boss", "go").result(PATIENCE).body == "ask_cycle"


@pytest.mark.parametrize("how", WAYS)
def test_a_free_place_keeps_the_same_waits_from_being_a_ring(board, how):
    board.join("boss", on_message=waiting_for("lead", how), concurrency=2)
    board.join("lead", on_message=delegating)
    board.join("coder", on_message=waiting_for("boss", "child"))
    assert board.operator.start("boss", "go").result(PATIENCE).body == "helped"


def test_a_ring_stands_while_other_work_may_yet_end_one_of_its_waits(board):
    def lead(session, message):
        if message.sender == "spare":
            session.send("boss", message.body, reply_to=question[0])
        elif not message.reply_to:
            question.append(message)
            session.send("spare", "you too")
            return delegating(session, message)
        return None

    question, spare = [], Gate("from the spare")
    board.join("boss", on_message=waiting_for("lead", "ask"))
    board.join("lead", on_message=lead)
    board.join("spare", on_message=spare)
    board.join("coder", on_message=waiting_for("boss", "ask"))
    job = board.operator.start("boss", "go")
    eventually(lambda: job.status().usage.sends == 5)
    spare.open()
    assert job.result(PATIENCE).body == "from the spare"


def join_chain(board, coder):
    """top asks boss, who asks lead, who delegates."""

    def top(session, message):
        if message.sender == "operator":
            return session.ask(message.body, "build", timeout=None).body
        return None

    def lead(session, message):
        if message.sender == "boss":
            session.send("coder", message.body)
        return Reply(message.body, final=False)

    board.join("top", on_message=top, concurrency=8)
    board.join("boss", on_message=lambda s, m: s.ask("lead", m.body, timeout=None).body)
    board.join("lead", on_message=lead)
    board.join("coder", on_message=coder)


def test_a_note_to_one_who_waits_further_up_holds_nothing_back(board):
    join_chain(board, lambda session, message: session.send("top", "half way") and "built")
    assert board.operator.start("top", "boss").result(PATIENCE).body == "built"


def test_a_cycle_is_ended_while_an_unrelated_call_waits_for_a_person(board):
    def coder(session, message):
        session.send("helper", "look it up")

    def helper(session, message):
        try:
            session.ask("top", "which database", timeout=None)
        except AskFailed as error:
            reasons.append(error.reason)

    reasons = []
    join_chain(board, coder)
    board.join("helper", on_message=helper)
    board.operator.start("top", "operator")
    assert board.operator.inbox(wait=PATIENCE)
    board.operator.start("top", "boss").result(PATIENCE)
    assert reasons == ["ask_cycle"]
