"""Aliases, cards and the operator's mailbox."""

import pytest
from mailroom import bodies, notices, reached, take, team, verdict

from callboard import AliasTaken, BadArgument, Card, SessionClosed


def test_aliases_and_groups_are_trimmed_and_lower_cased(make_board):
    session = make_board().join(" Tech-Lead\n", groups=["#Backend", " backend ", "QA_1"])
    assert (session.alias, session.card.groups) == ("tech-lead", ("backend", "qa_1"))


@pytest.mark.parametrize("alias", ["", "a b", "#a", "é", "a.b", "x" * 65, "callboard", " Operator"])
def test_a_malformed_or_reserved_alias_is_an_error(make_board, alias):
    board = make_board()
    with pytest.raises(BadArgument):
        board.join(alias)
    assert board.peers() == []


def test_two_sessions_never_share_a_name(make_board):
    board = make_board()
    first = board.join("api", title="First")
    with pytest.raises(AliasTaken, match="takeover"):
        board.join("API", title="Second")
    assert first.card.title == "First"


def test_an_orphaned_handle_cannot_eat_the_new_ones_mail(make_board):
    board = make_board()
    a, old = team(board, "a b")
    new = board.join("b", takeover=True)
    sent = a.send("b", "hi")
    for use in old.inbox, old.leave, lambda: old.ack(sent.id), lambda: old.send("a", "boo"):
        with pytest.raises(SessionClosed):
            use()
    old.close()
    assert (verdict(a.send("b", "again")), bodies(new)) == ("delivered", ["hi", "again"])


def test_a_rejoin_keeps_the_fields_that_it_leaves_out(make_board):
    board = make_board()
    board.join("b", title="T", role="R", skills=["sql"], groups=["g"], inbound="hold").close()
    assert board.join("b", title="").card == Card("", "R", ("sql",), ("g",))
    assert verdict(board.join("a").send("b", "hi")) == "held"


def test_an_alias_that_left_starts_afresh(make_board):
    board = make_board()
    board.join("b", title="T", groups=["g"], inbound="hold").leave()
    assert board.peers() == []
    assert board.join("b").card == Card()
    assert verdict(board.join("a").send("b", "hi")) == "delivered"


def test_membership_follows_the_card(make_board):
    a, b, _ = team(make_board(), "a b c")
    a.send("#team", "before")
    b.update(groups=["other"])
    assert (reached(a.send("#team", "x")), reached(a.send("#other", "y"))) == (["c"], ["b"])


def test_an_update_cannot_change_the_alias(make_board):
    session = make_board().join("a")
    with pytest.raises(BadArgument, match="alias"):
        session.update(alias="b")


def test_the_operator_has_a_mailbox_that_costs_no_turns_and_is_no_peer(make_board):
    board = make_board({"budget": {"turns": 0}})
    outcome = board.join("a").send("operator", "help")
    assert (verdict(outcome), outcome.turns, board.usage().turns) == ("delivered", 0, 0)
    assert bodies(board.operator) == ["help"]
    assert [peer.alias for peer in board.peers()] == ["a"]


def test_the_operators_mail_is_never_paused(make_board):
    board = make_board({"budget": {"cost": 1}})
    a = board.join("a")
    a.send("operator", "nearly spent")
    a.charge(cost=1)
    assert (bodies(board.operator), a.inbox()) == (["nearly spent"], [])


def test_the_operators_mailbox_is_bounded(make_board):
    a = make_board({"limits": {"mailbox": 1}}).join("a")
    assert [verdict(a.send("operator", body)) for body in "12"] == ["delivered", "mailbox_full"]


def test_the_operator_can_answer_and_can_write_to_a_closed_group(make_board):
    board = make_board({"groups": {"team": {"open": False}}})
    a, _ = team(board, "a b")
    question = a.send("operator", "may I?")
    assert board.operator.send("a", "yes", reply_to=take(board.operator)).turns == 1
    answer = take(a)
    assert (answer.sender, answer.reply_to) == ("operator", question.id)
    assert reached(board.operator.send("#team", "stop")) == ["a", "b"]


def test_the_operator_gets_notices_free(make_board):
    board = make_board()
    a = board.join("a")
    sent = board.operator.send("a", "task")
    a.leave()
    assert (notices(board.operator), board.usage().turns) == ([("left", "a", sent.id)], 1)
