"""The commands that read logs, on the logs of nodes."""

import pytest
from brokers import drained, in_step
from hosting import PATIENCE
from recordings import cli


@pytest.fixture
def logs(nodes):
    """One thread of two turns, one on each node."""
    a, b = nodes.several("ab")
    x, y = a.join("x"), b.join("y")
    in_step(a, b)
    x.send("y", "question")
    y.send("x", "answer", reply_to=y.inbox(wait=PATIENCE)[0])
    drained(a, b)
    a.close()
    b.close()
    return nodes.log("a"), nodes.log("b")


def prune_whole(log):
    assert cli("prune", log, "--before", "now", "--json").json["kept"] == 0


@pytest.mark.parametrize("pruned", [False, True])
def test_a_thread_that_crosses_nodes_has_one_row_of_usage_under_its_id(logs, pruned):
    if pruned:
        prune_whole(logs[0])
    ((id, row),) = cli("usage", *logs, "--by", "thread", "--json").json["threads"].items()
    assert (row["sends"], row["turns"]) == (2, 2)
    assert "answer" in cli("log", *logs, "--thread", id).out


def test_a_nodes_log_has_no_what_if_once_its_cluster_commands_are_pruned(logs):
    prune_whole(logs[0])
    ran = cli("replay", logs[0], "--config", "star")
    assert (ran.code, "one node of a board" in ran.err) == (2, True)


def test_a_retry_for_a_session_on_another_node_is_a_line_of_the_log(nodes):
    a, b = nodes.several("ab")
    x = a.join("x")
    id = a.join("sender").send("x", "work").id
    x.leave()
    b.join("x")
    in_step(a, b)
    assert a.retry(id, "x").ok
    (line,) = cli("log", nodes.log("a"), "--status", "pending", "--json").objects
    assert line["text"] == f'operator retries {id} "work": pending for x [0 turns]'
    assert (line["kind"], line["alias"], line["thread"]) == ("retry", "x", id)


def test_a_replayed_state_has_no_figures_for_another_nodes_session(logs):
    rows = [line.split() for line in cli("replay", logs[0], "--until", 1000).out.splitlines()]
    assert ["y", "offline", "on", "node", "b"] in rows
