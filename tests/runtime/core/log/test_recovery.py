"""Reopening a log gives back the board, by whichever way it is recovered."""

import sys

import pytest
from logfiles import back_up, logged, sql
from mailroom import bodies, fail, notices, reached, take, team, verdict
from replaying import rewrite

from callboard import BadArgument, ConfigError, replay
from callboard.core.engine import committer

CATALOG = {
    "start": "/cart",
    "views": {"Cart": "/cart", "Pay": "/pay/**"},
    "tools": [{"name": "begin", "ensure_view": "Cart"}, {"name": "pay", "ensure_view": "Pay"}],
}


@pytest.fixture(params=["snapshot", "records", "crash"])
def reopen(request, open_log, log, new_log):
    def reopen(board, config=None):
        if request.param == "crash":
            board.join("latecomer").leave()  # a commit, for earlier reads and acks to ride
            return open_log(config, path=back_up(log, new_log("crashed.db")))
        board.close()
        assert sql(log, "SELECT n FROM snapshots") == sql(log, "SELECT max(n) FROM records")
        if request.param == "records":
            sql(log, "DELETE FROM snapshots")
        return open_log(config)

    return reopen


def test_cards_and_groups_come_back_and_sessions_are_offline(open_log, reopen):
    board = open_log()
    board.join("a", title="Plan", role="lead", skills=["sql"], groups=["g"]).update(title="Ship")
    board.join("b", groups=["g"], inbound={"refuse": ["c"]})
    board.join("gone", groups=["g"]).leave()
    cards = [(peer.alias, peer.card, False) for peer in board.peers()]
    board = reopen(board)
    assert [(peer.alias, peer.card, peer.online) for peer in board.peers()] == cards
    assert verdict(board.join("a").send("#g", "hello")) == "queued"
    assert verdict(board.join("c").send("b", "hello")) == "inbound"


def test_unacknowledged_mail_comes_back_whole_and_in_order(open_log, reopen):
    board = open_log()
    a, b = team(board, "a b")
    a.send("b", "acked")
    take(b)
    a.send("b", "read")
    b.inbox()
    a.send("b", "note", mode="context")
    a.send("#team", "naïve \0 \u2028 🎭", data={"z": [1, 2.5, None, True], "a": {"": 2**70}})
    a.send("b", "", mode="steer", data=False)
    mail = reopen(board).join("b").inbox()
    assert [(m.body, m.mode, m.redelivered) for m in mail] == [
        ("", "steer", False),
        ("read", "followup", True),
        ("note", "context", False),
        ("naïve \0 \u2028 🎭", "followup", False),
    ]
    assert mail[0].data is False
    assert repr(mail[3].data) == repr({"z": [1, 2.5, None, True], "a": {"": 2**70}})


def test_held_mail_and_dead_letters_can_still_be_dealt_with(open_log, reopen):
    board = open_log()
    a = board.join("a")
    board.join("shy", inbound="hold")
    board.join("broken", on_message=fail)
    held, dead = a.send("shy", "knock"), a.send("broken", "work")
    board.settle()
    before = board.held(), board.dead_letters()
    board = reopen(board)
    assert (board.held(), board.dead_letters()) == before
    assert board.release(held.id, "shy").ok
    assert board.retry(dead.id, "broken").ok
    assert [bodies(board.join(alias)) for alias in ("shy", "broken")] == [["knock"], ["work"]]


def test_held_mail_expires_on_time_after_reopening(open_log, reopen, clock):
    board = open_log({"limits": {"held_seconds": 60}})
    board.join("shy", inbound="hold")
    sent = board.join("a").send("shy", "knock")
    clock.advance(59)
    board = reopen(board)
    assert len(board.held()) == 1
    clock.advance(1)
    assert notices(board.join("a")) == [("expired", "shy", sent.id)]


