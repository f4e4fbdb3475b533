"""The first answer to a message is already paid for."""

import pytest
from mailroom import bodies, notices, team, verdict, verdicts

LIMITED = {
    "rate": {"sessions": {"a": {"limits": {"rate_per_minute": 1}}}},
    "budget": {"sessions": {"a": {"budget": {"turns": 1}}}},
}


@pytest.fixture(params=LIMITED)
def limited(request, make_board):
    """`a` takes no more ordinary mail from `b`, for the reason given."""
    a, b, c = team(make_board(LIMITED[request.param]), "a b c")
    b.send("a", "uses the allowance")
    return a, b, c, request.param


def test_only_the_first_answer_skips_rate_and_budget(limited):
    a, b, _, reason = limited
    question = a.send("b", "why?")
    assert verdict(b.send("a", "because", reply_to=question.id)) == "delivered"
    assert verdict(b.send("a", "and also", reply_to=question.id)) == reason


def test_an_answer_to_an_answer_is_not_paid_for(limited):
    a, b, _, reason = limited
    answer = a.send("b", "noted", reply_to=a.inbox()[0])
    assert verdict(b.send("a", "thanks", reply_to=answer.id)) == reason


def test_a_reply_to_the_whole_group_is_no_answer(limited):
    a, b, _, reason = limited
    question = a.send("#team", "why?")
    outcome = b.send("#team", "because", reply_to=question.id)
    assert verdicts(outcome) == {"a": reason, "c": "delivered"}


def test_a_session_that_was_not_asked_has_no_paid_answer(limited):
    a, b, _, reason = limited
    question = a.send("c", "why?")
    assert verdict(b.send("a", "because", reply_to=question.id)) == reason


def test_each_recipient_of_a_group_send_has_its_own_first_answer(limited):
    a, b, c, _ = limited
    question = a.send("#team", "why?")
    assert [member.send("a", "because", reply_to=question.id).ok for member in (b, c)] == [True] * 2


def test_a_followers_answer_needs_no_reply_to(make_board):
    board = make_board({"sessions": {"a": {"budget": {"turns": 0}}}})
    a, b = board.join("a"), board.join("b", follow=True)
    a.send("b", "why?")
    b.inbox()
    assert b.send("a", "because").ok


def test_an_answer_is_never_paused(make_board):
    a, b = team(make_board({"sessions": {"a": {"budget": {"tokens": 1}}}}), "a b")
    b.send("a", "new work")
    question = a.send("b", "why?")
    a.charge(tokens=1)
    b.send("a", "because", reply_to=question.id)
    assert bodies(a) == ["because"]


def test_an_answer_refused_by_a_full_mailbox_is_still_paid_for_later(make_board):
    config = {"sessions": {"a": {"budget": {"turns": 1}, "limits": {"mailbox": 1}}}}
    a, b = team(make_board(config), "a b")
    b.send("a", "filler")
    question = a.send("b", "why?")
    assert verdict(b.send("a", "because", reply_to=question.id)) == "mailbox_full"
    assert notices(a) == [("mailbox_full", "b", question.id)]
    a.ack(*a.inbox())
    assert b.send("a", "because", reply_to=question.id).ok


def test_the_answer_to_released_mail_is_paid_for(make_board):
    config = {"sessions": {"a": {"budget": {"turns": 0}}, "b": {"inbound": "hold"}}}
    board = make_board(config)
    a, b = team(board, "a b")
    question = a.send("b", "why?")
    board.release(question.id, "b")
    assert b.send("a", "because", reply_to=question.id).ok
