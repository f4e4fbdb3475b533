import pytest
from mailroom import bodies, notices, take, team, verdict

from callboard import NotFound


def holding(**settings):
    return {"sessions": {"b": {"inbound": "hold", **settings}}}


def held(board):
    return [(item.id, item.alias, item.message.body) for item in board.held()]


def test_release_delivers_the_message_as_it_was_sent(make_board, clock):
    board = make_board(holding())
    a, b = team(board, "a b")
    sent, sent_at = a.send("b", "hi"), clock()
    assert held(board) == [(sent.id, "b", "hi")]
    clock.advance(86_400)
    assert verdict(board.release(sent.id, "b")) == "delivered"
    message = take(b)
    assert (message.id, message.sender, message.at) == (sent.id, "a", sent_at)
    assert held(board) == a.inbox() == []


def test_each_recipients_copy_is_released_or_rejected_alone(make_board):
    board = make_board({"sessions": {alias: {"inbound": "hold"} for alias in "bcd"}})
    a, b, c, _ = team(board, "a b c d")
    sent = a.send("#team", "news")
    board.release(sent.id, "b")
    board.reject(sent.id, "c")
    assert (bodies(b), bodies(c), held(board)) == (["news"], [], [(sent.id, "d", "news")])
    assert notices(a) == [("rejected", "c", sent.id)]


def test_a_recipient_cannot_ack_its_held_mail_away(make_board):
    board = make_board(holding())
    a, b = team(board, "a b")
    b.ack(a.send("b", "hi").id)
    assert len(held(board)) == 1


@pytest.mark.parametrize("action", ["release", "reject"])
def test_mail_that_is_not_held_is_not_found(make_board, action):
    board = make_board(holding())
    a, b = team(board, "a b")
    sent = a.send("b", "hi")
    board.release(sent.id, "b")
    for id, alias in [(sent.id, "b"), (sent.id, "a"), (sent.id, "nobody"), ("m999", "b")]:
        with pytest.raises(NotFound):
            getattr(board, action)(id, alias)
    assert bodies(b) == ["hi"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"budget": {"turns": 1}}, "budget"), ({"limits": {"mailbox": 1}}, "mailbox_full")],
)
def test_a_release_that_budget_or_mailbox_refuses_stays_held(make_board, settings, reason):
    board = make_board(holding(**settings))
    a, _ = team(board, "a b")
    one, two = a.send("b", "one"), a.send("b", "two")
    assert [verdict(board.release(sent.id, "b")) for sent in (one, two)] == ["delivered", reason]
    assert held(board) == [(two.id, "b", "two")]


def test_mail_released_to_an_offline_session_is_queued(make_board):
    board = make_board(holding())
    a, b = team(board, "a b")
    b.close()
    assert verdict(board.release(a.send("b", "hi").id, "b")) == "queued"


def test_held_mail_never_expires_without_its_sender_being_told(make_board, clock):
    board = make_board(holding(limits={"held_seconds": 60}))
    a, b = team(board, "a b")
    one = a.send("b", "one")
    clock.advance(59)
    two = a.send("b", "two")
    assert a.inbox() == []
    clock.advance(1)
    assert (notices(a), held(board)) == ([("expired", "b", one.id)], [(two.id, "b", "two")])
    clock.advance(59)
    assert notices(a) == [("expired", "b", one.id), ("expired", "b", two.id)]
    assert held(board) == b.inbox() == []


def test_released_mail_does_not_expire_and_later_mail_still_does(make_board, clock):
    board = make_board(holding(limits={"held_seconds": 60}))
    a, b = team(board, "a b")
    one = a.send("b", "one")
    clock.advance(30)
    two = a.send("b", "two")
    board.release(one.id, "b")
    clock.advance(60)
    assert (bodies(b), notices(a)) == (["one"], [("expired", "b", two.id)])


@pytest.mark.parametrize(("expiry", "pause"), [(10, 20), (20, 10)])
def test_expiry_and_a_pause_each_end_on_time(make_board, clock, expiry, pause):
    settings = {
        "inbound": {"hold": ["c"]},
        "limits": {"held_seconds": expiry},
        "budget": {"tokens": 1, "per_seconds": pause},
    }
    board = make_board({"sessions": {"b": settings}})
    a, b, c = team(board, "a b c")
    a.send("b", "task")
    c.send("b", "held")
    b.charge(tokens=1)
    for now in (10, 20):
        clock.advance(10)
        assert (not held(board), bool(b.inbox())) == (now >= expiry, now >= pause)
