"""Pins: who sets and sees them, their limits, and how long they last."""

import json

import pytest
from hosting import on_a_loop
from logfiles import engine_of
from mailroom import bodies, team, verdict
from recordings import cli
from replaying import STAR, recording

from callboard import AsyncRuntime, BadArgument, Pin, RetryLater, Runtime, replay
from callboard.actors.board import Board
from callboard.actors.router import pins
from callboard.testing import ManualClock


def write_star(folder):
    (path := folder / "star.json").write_text(json.dumps(STAR))
    return path


def seen(session):
    return {pin.name: pin.body for pin in session.pins()}


def test_a_pin_is_sent_replaces_the_one_before_and_reaches_those_who_join_later(board):
    lead, api = team(board, "lead api")
    lead.send("#team", "v1", pin="schema")
    outcome = lead.send("#team", "v2", pin="Schema")
    assert (str(outcome), outcome.turns) == ("#team (mesh): pinned schema; delivered to api", 1)
    _, message = api.inbox()
    assert message.pin == "schema"
    late = board.join("late", groups=["team", "other"])
    assert late.pins() == [Pin("#team", "schema", "v2", "lead", outcome.id, message.at)]
    assert late.pins("#team") == lead.pins() == board.pins() == board.operator.pins()
    assert late.pins("other") == board.join("outsider").pins() == []


def test_blank_text_unpins_and_a_wrong_name_is_told_the_right_ones(board):
    lead, api = team(board, "lead api")
    assert lead.send("#team", "v1", pin="schema", mode="context").turns == 0
    refusal = lead.send("#team", "", pin="shema").refusal
    assert refusal.reason == "cannot_pin"
    assert "are: schema" in refusal.detail
    assert lead.send("#team", " \n", pin="schema").unpinned == "schema"
    assert api.pins() == []


def test_only_the_lead_and_the_operator_pin_where_there_is_a_lead(make_board):
    board = make_board(STAR)
    lead, api, db = team(board, "lead api db")
    assert board.operator.send("#team", "v1", pin="schema").ok
    for body, delay in (("v2", None), ("", None), ("v2", 5)):
        refusal = api.send("#team", body, pin="schema", delay=delay).refusal
        assert refusal.reason == "cannot_pin"
        assert "Ask lead" in refusal.detail
    assert (seen(db), bodies(lead)) == ({"schema": "v1"}, ["v1"])


def test_a_pin_needs_a_group_a_member_and_a_name(board):
    lead, _ = team(board, "lead api")
    assert verdict(lead.send("api", "v1", pin="schema")) == "cannot_pin"
    assert verdict(lead.send("#nowhere", "v1", pin="schema")) == "unknown_group"
    assert verdict(board.join("outsider").send("#team", "v1", pin="schema")) == "cannot_pin"
    for name in ("", "a/b", "x" * 65, 3):
        with pytest.raises(BadArgument, match="pin's name"):
            lead.send("#team", "v1", pin=name)
    assert board.pins() == []


def test_a_groups_only_member_can_pin_and_a_repeated_key_repeats_nothing(board):
    (lead,) = team(board, "lead")
    assert lead.send("#team", "v1", pin="schema", key="k").ok
    lead.send("#team", "v2", pin="schema")
    assert lead.send("#team", "v1", pin="schema", key="k").repeated
    assert verdict(lead.send("#team", "v1", pin="other", key="k")) == "key_conflict"
    assert seen(lead) == {"schema": "v2"}


def test_going_back_to_a_recent_text_is_no_duplicate(board):
    lead, api = team(board, "lead api")
    sent = [verdict(lead.send("#team", body, pin="schema")) for body in ("v1", "v2", "v1", "v1")]
    assert sent == ["delivered", "delivered", "delivered", "duplicate"]
    assert seen(api) == {"schema": "v1"}


def test_a_refused_send_pins_nothing(make_board):
    board = make_board({"limits": {"body_bytes": 5}, "sessions": {"api": {"inbound": "refuse"}}})
    lead, _ = team(board, "lead api")
    assert verdict(lead.send("#team", "too long", pin="schema")) == "too_large"
    assert verdict(lead.send("#team", "v1", pin="schema")) == "inbound"
    assert board.pins() == []


