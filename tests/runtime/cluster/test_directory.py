"""Aliases, nodes' names, leases and eviction."""

import shutil
import threading

import pytest
from brokers import drained, in_step, seen_by
from hosting import PATIENCE, Background, eventually
from mailroom import bodies, notices, verdict

from callboard import (
    AliasTaken,
    BadArgument,
    ClusterError,
    GroupNotAllowed,
    LogError,
    NotFound,
    Runtime,
    RuntimeStopped,
    SessionClosed,
    read_log,
)


def racing(*calls):
    """What each call returned or raised, when all set off at once."""
    line = threading.Barrier(len(calls))
    runs = [Background(lambda call=call: (line.wait(), call())[1]) for call in calls]
    return [run.error() or run.result() for run in runs]


def homes(board):
    return {peer.alias: peer.node for peer in board.peers()}


def online(board):
    return [peer.alias for peer in board.peers() if peer.online]


def test_two_nodes_racing_for_one_alias_have_one_winner(nodes):
    a, b = nodes.several("ab")
    winners = {}
    for alias in (f"x{n}" for n in range(40)):
        results = racing(lambda alias=alias: a.join(alias), lambda alias=alias: b.join(alias))
        lost = [isinstance(result, AliasTaken) for result in results]
        assert sorted(lost) == [False, True]
        winners[alias] = "ab"[lost.index(False)]
    in_step(a, b)
    assert {alias: node or "a" for alias, node in homes(a).items()} == winners
    assert {alias: node or "b" for alias, node in homes(b).items()} == winners


def test_an_alias_that_leaves_and_rejoins_is_never_taken_from_its_winner(nodes):
    a, b = nodes.several("ab")
    for alias in (f"x{n}" for n in range(40)):
        leaver = a.join(alias)

        def insist(board, alias=alias):
            for _ in range(5):
                try:
                    return board.join(alias)
                except AliasTaken:
                    continue
            return None

        _, *joined = racing(leaver.leave, lambda: insist(a), lambda: insist(b))
        in_step(a, b)
        sessions = [session for session in joined if session]
        assert len(sessions) <= 1
        assert all(session.inbox() == [] for session in sessions)


def test_an_offline_sessions_alias_stays_its_nodes_even_against_takeover(nodes):
    a, b = nodes.several("ab")
    a.join("x").close()
    with pytest.raises(AliasTaken, match="lives on node a, which is running"):
        b.join("x", takeover=True)


def test_an_alias_is_free_once_it_has_left_or_its_join_has_failed(nodes):
    a, b = nodes.several("ab", {"default_topology": None})
    a.join("x").leave()
    b.join("x")
    with pytest.raises(GroupNotAllowed):
        a.join("y", groups=["none"])
    eventually(lambda: not Background(b.join, "y").error())
    in_step(a, b)
    assert homes(a) == {"x": "b", "y": "b"}


def test_an_alias_can_be_sent_to_as_soon_as_it_has_joined(nodes):
    a, b = nodes.several("ab")
    sender = a.join("sender")
    assert all(sender.send(b.join(f"x{n}").alias, "hi").ok for n in range(30))


def test_cards_and_their_changes_reach_other_nodes(nodes):
    a, b = nodes.several("ab")
    x = a.join("x", title="Plan", role="lead", skills=["sql"], groups=["team"])
    x.update(title="Ship \u2603")
    in_step(a, b)
    (peer,) = b.peers()
    assert (peer.card, peer.card.title, peer.node) == (x.card, "Ship \u2603", "a")
    assert (seen_by(b, "a").sessions, seen_by(b, "b").sessions) == (1, 0)


def test_two_nodes_racing_for_one_name_have_one_winner(nodes):
    nodes.open("first")
    results = racing(*(lambda log=log: nodes.open("a", log=log, lease=2) for log in "12"))
    (error,) = [result for result in results if not isinstance(result, Runtime)]
    assert isinstance(error, ClusterError)
    assert "already has a running node named a" in str(error)


def test_nodes_that_start_a_board_together_all_join_it(nodes):
    boards = racing(*(lambda name=name: nodes.open(name) for name in "abcd"))
    in_step(*boards)
    assert [node.name for node in boards[0].nodes()] == list("abcd")


def test_a_copy_of_a_running_nodes_log_leaves_only_one_of_them_running(nodes):
    nodes.open("a").close()
    shutil.copy(nodes.log("a"), nodes.log("copy"))
    both = [nodes.open("a", lease=1), nodes.open("a", log="copy", lease=1)]
    (error,) = eventually(lambda: [e for board in both if (e := Background(board.peers).error())])
    assert isinstance(error, RuntimeStopped)
    assert "already has a running node named a" in str(error)


def test_a_node_that_closes_shows_offline_without_waiting_for_its_lease(nodes):
    b = nodes.open("b")
    for n in range(10):
        a = nodes.open("a", lease=10 * PATIENCE)
        a.join(f"x{n}")
        a.close()
        eventually(lambda n=n: len(b.peers()) == n + 1 and not online(b))


