"""Notices and dead letters: nobody is left waiting."""

import pytest
from mailroom import bodies, fail, notices, take, team, verdict

from callboard import NotFound


def dead(board):
    return [(item.id, item.alias, item.reason) for item in board.dead_letters()]


def test_a_lead_does_not_wait_for_ever_on_a_worker_that_raises(make_board):
    board = make_board()
    lead = board.join("lead")
    board.join("worker", on_message=fail)
    sent = lead.send("worker", "build")
    board.settle()
    notice = take(lead)
    assert (notice.sender, notice.reply_to) == ("callboard", sent.id)
    assert notice.data == {"reason": "failed", "alias": "worker"}
    assert (notice.thread, notice.hops, notice.mode) == (sent.id, 0, "followup")
    assert dead(board) == [(sent.id, "worker", "failed")]
    assert board.usage().sessions["lead"].turns == 1


def test_leaving_dead_letters_waiting_and_held_mail_and_tells_the_senders(make_board):
    board = make_board({"sessions": {"c": {"inbound": {"hold": ["b"]}}}})
    a, b, c = team(board, "a b c")
    waiting, held = a.send("c", "one"), b.send("c", "two")
    c.leave()
    assert dead(board) == [(waiting.id, "c", "left"), (held.id, "c", "left")]
    assert (notices(a), notices(b)) == ([("left", "c", waiting.id)], [("left", "c", held.id)])
    assert board.held() == []


def test_a_refused_answer_is_reported_once_to_whoever_waits_for_it(make_board):
    a, b = team(make_board({"limits": {"body_bytes": 5}}), "a b")
    sent = a.send("b", "why?")
    assert verdict(b.send("a", "a long story", reply_to=sent.id)) == "too_large"
    b.send("a", "a longer story", reply_to=sent.id)
    assert notices(a) == [("too_large", "b", sent.id)]
    assert take(a).hops == 1


def test_a_returned_reply_that_is_refused_is_dead_lettered(make_board):
    board = make_board()
    a = board.join("a", inbound="refuse")
    board.join("b", on_message=lambda session, message: "because")
    sent = a.send("b", "why?")
    board.settle()
    (letter,) = board.dead_letters()
    assert (letter.alias, letter.reason, letter.message.body) == ("a", "inbound", "because")
    assert notices(a) == [("inbound", "b", sent.id)]


def test_a_refusal_that_the_sender_sees_itself_brings_no_notice(make_board):
    a, b = team(make_board({"sessions": {"b": {"inbound": "refuse"}}}), "a b")
    a.send("b", "hi")
    a.send("nobody", "hi")
    assert a.inbox() == b.inbox() == []


def test_a_notice_skips_inbound_budget_and_pauses(make_board):
    board = make_board({"sessions": {"a": {"inbound": "refuse", "budget": {"tokens": 1}}}})
    a, b = team(board, "a b")
    sent = a.send("b", "hi")
    a.charge(tokens=1)
    b.leave()
    assert notices(a) == [("left", "b", sent.id)]


def test_a_notice_waits_for_an_offline_sender(make_board):
    board = make_board()
    a, b = team(board, "a b")
    sent = a.send("b", "hi")
    a.close()
    b.leave()
    assert notices(board.join("a")) == [("left", "b", sent.id)]


def test_a_notice_never_causes_another(make_board):
    board = make_board()
    a = board.join("a", on_message=fail)
    board.join("b", on_message=fail)
    a.send("b", "hi")
    board.settle()
    assert [item.message.sender for item in board.dead_letters()] == ["a", "callboard"]
    assert board.usage().turns == 2


def test_notices_to_a_full_mailbox_coalesce_into_one_extra_slot(make_board):
    board = make_board({"sessions": {"a": {"limits": {"mailbox": 1}}}})
    a, b, c = team(board, "a b c")
    c.send("a", "filler")
    sent = [a.send("b", f"task {n}") for n in range(5)]
    b.leave()
    filler, notice = a.inbox()
    assert (filler.body, notice.reply_to, notice.data["count"]) == ("filler", sent[-1].id, 5)
    assert board.usage().sessions["a"].turns == 2


def test_a_coalesced_notice_names_the_mail_of_every_kind_that_it_stands_for(make_board):
    a, b, c = team(make_board({"sessions": {"a": {"limits": {"mailbox": 1}}}}), "a b c")
    sent = [a.send("b", "one"), a.send("c", "two")]
    b.leave()
    c.leave()
    (notice,) = a.inbox()
    assert list(notice.data["ids"]) == [each.id for each in sent]
    assert "2 notices. The earlier ones' reasons or details may differ" in notice.body


def test_a_coalesced_notice_survives_the_ack_of_the_one_it_replaced(make_board):
    a, b, c = team(make_board({"sessions": {"a": {"limits": {"mailbox": 1}}}}), "a b c")
    a.send("b", "one")
    second = a.send("c", "two")
    b.leave()
    (read,) = a.inbox()
    c.leave()
    a.ack(read)
    assert notices(a) == [("left", "c", second.id)]


def test_retry_puts_a_dead_letter_back_at_the_cost_of_a_turn(make_board):
    board = make_board()
    a, b = team(board, "a b")
    sent = a.send("b", "task")
    b.leave()
    with pytest.raises(NotFound, match="join"):
        board.retry(sent.id, "b")
    b = board.join("b")
    assert board.retry(sent.id, "b").turns == 1
    assert (bodies(b), dead(board)) == (["task"], [])
    with pytest.raises(NotFound):
        board.retry(sent.id, "b")


def test_a_refused_retry_stays_a_dead_letter(make_board):
    board = make_board({"limits": {"mailbox": 1}})
    a, b = team(board, "a b")
    sent = a.send("b", "task")
    b.leave()
    board.join("b")
    a.send("b", "filler")
    assert verdict(board.retry(sent.id, "b")) == "mailbox_full"
    assert dead(board) == [(sent.id, "b", "left")]


def test_resending_mail_that_failed_is_no_duplicate(make_board):
    board = make_board()
    a = board.join("a")
    board.join("b", on_message=fail)
    a.send("b", "task")
    board.settle()
    assert a.send("b", "task").ok


def test_only_the_latest_dead_letters_are_kept(make_board):
    board = make_board({"limits": {"dead_letters": 2}})
    a, b = team(board, "a b")
    sent = [a.send("b", f"task {n}").id for n in range(4)]
    b.leave()
    assert [item.id for item in board.dead_letters()] == sent[2:]
    assert [notice.data["count"] for notice in a.inbox()] == [4]
