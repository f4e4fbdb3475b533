import pytest
from attrs import evolve
from mailroom import bodies, take, team, verdict, verdicts


def test_a_repeated_key_gives_the_same_outcome_and_delivers_nothing(make_board, clock):
    board = make_board()
    a, b = team(board, "a b")
    first = a.send("b", "deploy", data={"x": 1, "y": 2}, key="k")
    take(b)
    clock.advance(86_400)
    assert a.send("b", "deploy", data={"y": 2, "x": 1}, key="k") == evolve(first, repeated=True)
    assert (b.inbox(), board.usage().turns, board.usage().sends) == ([], 1, 1)


@pytest.mark.parametrize("change", [{"to": "c"}, {"body": "x"}, {"data": 0}, {"mode": "steer"}])
def test_a_key_with_other_content_is_a_conflict(make_board, change):
    a, b, c = team(make_board(), "a b c")
    send = {"to": "b", "body": "deploy", "key": "k"}
    first = a.send(**send)
    refusal = a.send(**send | change).refusal
    assert refusal.reason == "key_conflict"
    assert first.id in refusal.detail
    assert (bodies(b), bodies(c)) == (["deploy"], [])


def test_a_key_belongs_to_its_sender(make_board):
    a, b, c = team(make_board(), "a b c")
    a.send("c", "from a", key="k")
    b.send("c", "from b", key="k")
    assert bodies(c) == ["from a", "from b"]


def test_a_refused_send_uses_up_no_key(make_board):
    board = make_board()
    a = board.join("a")
    assert verdict(a.send("b", "hi", key="k")) == "unknown_recipient"
    board.join("b", inbound="refuse")
    assert verdict(a.send("b", "hi", key="k")) == "inbound"
    board.join("b", inbound="accept", takeover=True)
    outcome = a.send("b", "hi", key="k")
    assert (outcome.ok, outcome.repeated) == (True, False)


def test_one_taker_uses_up_the_key_even_if_it_only_holds(make_board):
    board = make_board({"sessions": {"b": {"inbound": "hold"}, "c": {"inbound": "refuse"}}})
    a, *_ = team(board, "a b c")
    a.send("#team", "hi", key="k")
    board.configure(None)
    again = a.send("#team", "hi", key="k")
    assert (again.repeated, verdicts(again)) == (True, {"b": "held", "c": "inbound"})


def test_a_key_keeps_a_pool_from_giving_one_task_to_two_workers(make_board):
    a, b, c = team(make_board({"default_topology": "pool"}), "a b c")
    a.send("#team", "task", key="k")
    a.send("#team", "task", key="k")
    assert bodies(b) + bodies(c) == ["task"]


def test_a_key_outlives_the_senders_handle_and_the_recipient(make_board):
    board = make_board()
    a, b = team(board, "a b")
    first = a.send("b", "hi", key="k")
    take(b)
    a.close()
    b.leave()
    assert board.join("a").send("b", "hi", key="k") == evolve(first, repeated=True)


def test_a_key_repeats_although_a_follower_has_read_on(make_board):
    board = make_board()
    a, b = board.join("a", follow=True), board.join("b")
    a.send("b", "hi", key="k")
    b.send("a", "other news")
    take(a)
    assert a.send("b", "hi", key="k").repeated


def test_a_key_repeats_although_the_size_limit_has_shrunk(make_board):
    board = make_board()
    a, _ = team(board, "a b")
    first = a.send("b", "a long report", key="k")
    board.configure({"limits": {"body_bytes": 5}})
    assert a.send("b", "a long report", key="k") == evolve(first, repeated=True)


def test_only_the_latest_keys_are_remembered(make_board):
    a, _ = team(make_board({"limits": {"remember": 2, "duplicate_seconds": 0}}), "a b")
    for key in "xyz":
        a.send("b", key, key=key)
    assert [a.send("b", key, key=key).repeated for key in "zyx"] == [True, True, False]
