import pytest
from mailroom import bodies, notices, reached, team, verdict

from callboard import ConfigError

STAR = {"groups": {"team": {"topology": "star", "lead": "b"}}}


def test_a_new_topology_applies_to_the_next_send(make_board):
    board = make_board()
    a, _, c = team(board, "a b c")
    assert reached(a.send("#team", "one")) == ["b", "c"]
    board.configure(STAR)
    assert reached(a.send("#team", "two")) == ["b"]
    assert bodies(c) == ["one"]


def test_a_bad_config_changes_nothing(make_board):
    board = make_board(STAR)
    a, *_ = team(board, "a b c")
    with pytest.raises(ConfigError):
        board.configure({"limits": {"body_bytes": 1}, "groups": {"team": {"topology": "star"}}})
    assert reached(a.send("#team", "news")) == ["b"]


def test_a_member_that_the_config_excludes_is_out_until_it_is_allowed_again(make_board):
    board = make_board()
    a, _, c = team(board, "a b c")
    board.configure({"groups": {"team": {"members": ["a", "b"], "open": False}}})
    assert reached(a.send("#team", "one")) == ["b"]
    assert verdict(c.send("#team", "me too")) == "not_a_member"
    board.configure({})
    assert reached(a.send("#team", "two")) == ["b", "c"]


def test_a_smaller_mailbox_drops_nothing(make_board):
    board = make_board()
    a, b = team(board, "a b")
    for body in "123":
        a.send("b", body)
    board.configure({"limits": {"mailbox": 1}})
    assert verdict(a.send("b", "4")) == "mailbox_full"
    assert bodies(b) == ["1", "2", "3"]


def test_lifting_a_hold_releases_nothing(make_board):
    board = make_board({"sessions": {"b": {"inbound": "hold"}}})
    a, b = team(board, "a b")
    a.send("b", "one")
    board.configure({})
    a.send("b", "two")
    assert (bodies(b), [item.message.body for item in board.held()]) == (["two"], ["one"])


def test_a_new_held_seconds_applies_to_mail_already_held(make_board, clock):
    holding = {"sessions": {"b": {"inbound": "hold"}}}
    board = make_board(holding | {"limits": {"held_seconds": 10}})
    a, _ = team(board, "a b")
    sent = a.send("b", "hi")
    board.configure(holding)
    clock.advance(100)
    assert len(board.held()) == 1
    board.configure(holding | {"limits": {"held_seconds": 50}})
    assert notices(a) == [("expired", "b", sent.id)]


def test_a_swap_does_not_reset_rates_or_duplicates(make_board):
    config = {"limits": {"rate_per_minute": 1}}
    board = make_board(config)
    a, _ = team(board, "a b")
    a.send("b", "one")
    board.configure(config)
    assert [verdict(a.send("b", body)) for body in ("one", "two")] == ["duplicate", "rate"]
