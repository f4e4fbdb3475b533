"""A recipient's verdict: inbound, duplicate, rate, budget and mailbox_full, in that order."""

import pytest
from mailroom import bodies, take, team, verdict, verdicts


def for_b(**settings):
    return {"sessions": {"b": settings}}


def test_each_recipient_gives_its_own_verdict(make_board):
    board = make_board({"sessions": {"d": {"inbound": "hold"}, "e": {"inbound": "refuse"}}})
    a, b, c, d, e = team(board, "a b c d e")
    c.close()
    outcome = a.send("#team", "news")
    assert verdicts(outcome) == {"b": "delivered", "c": "queued", "d": "held", "e": "inbound"}
    assert (outcome.ok, outcome.turns, outcome.refusal) == (False, 2, None)
    assert str(outcome).startswith("#team (mesh): delivered to b; queued for c; held for d; ref")
    assert [bodies(s) for s in (b, board.join("c"), d, e)] == [["news"], ["news"], [], []]


def test_a_held_message_does_not_look_delivered(make_board):
    board = make_board()
    b = board.join("b", inbound="hold")
    outcome = board.join("a").send("b", "hi")
    assert (outcome.ok, outcome.turns, str(outcome)) == (False, 0, "held for b")
    assert "operator" in outcome.deliveries[0].detail
    assert b.inbox() == []


@pytest.mark.parametrize("mode", ["steer", "followup", "context"])
def test_no_mode_is_a_way_around_inbound(make_board, mode):
    a, _ = team(make_board(for_b(inbound="refuse")), "a b")
    assert verdict(a.send("b", "hi", mode=mode)) == "inbound"


@pytest.mark.parametrize(
    ("alias", "groups", "expected"),
    [
        ("stranger", [], "held"),
        ("lead", [], "delivered"),
        ("colleague", ["staff"], "delivered"),
        ("intern", ["interns"], "inbound"),
        ("lead", ["interns"], "delivered"),
        ("pest", ["staff"], "inbound"),
        ("both", ["staff", "interns"], "inbound"),
    ],
)
def test_an_alias_beats_a_group_and_the_strictest_group_wins(make_board, alias, groups, expected):
    board = make_board()
    inbound = {"default": "hold", "accept": ["lead", "#staff"], "refuse": ["#interns", "pest"]}
    board.join("b", inbound=inbound)
    assert verdict(board.join(alias, groups=groups).send("b", "hi")) == expected


def test_the_operators_policy_replaces_the_sessions_own(make_board):
    board = make_board(for_b(inbound="accept"))
    a = board.join("a")
    board.join("b", inbound={"refuse": ["a"]})
    assert verdict(a.send("b", "one")) == "delivered"
    board.configure({})
    assert verdict(a.send("b", "two")) == "inbound"


def test_an_offline_session_still_applies_its_policy(make_board):
    board = make_board()
    board.join("b", inbound="refuse").close()
    assert verdict(board.join("a").send("b", "hi")) == "inbound"


def test_the_same_message_is_a_duplicate_for_duplicate_seconds(make_board, clock):
    a, b = team(make_board(), "a b")
    a.send("b", "ping", data={"x": 1, "y": 2})
    take(b)
    clock.advance(29)
    (delivery,) = a.send("b", "ping", data={"y": 2, "x": 1}).deliveries
    assert (delivery.reason, delivery.retry_after) == ("duplicate", 1)
    clock.advance(1)
    assert a.send("b", "ping", data={"x": 1, "y": 2}).ok


def test_another_sender_body_or_data_is_no_duplicate(make_board):
    a, _, c = team(make_board(), "a b c")
    sends = [(a, "1", None), (c, "1", None), (a, "1 ", None), (a, "", 1), (a, "1", 0), (a, "1", "")]
    assert all(sender.send("b", body, data=data).ok for sender, body, data in sends)


def test_done_in_answer_to_two_tasks_is_no_duplicate(make_board):
    a, b = team(make_board(), "a b")
    one, two = a.send("b", "task 1"), a.send("b", "task 2")
    results = [verdict(b.send("a", "done", reply_to=task.id)) for task in (one, two, two)]
    assert results == ["delivered", "delivered", "duplicate"]
    assert bodies(a) == ["done", "done"]


def test_a_group_send_is_not_taken_for_a_duplicate_after_its_first_recipient(make_board):
    a, *_ = team(make_board(), "a b c d")
    assert verdicts(a.send("#team", "news")) == dict.fromkeys("bcd", "delivered")