def test_duplicate_and_rate_windows_come_back(open_log, reopen, clock):
    board = open_log({"limits": {"rate_per_minute": 2}})
    team(board, "a b")[0].send("b", "one")
    a = reopen(board).join("a")
    sent = [verdict(a.send("b", body)) for body in ("one", "two", "three")]
    assert sent == ["duplicate", "queued", "rate"]
    clock.advance(61)
    assert a.send("b", "one").ok


@pytest.mark.parametrize(
    ("limits", "reason"), [({"hops": 1}, "hop_limit"), ({"thread_turns": 2}, "thread_limit")]
)
def test_a_thread_keeps_its_depth_and_its_turns(open_log, reopen, limits, reason):
    board = open_log({"limits": limits})
    a, b, _ = team(board, "a b c")
    a.send("b", "ping")
    b.send("a", "pong", reply_to=take(b))
    last = take(a)
    assert verdict(reopen(board).join("a").send("c", "ping", reply_to=last.id)) == reason


def test_a_pool_goes_on_with_its_rotation(open_log, reopen):
    board = open_log({"groups": {"team": {"topology": "pool"}}})
    first, _ = team(board, "w1 w2")
    assert reached(board.join("boss").send("#team", "one")) == ["w1"]
    take(first)
    assert reached(reopen(board).join("boss").send("#team", "two")) == ["w2"]


def test_the_ledger_and_spent_budgets_come_back(open_log, reopen):
    board = open_log({"budget": {"turns": 2}, "sessions": {"b": {"budget": {"turns": 1}}}})
    a, b, _ = team(board, "a b c")
    b.charge(10, 0.1, model="small", message=a.send("b", "one").id)
    a.send("nobody", "hello")
    before = board.usage()
    board = reopen(board)
    assert board.usage() == before
    a = board.join("a")
    sent = [verdict(a.send(to, body)) for to, body in [("b", "2"), ("c", "3"), ("c", "4")]]
    assert sent == ["budget", "queued", "budget"]


def test_paused_mail_stays_paused_until_its_budget_frees(open_log, reopen, clock):
    board = open_log({"sessions": {"b": {"budget": {"tokens": 5, "per_seconds": 60}}}})
    a, b = team(board, "a b")
    a.send("b", "work")
    b.charge(5)
    board = reopen(board)
    b = board.join("b")
    assert bodies(b) == []
    clock.advance(60)
    assert bodies(b) == ["work"]
    assert len(notices(board.join("a"))) == 1


def test_keys_and_stored_replies_come_back_and_ids_are_not_used_again(open_log, reopen):
    board = open_log()
    a = board.join("a")
    board.join("b", on_message=lambda session, message: "42" if message.body == "?" else None)
    first, answer = a.send("b", "hello", key="k"), a.ask("b", "?", key="q")
    board.settle()
    a = reopen(board).join("a")
    again = a.send("b", "hello", key="k")
    assert (again.repeated, again.id, again.deliveries) == (True, first.id, first.deliveries)
    assert verdict(a.send("b", "other", key="k")) == "key_conflict"
    assert a.ask("b", "?", key="q", timeout=5) == answer
    assert a.send("b", "new").id not in (first.id, answer.id, answer.reply_to)


def test_the_last_config_its_catalog_and_paths_need_no_other_file(open_log, reopen, tmp_path):
    board, file = open_log(), tmp_path / "team.yaml"
    file.write_text("tools: tools.yaml\ngroups: {team: {topology: star, lead: a}}")
    (tmp_path / "tools.yaml").write_text(str(CATALOG))
    board.configure(file)
    scope = team(board, "a b c")[1].navigate("/pay/card")
    file.unlink()
    (tmp_path / "tools.yaml").unlink()
    b = reopen(board).join("b")
    assert b.scope() == scope
    assert reached(b.send("#team", "hello")) == ["a"]


def test_a_stricter_config_does_not_alter_history(open_log, reopen):
    board = open_log()
    a, _, _ = team(board, "a b c")
    a.send("#team", "one")
    a.send("#team", "two")
    board = reopen(board, {"limits": {"fanout": 1, "mailbox": 1}})
    assert bodies(board.join("b")) == ["one", "two"]
    assert verdict(board.join("a").send("#team", "three")) == "fanout"


