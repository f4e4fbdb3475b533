from mailroom import take, team


def counts(row):
    return row.sends, row.turns, row.bytes


def test_a_send_counts_for_its_sender_and_a_turn_for_each_recipient(make_board):
    board = make_board()
    a, _, c = team(board, "a b c")
    c.close()
    group, direct = a.send("#team", "12345"), a.send("b", "123")
    usage = board.usage()
    assert counts(usage) == (2, 3, 13)
    assert [counts(usage.sessions[alias]) for alias in "abc"] == [(2, 0, 0), (0, 2, 8), (0, 1, 5)]
    assert counts(usage.groups["team"]) == counts(usage.groups["#team"]) == (1, 2, 10)
    assert (usage.threads[group.id].turns, usage.threads[direct.id].turns) == (2, 1)


def test_a_name_with_no_traffic_counts_zero(make_board):
    board = make_board()
    board.join("idle")
    assert counts(board.usage().sessions["idle"]) == (0, 0, 0)


def test_refusals_count_by_reason_against_the_sender(make_board):
    board = make_board({"sessions": {alias: {"inbound": "refuse"} for alias in "bc"}})
    a, *_ = team(board, "a b c")
    a.send("#team", "hi")
    a.send("nobody", "hi")
    usage = board.usage()
    assert usage.refusals == usage.sessions["a"].refusals == {"inbound": 2, "unknown_recipient": 1}
    assert (usage.turns, usage.bytes) == (0, 0)


def test_held_mail_costs_its_turn_on_release(make_board):
    board = make_board({"sessions": {"b": {"inbound": "hold"}}})
    sent = team(board, "a b")[0].send("b", "hi")
    assert (sent.turns, board.usage().turns) == (0, 0)
    assert (board.release(sent.id, "b").turns, board.usage().turns) == (1, 1)


def test_reading_again_costs_nothing(make_board):
    board = make_board()
    a, b = team(board, "a b")
    a.send("b", "hi")
    b.inbox()
    take(board.join("b", takeover=True))
    assert board.usage().turns == 1


def test_a_charge_counts_for_the_session_the_model_and_the_messages_thread(make_board):
    board = make_board()
    a, b = team(board, "a b")
    sent = a.send("#team", "hi")
    b.charge(100, 0.25, model="small", message=take(b))
    b.charge(1, 0.5)
    usage = board.usage()
    assert (usage.tokens, usage.cost) == (usage.sessions["b"].tokens, 0.75) == (101, 0.75)
    for row in usage.threads[sent.id], usage.groups["team"], usage.models["small"]:
        assert (row.tokens, row.cost) == (100, 0.25)


def test_a_charge_defaults_to_the_current_cause(make_board):
    board = make_board()
    a, follower = board.join("a"), board.join("follower", follow=True)
    board.join("handler", on_message=lambda session, message: session.charge(7))
    followed, handled = a.send("follower", "hi"), a.send("handler", "hi")
    take(follower)
    follower.charge(5)
    board.settle()
    threads = board.usage().threads
    assert (threads[followed.id].tokens, threads[handled.id].tokens) == (5, 7)


def test_usage_is_a_snapshot_and_outlives_a_session(make_board):
    board = make_board()
    a, b = team(board, "a b")
    a.send("b", "one")
    before = board.usage()
    a.send("b", "two")
    b.ack(*b.inbox())
    b.leave()
    assert (before.sessions["b"].turns, board.usage().sessions["b"].turns) == (1, 2)