def test_an_alias_is_evicted_only_when_its_node_is_down(nodes):
    a, b = nodes.several("ab")
    a.join("x")
    with pytest.raises(ClusterError, match="which is running"):
        b.evict("x")
    with pytest.raises(NotFound):
        b.evict("nobody")
    a.close()
    eventually(lambda: not seen_by(b, "a").online)
    with pytest.raises(AliasTaken, match="which is down"):
        b.join("x")
    b.evict("x")
    b.join("x")
    assert homes(b) == {"x": None}


@pytest.mark.parametrize("rejoined", [False, True])
def test_an_evicted_node_returns_without_the_alias_and_its_mail_is_dead(nodes, rejoined):
    a, b = nodes.several("ab")
    sender, _, _ = b.join("sender"), a.join("x"), a.join("kept")
    taken = sender.send("x", "before")
    a.close()
    eventually(lambda: not seen_by(b, "a").online)
    pending = sender.send("x", "meanwhile")
    b.evict("x")
    assert sender.inbox(PATIENCE)
    assert notices(sender) == [("left", "x", pending.id)]
    new = b.join("x") if rejoined else None

    a = nodes.open("a")
    in_step(a, b)
    drained(a, b)
    assert homes(a) == {"kept": None, "sender": "b"} | ({"x": "b"} if rejoined else {})
    assert [(dead.id, dead.reason) for dead in a.dead_letters()] == [(taken.id, "left")]
    assert notices(sender) == [("left", "x", pending.id), ("left", "x", taken.id)]
    assert new is None or bodies(new) == []


def test_a_returned_reply_to_an_evicted_session_is_a_dead_letter(nodes):
    a, b = nodes.several("ab")
    b.join("worker").close()
    a.join("x").send("worker", "task")
    a.close()
    b.join("worker", on_message=lambda session, message: "done")
    b.settle()
    eventually(lambda: not seen_by(b, "a").online)
    b.evict("x")
    (dead,) = eventually(b.dead_letters)
    assert (dead.alias, dead.message.body, dead.reason) == ("x", "done", "left")


def test_a_node_that_lost_its_disk_frees_its_aliases_and_refuses_their_mail(nodes):
    a, b = nodes.several("ab")
    sender, x = b.join("sender"), a.join("x")
    first = x.send("sender", "hello")
    sender.ack(first.id)
    a.close()
    eventually(lambda: not seen_by(b, "a").online)
    pending = sender.send("x", "hi")
    a = nodes.open("a", log="new")
    assert sender.inbox(PATIENCE)
    assert notices(sender) == [("unknown_recipient", "x", pending.id)]
    again = a.join("x").send("sender", "hello anew")
    assert (again.ok, again.id == first.id) == (True, False)
    with pytest.raises(SessionClosed):
        x.inbox()


def test_a_log_put_back_from_a_copy_is_told_so_and_replaces_no_mail(nodes):
    a, b = nodes.several("ab")
    reader, _ = b.join("reader"), a.join("x")
    in_step(a, b)
    a.close()
    shutil.copy(nodes.log("a"), nodes.log("copy"))

    a = nodes.open("a")
    x = a.join("x")
    x.update(title="in place of the copy's first send")
    x.update(title="and of its verdict")
    original = x.send("reader", "original")
    a.close()
    x = nodes.open("a", log="copy").join("x")
    outcomes = [x.send("reader", body) for body in ("its number is used", "its id is used")]
    assert outcomes[1].id == original.id
    assert [verdict(outcome) for outcome in outcomes] == ["out_of_step"] * 2
    assert bodies(reader) == ["original"]


def test_a_log_belongs_to_one_node_of_one_board(nodes):
    with nodes.open("a") as a:
        a.join("x")
    with Runtime(log=nodes.log("alone")) as alone:
        alone.join("y")
    for wrong in (
        lambda: nodes.open("b", log="a"),
        lambda: nodes.open("a", board="another"),
        lambda: Runtime(log=nodes.log("a")),
    ):
        with pytest.raises(LogError, match="node a on the board"):
            wrong()
    with pytest.raises(LogError, match="give this node a new log"):
        nodes.open("c", log="alone")
    with pytest.raises(BadArgument, match="go together"):
        Runtime(cluster=nodes.cluster())


@pytest.mark.parametrize("log", ["a", "alone"])
def test_a_log_that_is_refused_to_a_node_is_left_as_it_was(nodes, log):
    with nodes.open("a") as a, Runtime(log=nodes.log("alone")) as alone:
        a.join("x")
        alone.join("y")
    before = list(read_log(nodes.log(log)))
    with pytest.raises(LogError, match="give this node a"):
        nodes.open("b", "star", log=log)
    assert list(read_log(nodes.log(log))) == before


def test_boards_with_different_names_share_a_server_without_meeting(nodes):
    one = nodes.several("ab")
    other = [nodes.open(name, log=f"other-{name}", board=f"{nodes.board}-2") for name in "ab"]
    one[1].join("only-here")
    readers = []
    for (a, b), word in ((one, "one"), (other, "other")):
        readers.append(b.join("reader"))
        sender = a.join("sender")
        assert sender.send("reader", word).ok
    assert [bodies(reader) for reader in readers] == [["one"], ["other"]]
    assert verdict(sender.send("only-here", "hi")) == "unknown_recipient"
