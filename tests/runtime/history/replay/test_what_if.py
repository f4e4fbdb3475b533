import json

import pytest
from replaying import STAR, pair, recording

from callboard import Runtime, replay
from callboard.history.replay.what_if import delivery_diff


def unheard(result):
    return [(each.body, each.aliases, each.reason) for each in result.what_if.unheard]


def answer(session, message):
    session.charge(tokens=10)
    return f"{session.alias} agrees"


def relay(session, message):
    session.relay(message)


def test_a_send_whose_cause_is_unheard_is_dropped_with_all_that_follows(log):
    def thank(session, message):
        session.send("lead", "db agreed")

    with recording(log, db=answer, api=thank) as team:
        team.api.send("#team", "frozen")
    result = replay(log, STAR)
    assert result.ok
    assert (pair(result.turns), pair(result.tokens)) == ((4, 1), (10, 0))
    assert pair(result.groups["team"].turns) == (2, 1)
    assert pair(result.sessions["db"].turns) == (1, 0)
    assert result.what_if.dropped_sends == 2
    assert unheard(result) == [
        ("frozen", ("db",), "not_routed"),
        ("db agrees", ("api",), "dropped"),
        ("db agreed", ("lead",), "dropped"),
    ]
    assert result.differences[0].position == 5


@pytest.mark.parametrize("relay_first", [True, False])
def test_hearing_through_a_relay_counts_whenever_the_relay_was_recorded(log, relay_first):
    with recording(log) as team:
        team.api.send("#team", "frozen")
        [message] = team.db.inbox()
        if relay_first:
            team.lead.relay(message)
        team.db.send("api", "agreed", reply_to=message)
        team.db.ack(message)
        if not relay_first:
            team.lead.relay(message)
    result = replay(log, STAR, until=99)
    price = result.what_if
    assert (price.unheard, price.dropped_sends, price.unknown_answers) == ((), 0, 0)
    assert pair(result.turns) == (3, 3)
    assert result.state.mailboxes["db"] == ()
    assert [(m.body, m.hops) for m in result.state.mailboxes["api"]] == [("agreed", 2)]


def test_mail_that_comes_sooner_than_its_recorded_relay_is_still_answered(log):
    with recording(log, STAR, lead=relay, db=answer) as team:
        team.api.send("#team", "frozen")
    result = replay(log, {})
    assert (result.what_if.unknown_answers, pair(result.tokens)) == (1, (10, 10))
    assert unheard(result) == [("db agrees", ("lead",), "not_routed")]  # it goes to the sender
    assert result.what_if.unknown_by == {"api": 1}


def test_new_deliveries_are_counted_and_fill_no_mailbox(log):
    with recording(log, STAR) as team:
        for index in range(5):
            team.api.send("#team", f"{index}")
            team.lead.ack(*team.lead.inbox())
    result = replay(log, {"limits": {"mailbox": 1}})
    assert (pair(result.turns), pair(result.refusals)) == ((5, 10), (0, 0))
    assert result.what_if.unknown_by == {"db": 5}


def test_refusals_count_for_their_sender_and_group(log):
    with recording(log) as team:
        team.api.send("#team", "frozen")
    result = replay(log, {"limits": {"fanout": 1}})
    assert pair(result.sessions["api"].refusals) == pair(result.groups["team"].refusals) == (0, 1)
    assert pair(result.reasons["fanout"]) == (0, 1)
    assert unheard(result) == [("frozen", ("db", "lead"), "fanout")]


def test_a_follow_up_to_ones_own_dropped_send_is_dropped(log):
    with recording(log) as team:
        first = team.db.send("api", "agreed", reply_to=team.api.send("#team", "frozen").id)
        team.db.send("lead", "as I said", reply_to=first.id)
    result = replay(log, STAR)
    assert (result.what_if.dropped_sends, pair(result.refusals)) == (2, (0, 0))


def test_the_other_config_stands_in_for_every_recorded_one(log):
    with recording(log) as team:
        team.board.configure({"limits": {"hops": 5}})
        team.api.send("#team", "frozen")
    assert pair(replay(log, STAR).turns) == (2, 1)


def test_a_forbidden_group_is_reported_and_the_session_joins_without_it(log):
    with recording(log) as team:
        team.api.send("#team", "frozen")
        team.api.send("db", "psst")
    result = replay(log, {"groups": {"team": {"members": ["lead", "api"]}}})
    assert result.what_if.forbidden == {"db": ("team",)}
    assert unheard(result) == [("frozen", ("db",), "not_routed")]


def test_newly_held_mail_is_unheard_and_never_fills_the_queue(log):
    with recording(log, db=answer) as team:
        for index in range(5):
            team.api.send("db", f"{index}")
    result = replay(log, {"limits": {"held": 2}, "sessions": {"db": {"inbound": "hold"}}})
    assert (result.what_if.newly_held, pair(result.refusals)) == (5, (0, 0))
    assert result.what_if.unheard_by == {"api": 5, "db": 5}
    assert ("0", ("db",), "held") in unheard(result)


def test_mail_that_is_no_longer_held_meets_its_recorded_release(log):
    with recording(log, {"sessions": {"db": {"inbound": "hold"}}}, db=answer) as team:
        team.board.release(team.api.send("db", "wanted").id, "db")
        team.api.send("db", "never released")
    result = replay(log, {})
    assert (pair(result.turns), result.what_if.unknown_by) == ((2, 3), {"db": 1})
    assert unheard(result) == []