def test_a_repeated_group_send_reaches_only_those_who_missed_it(make_board):
    a, _, c = team(make_board({"limits": {"mailbox": 1}}), "a b c")
    a.send("c", "filler")
    assert verdicts(a.send("#team", "news")) == {"b": "delivered", "c": "mailbox_full"}
    take(c)
    assert verdicts(a.send("#team", "news")) == {"b": "duplicate", "c": "delivered"}


def test_held_mail_counts_as_taken(make_board):
    a, _ = team(make_board(for_b(inbound="hold", limits={"rate_per_minute": 1})), "a b")
    assert [verdict(a.send("b", body)) for body in "xxy"] == ["held", "duplicate", "rate"]


@pytest.mark.parametrize("seconds", [0, None])
def test_the_duplicate_rule_can_be_turned_off(make_board, seconds):
    a, _ = team(make_board({"limits": {"duplicate_seconds": seconds}}), "a b")
    assert [a.send("b", "ping").ok for _ in range(2)] == [True, True]


def test_the_rate_is_sixty_a_minute_from_one_sender_to_one_recipient(make_board):
    a, b, c = team(make_board(), "a b c")
    assert [verdict(a.send("b", str(n))) for n in range(61)] == ["delivered"] * 60 + ["rate"]
    assert verdicts(a.send("#team", "news")) == {"b": "rate", "c": "delivered"}
    assert c.send("b", "hi").ok
    assert b.send("a", "hi").ok


def test_the_rate_window_rolls_and_refusals_do_not_extend_it(make_board, clock):
    a, _ = team(make_board(for_b(limits={"rate_per_minute": 2})), "a b")
    a.send("b", "one")
    clock.advance(20.1)
    a.send("b", "two")
    (delivery,) = a.send("b", "three").deliveries
    assert (delivery.reason, delivery.retry_after) == ("rate", pytest.approx(39.9))
    clock.advance(delivery.retry_after)
    assert [verdict(a.send("b", body)) for body in ("three", "four")] == ["delivered", "rate"]


def test_a_steady_sender_at_the_rate_is_never_refused(make_board, clock):
    a, _ = team(make_board(), "a b")
    for n in range(400):
        assert a.send("b", str(n)).ok
        clock.advance(1)


def test_a_full_mailbox_refuses_new_mail_and_never_drops_its_oldest(make_board):
    a, b = team(make_board(for_b(limits={"mailbox": 2})), "a b")
    first, _ = a.send("b", "one"), a.send("b", "two")
    assert verdict(a.send("b", "three", mode="steer")) == "mailbox_full"
    assert bodies(b) == ["one", "two"]
    assert verdict(a.send("b", "three")) == "mailbox_full"
    b.ack(first.id)
    assert a.send("b", "three").ok


def test_notes_and_held_mail_have_bounds_of_their_own(make_board):
    config = for_b(inbound={"hold": ["c"]}, limits={"mailbox": 1, "notes": 1, "held": 1})
    a, _, c = team(make_board(config), "a b c")
    notes = [verdict(a.send("b", body, mode="context")) for body in "12"]
    assert notes == [verdict(a.send("b", body)) for body in "34"] == ["delivered", "mailbox_full"]
    assert [verdict(c.send("b", body)) for body in "56"] == ["held", "mailbox_full"]


def test_a_spent_turn_budget_refuses_waking_mail_but_not_notes(make_board):
    a, b = team(make_board(for_b(budget={"turns": 1})), "a b")
    a.send("b", "one")
    (delivery,) = a.send("b", "two").deliveries
    assert (delivery.reason, delivery.retry_after) == ("budget", None)
    assert "sessions.b.budget" in delivery.detail
    assert a.send("b", "fyi", mode="context").ok
    assert bodies(b) == ["one", "fyi"]
    assert b.send("a", "I can still send").ok


def test_the_first_reason_that_applies_is_given(make_board):
    limits = {"duplicate_seconds": 30, "rate_per_minute": 1, "mailbox": 1}
    settings = {"budget": {"turns": 1}, "limits": limits}
    board = make_board(for_b(**settings))
    a, _ = team(board, "a b")
    a.send("b", "hi")
    configs = [
        for_b(**settings, inbound="refuse"),
        for_b(**settings),
        for_b(budget={"turns": 1}, limits=limits | {"duplicate_seconds": 0}),
        for_b(budget={"turns": 1}, limits={"duplicate_seconds": 0, "mailbox": 1}),
        for_b(limits={"duplicate_seconds": 0, "mailbox": 1}),
    ]
    reasons = []
    for config in configs:
        board.configure(config)
        reasons.append(verdict(a.send("b", "hi")))
    assert reasons == ["inbound", "duplicate", "rate", "budget", "mailbox_full"]