def test_recovery_applies_the_recorded_verdict_and_does_not_decide_again(open_log, log):
    with open_log() as board:
        team(board, "a b")[0].send("b", "hello")
    sql(log, "DELETE FROM snapshots")
    rewrite(log, lambda entry: entry["events"][1].update(status="held"), n=4)
    assert [item.message.body for item in open_log().held()] == ["hello"]


def test_the_same_config_is_logged_once_and_a_bad_one_changes_nothing(open_log, log):
    config = {"tools": CATALOG, "limits": {"hops": None}, "sessions": {"a": {"inbound": "hold"}}}
    for _ in range(2):
        open_log(config).close()
    with pytest.raises(ConfigError):
        open_log({"limits": 3})
    assert logged(log) == ["configure", "shutdown", "restart", "shutdown"]


def test_time_does_not_go_back_across_a_restart(open_log, reopen, clock):
    board, start = open_log(), clock()
    clock.advance(100)
    team(board, "a b")
    clock._now = start
    board = reopen(board)
    board.join("a").send("b", "hello")
    assert take(board.join("b")).at == start + 100


def test_opening_after_a_crash_reads_only_the_end_of_a_long_history(
    open_log, log, new_log, monkeypatch
):
    monkeypatch.setattr(committer, "_FEWEST_EVENTS_PER_SNAPSHOT", 10_000)
    board = open_log({"limits": {"rate_per_minute": None, "remember": 50}}, durability="process")
    a, *others = team(board, "a b c d e f g h i")
    for number in range(3000):
        a.send("#team", str(number))
        if number % 500 == 499:
            for session in others:
                session.ack(*session.inbox())
    a.send("b", "last")
    copy = back_up(log, new_log("crashed.db"))
    sql(copy, "UPDATE records SET entry = 'unreadable' WHERE n < 1500")
    recovered = open_log(path=copy)
    assert recovered.usage() == board.usage()
    assert bodies(recovered.join("b")) == ["last"]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


AWKWARD = {
    "deep data": lambda a: [a.send("b", "x", data=nested(n)) for n in (50, 90, 190, 490, 980)],
    "long integer": lambda a: a.send("b", "x", data=10**5000),
    "long token count": lambda a: a.charge(10**5000),
    "large cost": lambda a: a.charge(0, 1e308),
    "long read limit": lambda a: (a.send("operator", "x"), a.inbox(limit=10**5000)),
    "surrogate in a title": lambda a: a.update(title="\ud800"),
    "surrogate in a skill": lambda a: a.update(skills=["\ud800"]),
    "surrogate in a key": lambda a: a.send("b", "x", key="\ud800"),
    "surrogate in an address": lambda a: a.send("\ud800", "x"),
    "surrogate in a cause": lambda a: a.send("b", "x", reply_to="\ud800"),
    "surrogate in an id": lambda a: a.ack("\ud800", *a.inbox()),
    "surrogate in a path": lambda a: a.navigate("/\ud800"),
    "surrogate in a model": lambda a: a.charge(1, model="\ud800"),
}


@pytest.mark.parametrize("call", AWKWARD.values(), ids=AWKWARD)
def test_a_value_is_refused_on_entry_or_else_the_log_can_hold_it(open_log, reopen, call):
    board = open_log()
    a, b = team(board, "a b")
    b.send("a", "hello")
    try:
        call(a)
    except BadArgument:
        assert a.send("b", "still running").ok
    mail = [(m.id, m.data) for m in b.inbox()]
    assert [(m.id, m.data) for m in reopen(board).join("b").inbox()] == mail


def test_a_number_of_any_length_that_was_stored_is_read_back(open_log, log):
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        with open_log() as board:
            team(board, "a b")[0].send("b", "the product", data=7**6000)
        with open_log() as board:
            assert take(board.join("b")).data == 7**6000
        assert not replay(log).differences
    finally:
        sys.set_int_max_str_digits(limit)