def test_the_what_ifs_own_alarms_ring(log):
    held = {"sessions": {"db": {"inbound": "hold"}}}
    with recording(log, held) as team:
        id = team.api.send("db", "hello").id
        team.clock.advance(60)
        team.board.release(id, "db")
    result = replay(log, held | {"limits": {"held_seconds": 10}})
    assert result.what_if.unknown_by == {"api": 1}  # the notice that it expired
    assert result.what_if.unheard_by == {"db": 1}


@pytest.mark.parametrize(("window", "tokens", "lost"), [(None, 10, 2), (30, 20, 0)])
def test_paused_mail_is_not_handled_until_the_budget_allows(log, window, tokens, lost):
    with recording(log) as team:
        team.db.close()
        team.api.send("db", "one")
        team.api.send("db", "two")
        team.board.join("db", on_message=answer)
        team.board.settle()
        team.clock.advance(45)
    budget = {"tokens": 10, "per_seconds": window}
    result = replay(log, {"sessions": {"db": {"budget": budget}}})
    assert (pair(result.tokens), result.what_if.unheard_count) == ((20, tokens), lost)
    assert (("two", ("db",), "paused") in unheard(result)) == bool(lost)


def test_a_pool_keeps_only_the_answer_of_its_pick(log):
    with recording(log, lead=answer, db=answer) as team:
        team.api.send("#team", "who takes this?")
    result = replay(log, {"groups": {"team": {"topology": "pool"}}})
    assert (pair(result.turns), result.what_if.dropped_sends) == ((4, 2), 1)


@pytest.mark.parametrize("key", [None, "k"])
def test_a_resend_that_is_no_longer_needed_keeps_its_answer(log, key):
    with recording(log, {"limits": {"rate_per_minute": 1}}, db=answer) as team:
        team.api.send("db", "first")
        team.board.settle()
        team.clock.advance(50)
        assert not team.api.send("db", "second", key=key).ok
        team.clock.advance(11)
        assert team.api.send("db", "second", key=key).ok
    result = replay(log, {})
    assert (pair(result.turns), unheard(result), result.what_if.unknown_answers) == ((4, 4), [], 0)


def test_a_refused_ask_drops_its_reply(log):
    with recording(log, db=answer) as team:
        assert team.api.ask("db", "well?").body == "db agrees"
    result = replay(log, {"sessions": {"db": {"inbound": "refuse"}}}, until=99)
    assert (pair(result.turns), result.what_if.dropped_sends) == ((2, 0), 1)
    assert not any(result.state.mailboxes.values())


@pytest.mark.parametrize("window", [delivery_diff.WINDOW, 5])
def test_the_listing_is_bounded_and_the_counts_exact_however_little_is_remembered(
    log, monkeypatch, window
):
    monkeypatch.setattr(delivery_diff, "WINDOW", window)
    unlimited = {"limits": {"rate_per_minute": None}}
    with recording(log, unlimited) as team:
        ids = [team.api.send("#team", f"{index}").id for index in range(120)]
        for id in ids:
            team.db.send("api", "db agrees", reply_to=id)
            team.lead.send("api", "lead agrees", reply_to=id)
    result = replay(log, STAR | unlimited)
    price = result.what_if
    assert (len(price.unheard), price.unheard_by) == (100, {"api": 120, "db": 120})
    assert (price.dropped_sends, pair(result.turns)) == (120, (480, 240))


def test_no_alarm_rings_while_the_process_was_down(log):
    config = {"limits": {"held_seconds": 10}, "sessions": {"db": {"inbound": "hold"}}}
    with recording(log, config) as team:
        team.api.send("db", "hello")
    later = team.clock() + 100
    Runtime(log=log, clock=lambda: later).close()
    result = replay(log, config, until=99)
    assert result.differences == []
    assert [notice.at for notice in result.state.mailboxes["api"]] == [later]


def test_retried_mail_that_goes_by_another_id_is_not_new(log):
    def fail(session, message):
        raise ValueError("no")

    config = {"limits": {"held_seconds": 10}, "sessions": {"db": {"inbound": "hold"}}}
    with recording(log, config, api=fail) as team:
        team.api.send("db", "hello")
        team.clock.advance(11)
        team.board.settle()
        [notice] = team.board.dead_letters()
        team.board.retry(notice.id, "api")
    result = replay(log, config)
    assert (pair(result.turns), result.what_if.unknown_answers) == ((2, 2), 0)


def test_a_plain_transcript_is_a_what_if_even_with_no_config(tmp_path):
    lines = [
        {"id": "1", "from": "API", "to": ["Lead", "DB"], "body": "frozen"},
        {"from": "DB", "to": "API", "body": "agreed", "reply_to": "1"},
    ]
    path = tmp_path / "chat.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    result = replay(path)
    assert (result.kind, pair(result.turns)) == ("what_if", (3, 3))
    assert "under the default config" in " ".join(result.notes)
    team = STAR["groups"]["team"] | {"members": ["lead", "api", "db"]}
    assert pair(replay(path, {"groups": {"team": team}}).turns) == (3, 1)
