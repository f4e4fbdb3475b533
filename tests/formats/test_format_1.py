"""Logs and exports that format 1 wrote. Every later version must open them, and read the same."""

import shutil
from pathlib import Path

import pytest
from brokers import Broker
from hosting import eventually
from logfiles import sql
from mailroom import bodies, reached, verdict

import callboard
from callboard import BadArgument, Runtime, events
from callboard.testing import ManualClock

FILES = ["whole.db", "whole.jsonl", "pruned.db", "pruned.jsonl"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("1"), tmp_path / "1")


@pytest.fixture(params=["whole.db", "pruned.db", "whole.db less its snapshot"])
def log(request, folder):
    name, _, less = request.param.partition(" ")
    if less:
        sql(folder / name, "DELETE FROM snapshots")
    return folder / name


@pytest.fixture
def board(log):
    with Runtime(log=log, clock=ManualClock()) as board:
        yield board


@pytest.mark.parametrize(("name", "role"), [("whole.db", "latest"), ("pruned.db", "base")])
def test_each_log_is_format_1_with_a_snapshot_and_records_after_it(folder, name, role):
    assert sql(folder / name, "PRAGMA user_version") == [(1,)]
    query = "SELECT role FROM snapshots WHERE n < (SELECT max(n) FROM records)"
    assert sql(folder / name, query) == [(role,)]


def test_cards_and_mail_are_recovered(board):
    waiting = {"api": 5, "bot": 0, "db": 2, "flaky": 0, "lead": 0, "reviewer": 2, "slow": 1}
    assert {peer.alias: peer.waiting for peer in board.peers()} == waiting
    (card,) = [peer.card for peer in board.peers() if peer.alias == "lead"]
    assert (card.title, card.role, card.skills) == ("Ship two", "lead", ("sql",))
    assert bodies(board.join("db")) == ["job two", "work two"]
    assert bodies(board.join("reviewer")) == ["review one 0", "review two 0"]
    assert [(m.body, m.redelivered) for m in board.join("slow").inbox()] == [("interrupted", True)]
    reasons = [message.data["reason"] for message in board.join("api").inbox()]
    assert reasons == ["hop_limit", "rejected", "expired", "hop_limit", "rejected"]
    assert [(item.alias, item.message.body) for item in board.held()] == [
        ("reviewer", "review two 2")
    ]
    assert [(item.alias, item.message.body, item.reason) for item in board.dead_letters()] == [
        ("bot", "fail two 1", "failed"),
        ("flaky", "fail two", "failed"),
    ]


def test_the_ledger_is_recovered(board):
    usage = board.usage()
    assert (usage.sends, usage.turns, usage.bytes) == (35, 50, 407)
    assert usage.refusals == {"hop_limit": 2, "unknown_recipient": 3, "inbound": 2}
    assert (usage.models["small"].tokens, usage.sessions["db"].cost) == (200, 0.5)
    assert usage.groups["backend"].turns == 4


@pytest.mark.parametrize("tag", ["one", "two"])
def test_keys_from_before_and_after_the_snapshot_still_hold(board, tag):
    data, key = {"tables": [1, 2.5, None]}, f"schema-{tag}"
    assert board.join("api").send("#backend", f"schéma {tag} 🎭", data=data, key=key).repeated
    assert board.join("lead").ask("bot", "question", key=f"question-{tag}", timeout=5).body == "42"


def test_the_config_and_paths_are_in_force_and_the_log_can_be_continued(board, log):
    api = board.join("api")
    assert [(tool.name, tool.distance) for tool in api.scope().tools] == [("pay", 0)]
    assert reached(api.send("#backend", "new")) == ["lead"]
    assert verdict(api.send("reviewer", "new")) == "held"
    board.close()
    assert not callboard.replay(log).differences


@pytest.mark.parametrize("name", [*FILES, "node.db", "node.jsonl"])
def test_each_file_replays_with_no_difference(folder, name):
    assert not callboard.replay(folder / name).differences


def test_logs_and_exports_hold_the_same_events_and_a_pruned_one_the_last_of_them(folder):
    whole, exported, pruned, pruned_export = (list(callboard.read_log(folder / n)) for n in FILES)
    assert sum(event.turns for event in whole if isinstance(event, events.Verdict)) == 50
    assert exported == whole
    assert 0 < len(pruned) < len(whole)
    assert pruned == pruned_export == whole[-len(pruned) :]


@pytest.mark.parametrize("from_snapshot", [True, False])
def test_a_nodes_log_keeps_its_mail_and_sends_what_was_pending(folder, from_snapshot):
    if not from_snapshot:
        sql(folder / "node.db", "DELETE FROM snapshots")
    with Broker(folder) as broker:
        options = {"clock": ManualClock(), "cluster": broker.url}
        with Runtime(
            {"groups": {"workers": {"topology": "pool"}}}, log=folder / "b.db", node="b", **options
        ) as b:
            db = b.join("db")
            with Runtime(log=folder / "node.db", node="a", **options) as a:
                assert bodies(a.join("lead")) == ["from afar"]
                assert bodies(a.join("spare")) == ["job 0", "job 1"]
                assert eventually(lambda: bodies(db)) == ["pending"]


def test_a_nodes_log_has_no_what_if(folder):
    with pytest.raises(BadArgument, match="one node of a board"):
        callboard.replay(folder / "node.jsonl", config="star")


def test_a_log_that_is_opened_becomes_format_3_and_takes_the_latest_rules(board, log):
    assert sql(log, "PRAGMA user_version") == [(3,)]
    board.join("quiet", on_message=lambda session, message: "")
    board.join("new").send("quiet", "hello")
    board.close()
    assert [e.alias for e in callboard.read_log(log) if isinstance(e, events.Sent)][-1] == "new"
    result = callboard.replay(log)
    assert not result.differences
    assert 0 < result.applied < result.commands
    assert (
        f"An earlier release decided {result.applied} of the {result.commands} " in result.notes[-1]
    )


def test_recovery_and_replay_go_on_from_the_same_state(folder):
    """A snapshot of format 1 lacks what later rules keep, and its records would supply that."""
    shutil.copy(folder / "whole.db", folder / "bare.db")
    sql(folder / "bare.db", "DELETE FROM snapshots")
    states = []
    for name in ("whole.db", "bare.db"):
        with Runtime(log=folder / name, clock=ManualClock()) as board:
            states.append(board._operations.engine.board._state)
    assert states[0] == states[1]