def test_a_pin_does_not_get_past_an_inbound_policy(make_board):
    board = make_board({"sessions": {"api": {"inbound": "refuse"}, "db": {"inbound": "hold"}}})
    lead, api, db, web = team(board, "lead api db web")
    outcome = lead.send("#team", "v1", pin="schema")
    assert (seen(api), seen(db), seen(web)) == ({}, {}, {"schema": "v1"})
    board.release(outcome.id, "db")
    board.operator.send("#team", "stop", pin="order", force=True)
    assert (seen(api), seen(db)) == ({"order": "stop"}, {"order": "stop", "schema": "v1"})


def test_a_pool_gives_one_member_the_message_and_all_the_pin(make_board):
    board = make_board({"groups": {"team": {"topology": "pool"}}})
    workers = team(board, "a b")
    assert board.operator.send("#team", "v1", pin="schema").turns == 1
    assert [seen(worker) for worker in workers] == [{"schema": "v1"}] * 2


def test_a_relay_does_not_bring_back_a_replaced_pin(make_board):
    a, b, c = team(make_board({"groups": {"team": {"topology": "ring"}}}), "a b c")
    first = a.send("#team", "v1", pin="schema")
    a.send("#team", "v2", pin="schema")
    assert b.relay(first.id).ok
    assert seen(c) == {"schema": "v2"}


def test_a_delayed_pin_counts_when_it_goes_out():
    clock = ManualClock()
    with Runtime(clock=clock) as board:
        (lead,) = team(board, "lead")
        assert lead.send("#team", "v1", pin="schema", delay=10).ok
        assert lead.send("#team", "", pin="schema", delay=20).ok
        for expected in ({}, {"schema": "v1"}, {}):
            assert seen(lead) == expected
            clock.advance(10)


def test_a_handler_that_is_run_again_pins_nothing_again(board, clock):
    outcomes = []

    def handler(session, message):
        outcomes.extend(session.send("#team", "same", pin=name) for name in ("a", "b"))
        if len(outcomes) == 2:
            raise RetryLater(5)

    board.join("lead", groups=["team"], on_message=handler)
    board.operator.send("lead", "go")
    board.settle()
    clock.advance(5)
    board.settle()
    assert [(o.pinned, o.repeated) for o in outcomes] == [
        ("a", False),
        ("b", False),
        ("a", True),
        ("b", True),
    ]


def test_pins_are_bounded_and_can_still_be_replaced_or_unpinned(board, monkeypatch):
    lead = board.join("lead", groups=["team", "other"])
    for number in range(32):
        assert lead.send("#team", "é" * 1024, pin=f"p{number}").ok
    assert "32 pins" in lead.send("#team", "x", pin="more").refusal.detail
    assert "65537 bytes" in lead.send("#team", "x" * 2049, pin="p0").refusal.detail
    monkeypatch.setattr(pins, "MOST_BOARD_BYTES", 32 * (2048 + 512))
    assert lead.send("#team", "x" * 2048, pin="p0").ok
    assert verdict(lead.send("#other", "x", pin="more")) == "pin_limit"
    assert lead.send("#team", "", pin="p0").ok
    assert lead.send("#other", "x", pin="more").ok


def test_pins_go_with_their_group_and_not_with_their_sender(board):
    lead, api = team(board, "lead api")
    lead.send("#team", "v1", pin="schema")
    lead.leave()
    assert seen(api) == {"schema": "v1"}
    api.update(groups=[])
    api.update(groups=["team"])
    assert board.pins() == []


def test_pins_survive_reopening_and_replay(tmp_path):
    path = tmp_path / "log.db"
    with recording(path) as run:
        run.lead.send("#team", "v1", pin="schema", key="k")
        run.api.send("#team", "tabs", pin="style")
        run.api.send("#team", "soon gone", pin="plan")
        run.api.send("#team", "", pin="plan")
        before = run.board.pins()
        board = engine_of(run.board).board
        assert (
            Board.from_snapshot(json.loads(json.dumps(board.snapshot()))).view.pins("db") == before
        )
    assert [pin.name for pin in before] == ["schema", "style"]
    with Runtime(log=path) as board:
        assert board.join("db").pins() == before
    assert replay(path).ok
    what_if = cli("replay", path, "--config", write_star(tmp_path)).out
    assert "cannot_pin" in what_if
    printed = cli("log", path).out
    assert "lead pins schema in #team" in printed
    assert "api unpins plan in #team" in printed
    assert "#team style  m6 from api\n    tabs" in cli("pins", path).out


@on_a_loop
async def test_pins_are_awaited_under_asyncio():
    async with AsyncRuntime() as board:
        lead = await board.join("lead", groups=["team"])
        await lead.send("#team", "v1", pin="schema")
        assert [pin.body for pin in await lead.pins()] == ["v1"]
