"""Handlers that wait for each other across nodes."""

import pytest
from brokers import in_step
from hosting import PATIENCE
from rings import WAYS, join_ring_of_three, join_ring_through_a_lead


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("places", ["abc", "aba", "abb"])
def test_a_ring_through_a_provisional_reply_fails_one_wait(nodes, how, places):
    names = "".join(sorted(set(places)))
    boards = dict(zip(names, nodes.several(names), strict=True))
    join_ring_through_a_lead([boards[name] for name in places], how)
    in_step(*boards.values())
    assert boards["a"].operator.start("boss", "go").result(PATIENCE).body == "ask_cycle"


@pytest.mark.parametrize("how", WAYS)
def test_a_ring_of_three_jobs_on_three_nodes_fails_one_wait(nodes, how):
    boards = nodes.several("abc")
    join_ring_of_three(boards, how)
    in_step(*boards)
    jobs = [board.operator.start(alias, "go") for board, alias in zip(boards, "xyz", strict=True)]
    answers = sorted(job.result(PATIENCE).body for job in jobs)
    assert answers == ["ask_cycle", "helped", "helped"]
