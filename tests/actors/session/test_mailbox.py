from mailroom import bodies, take, team


def test_reading_removes_nothing_and_ack_removes_only_what_it_names(make_board):
    a, b = team(make_board(), "a b")
    for body in "123":
        a.send("b", body)
    one, two, three = b.inbox()
    assert b.inbox(limit=2) == [one, two]
    b.ack(two, two.id)
    b.ack(two)
    assert b.inbox() == [one, three]


def test_one_recipients_ack_leaves_anothers_copy(make_board):
    a, b, c = team(make_board(), "a b c")
    a.send("#team", "news")
    take(b)
    assert bodies(c) == ["news"]


def test_steer_goes_ahead_of_the_queue_and_each_mode_keeps_its_order(make_board):
    a, b = team(make_board(), "a b")
    for body, mode in [("f1", "followup"), ("s1", "steer"), ("f2", "followup"), ("s2", "steer")]:
        a.send("b", body, mode=mode)
    assert bodies(b) == ["s1", "s2", "f1", "f2"]


def test_status_notes_do_not_wake_a_model(make_board):
    board, handled = make_board(), []
    a = board.join("a")
    board.join("b", on_message=lambda session, message: handled.append(message))
    assert [a.send("b", body, mode="context").turns for body in ("10%", "50%")] == [0, 0]
    board.settle()
    assert (handled, board.usage().turns) == ([], 0)
    a.send("b", "done")
    a.send("b", "next")
    board.settle()
    seen = [(message.body, [note.body for note in message.notes]) for message in handled]
    assert seen == [("done", ["10%", "50%"]), ("next", [])]


def test_mail_read_but_not_acknowledged_is_redelivered_after_a_rejoin(make_board):
    board = make_board()
    a, b = team(board, "a b")
    a.send("b", "read")
    b.inbox()
    a.send("b", "unread")
    b.close()
    mail = board.join("b").inbox()
    assert [(m.body, m.redelivered) for m in mail] == [("read", True), ("unread", False)]


def test_queued_mail_does_not_revive_a_closed_session(make_board):
    board, handled = make_board(), []
    board.join("b", on_message=lambda session, message: handled.append(message)).close()
    assert board.join("a").send("b", "wake up").ok
    board.settle()
    assert handled == []
    assert [(p.alias, p.online, p.waiting) for p in board.peers()][1] == ("b", False, 1)
