from itertools import count

from mailroom import notices, take, team, verdict


def test_a_send_with_no_cause_starts_a_thread(make_board):
    a, b = team(make_board(), "a b")
    a.send("b", "one")
    first = take(b)
    b.send("a", "two")
    second = take(a)
    assert (first.hops, second.hops) == (0, 0)
    assert first.thread != second.thread


def test_a_send_joins_its_causes_thread_one_hop_on(make_board):
    a, b, c = team(make_board(), "a b c")
    a.send("b", "one")
    first = take(b)
    b.send("c", "two", reply_to=first)
    c.send("a", "three", reply_to=take(c).id)
    third = take(a)
    assert (third.thread, third.hops) == (first.thread, 2)


def test_new_thread_starts_at_hop_0_and_keeps_reply_to(make_board):
    a, b = team(make_board(), "a b")
    a.send("b", "one")
    first = take(b)
    b.send("a", "two", reply_to=first, new_thread=True)
    second = take(a)
    assert (second.hops, second.reply_to) == (0, first.id)
    assert second.thread != first.thread


def test_a_handlers_send_is_caused_by_the_message_it_handles(make_board):
    board = make_board()
    a, c = team(board, "a c")
    board.join("b", on_message=lambda session, message: session.send("c", message.thread))
    a.send("b", "go")
    board.settle()
    message = take(c)
    assert (message.thread, message.hops) == (message.body, 1)


def test_a_follower_continues_the_last_waking_message_it_read(make_board):
    board = make_board()
    a, follower = board.join("a"), board.join("follower", follow=True)
    a.send("follower", "older")
    a.send("follower", "newer")
    a.send("follower", "note", mode="context")
    older, newer, _ = follower.inbox()
    a.send("follower", "unread")
    follower.send("a", "followed")
    follower.send("a", "named", reply_to=older)
    fresh = follower.send("a", "fresh", new_thread=True)
    expected = [(newer.thread, 1), (older.thread, 1), (fresh.id, 0)]
    assert [(m.thread, m.hops) for m in a.inbox()] == expected


def test_the_hop_limit_is_the_deepest_hop_allowed(make_board):
    a, b = team(make_board({"limits": {"hops": 2}}), "a b")
    sent = a.send("b", "0")
    sent = b.send("a", "1", reply_to=sent.id)
    sent = a.send("b", "2", reply_to=sent.id)
    assert sent.ok
    refusal = b.send("a", "3", reply_to=sent.id).refusal
    assert refusal.reason == "hop_limit"
    assert all(word in refusal.detail for word in ("limit is 2", "acknowledgement", "new_thread"))
    assert b.send("a", "3", reply_to=sent.id, new_thread=True).ok


def test_two_agents_cannot_thank_each_other_in_new_words_for_ever(make_board):
    board, words = make_board(), count()
    a = board.join("a", on_message=lambda session, message: f"thanks {next(words)}")
    board.join("b", on_message=lambda session, message: f"thank you {next(words)}")
    a.send("b", "done")
    board.settle()
    assert board.usage().refusals == {"hop_limit": 1}
    assert board.usage().turns == 34  # hops 0 to 32, and the notice


def test_followers_that_forget_reply_to_are_cut_off_however_slow(make_board, clock):
    board = make_board()
    pair = [board.join("a", follow=True), board.join("b", follow=True)]
    results = []
    for n in range(34):
        speaker, listener = pair[n % 2], pair[1 - n % 2]
        speaker.ack(*speaker.inbox())
        results.append(verdict(speaker.send(listener.alias, f"thanks {n}")))
        clock.advance(3600)
    assert results == ["delivered"] * 33 + ["hop_limit"]


def test_a_send_that_would_pass_thread_turns_is_refused_whole(make_board):
    a, b, c = team(make_board({"limits": {"thread_turns": 3}}), "a b c")
    sent = a.send("#team", "start")
    refusal = b.send("#team", "echo", reply_to=sent.id).refusal
    assert refusal.reason == "thread_limit"
    assert all(word in refusal.detail for word in ("limit is 3", "acknowledgement", "new_thread"))
    assert len(c.inbox()) == 1


def test_a_thread_may_cost_exactly_thread_turns(make_board):
    a, b, c = team(make_board({"limits": {"thread_turns": 3}}), "a b c")
    sent = a.send("#team", "start")
    assert b.send("c", "third turn", reply_to=sent.id).ok
    assert verdict(c.send("b", "fourth", reply_to=sent.id)) == "thread_limit"


def test_a_spent_thread_still_takes_mail_that_costs_no_turn(make_board):
    a, b = team(make_board({"limits": {"thread_turns": 1}}), "a b")
    sent = a.send("b", "start")
    assert b.send("a", "fyi", reply_to=sent.id, mode="context").ok
    assert b.send("operator", "help", reply_to=sent.id).ok


def test_a_mesh_that_echoes_everything_stops_at_thread_turns(make_board):
    board, words = make_board({"limits": {"rate_per_minute": None}}), count()

    def echo(session, message):
        session.send("#team", f"noted {next(words)}")

    members = [board.join(alias, groups=["team"], on_message=echo) for alias in "abcde"]
    members[0].send("#team", "hello")
    board.settle()
    assert board.usage().turns == 257  # and the notice


def test_a_loop_limit_never_stalls_honest_work_silently(make_board):
    lead, b, c = team(make_board({"limits": {"hops": 1}}), "lead b c")
    start = lead.send("b", "build it")
    step = b.send("c", "test it", reply_to=start.id)
    team_mate = c.send("#team", "ship it", reply_to=step.id)
    again = c.send("#team", "ship it now", reply_to=step.id)
    assert verdict(team_mate) == verdict(again) == "hop_limit"
    assert notices(lead) == [("hop_limit", "c", start.id)]
    notice = take(lead)
    assert (notice.thread, notice.hops) == (start.id, 2)


def test_a_starter_whose_answer_hit_the_limit_gets_one_notice_not_two(make_board):
    a, b = team(make_board({"limits": {"hops": 0}}), "a b")
    sent = a.send("b", "question")
    b.send("a", "answer", reply_to=sent.id)
    assert notices(a) == [("hop_limit", "b", sent.id)]


def test_null_lifts_the_thread_limits(make_board):
    limits = {"hops": None, "thread_turns": None, "rate_per_minute": None}
    pair = team(make_board({"limits": limits}), "a b")
    sent = pair[1].send("a", "start")
    for n in range(300):
        sent = pair[n % 2].send(pair[1 - n % 2].alias, "again", reply_to=sent.id)
    assert pair[0].inbox()[-1].hops == 300


def test_an_old_id_is_forgotten_unless_the_message_still_waits(make_board):
    a, b, c = team(make_board({"limits": {"remember": 2}}), "a b c")
    gone, waiting = a.send("b", "gone"), a.send("b", "waiting")
    b.ack(gone.id)
    a.send("c", "one")
    a.send("c", "two")
    assert verdict(b.send("a", "late", reply_to=gone.id)) == "unknown_message"
    assert b.send("a", "late", reply_to=waiting.id).ok
    assert take(a).thread == waiting.id
    assert len(c.inbox()) == 2
