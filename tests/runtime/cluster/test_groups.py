"""Pools, relays, loops, budgets, config and the ledger, between nodes."""

import itertools
import warnings

import pytest
from brokers import drained, in_step, seen_by
from hosting import PATIENCE, eventually
from mailroom import bodies, fail, notices, reached, take, verdict, verdicts
from recordings import cli

from callboard import ClusterWarning

POOL = {"groups": {"team": {"topology": "pool"}}}


def spread(boards, aliases, **options):
    """One member of #team on each node in turn."""
    places = zip(itertools.cycle(boards), aliases)
    members = [board.join(alias, groups=["team"], **options) for board, alias in places]
    in_step(*boards)
    return members


def picks(boss, count, word="task"):
    return "".join(reached(boss.send("#team", f"{word} {n}"))[0] for n in range(count))


def test_a_pool_over_several_nodes_goes_by_turns_whatever_its_members_loads(nodes):
    a, b = nodes.several("ab", POOL)
    spread([a, b], "xy")
    boss = a.join("boss")
    assert all(boss.send("x", body).ok for body in "123")
    assert picks(boss, 4) == "xyxy"


def test_a_pool_fails_over_from_node_to_node_until_one_takes_it(nodes):
    refusers = {"sessions": {alias: {"inbound": "refuse"} for alias in "xy"}}
    a, b, c = nodes.several("abc", POOL | refusers)
    *_, z = spread([b, c, a], "xyz")
    outcome = a.join("boss").send("#team", "task", key="k")
    assert (verdicts(outcome), outcome.turns, bodies(z)) == ({"z": "delivered"}, 1, ["task"])
    assert a.usage().refusals == {}


def test_a_pool_passes_over_a_node_whose_backlog_is_full(nodes):
    a, b = nodes.several("ab", POOL | {"limits": {"pending": 1}})
    x, _ = spread([a, b], "xy")
    x.close()
    b.close()
    eventually(lambda: not seen_by(a, "b").online)
    boss = a.join("boss")
    outcomes = [verdicts(boss.send("#team", f"task {n}")) for n in range(4)]
    assert outcomes == [{"x": "queued"}, {"y": "pending"}, {"x": "queued"}, {"x": "queued"}]
    a.evict("x")
    assert verdicts(boss.send("#team", "one more")) == {"y": "backlog_full"}


def test_a_pool_keeps_mail_too_large_to_cross_on_its_own_node(nodes):
    a, b = nodes.several("ab", POOL | {"limits": {"body_bytes": None}})
    spread([a, b], "xy")
    assert picks(a.join("boss"), 2, "w" * 900_000) == "xx"


def test_a_pool_that_nobody_can_serve_gives_its_last_picks_reason(nodes):
    a, b = nodes.several("ab", POOL)
    spread([a, b], "xyz", inbound="refuse")
    assert verdicts(a.join("boss").send("#team", "task")) == {"y": "inbound"}


def test_an_ask_to_a_pool_is_answered_by_the_member_it_failed_over_to(nodes):
    a, b = nodes.several("ab", POOL | {"sessions": {"x": {"inbound": "refuse"}}})
    spread([b], "xy", on_message=lambda session, message: session.alias)
    in_step(a, b)
    assert a.join("boss").ask("#team", "who?", timeout=PATIENCE).body == "y"


def test_a_pool_passes_over_a_node_that_is_down_and_a_remote_worker_that_failed(nodes):
    a, b, c = nodes.several("abc", POOL)
    b.join("broken", groups=["team"], on_message=fail)
    spread([c, b, a], "xy")
    c.close()
    eventually(lambda: not seen_by(a, "c").online)
    in_step(a, b)
    boss = a.join("boss")
    assert picks(boss, 1, "first") == "broken"
    assert boss.inbox(PATIENCE)
    assert picks(boss, 3) == "yyy"


@pytest.mark.parametrize(
    "edges",
    [
        {"w": ["x", "y"], "x": ["z"], "y": ["z"], "z": ["w", "x", "y"]},
        {"w": ["x"], "x": ["y"], "y": ["z"], "z": ["x", "y"]},
    ],
    ids=["diamond", "cycle"],
)
def test_a_flood_over_four_nodes_reaches_each_member_once(nodes, edges):
    graph = {"groups": {"team": {"topology": "graph", "edges": edges}}}
    boards = nodes.several("abcd", graph | {"limits": {"duplicate_seconds": None}})
    heard = []

    def pass_on(session, message):
        heard.append(session.alias)
        session.relay(message)
        session.relay(message)

    w, *_ = spread(boards, "wxyz", on_message=pass_on)
    w.send("#team", "news")
    drained(*boards)
    assert sorted(heard) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("limits", "reason", "turns"),
    [({"hops": 5}, "hop_limit", 6), ({"hops": None, "thread_turns": 4}, "thread_limit", 7)],
)
def test_a_loop_across_nodes_stops_and_its_starter_hears(nodes, limits, reason, turns):
    a, b = nodes.several("ab", {"limits": limits})
    heard = []

    def thank(session, message):
        heard.append(message)
        return "thanks"

    x, _ = spread([a, b], "xy", on_message=thank)
    x.send("y", "done")
    drained(a, b)
    assert [m.hops for m in heard if m.sender != "callboard"] == list(range(turns))
    assert {m.data["reason"] for m in heard if m.sender == "callboard"} == {reason}
    assert len(a.dead_letters() + b.dead_letters()) == 1


def test_a_threads_starter_on_a_third_node_hears_that_it_was_cut_off(nodes):
    a, b, c = nodes.several("abc", {"limits": {"hops": 1}})
    x, y, z = spread([a, b, c], "xyz")
    first = x.send("y", "go")
    y.send("z", "go on", reply_to=take(y))
    assert verdict(z.send("y", "and on", reply_to=take(z), mode="context")) == "hop_limit"
    assert x.inbox(PATIENCE)
    assert notices(x) == [("hop_limit", "z", first.id)]


def test_the_boards_budget_is_each_nodes_own(nodes):
    a, b = nodes.several("ab", {"budget": {"turns": 1}})
    x, y = spread([a, b], "xy")
    assert [verdict(x.send("y", body)) for body in "12"] == ["delivered", "budget"]
    assert y.send("x", "node a has spent nothing").ok


def test_nodes_that_disagree_name_the_difference_until_they_agree(nodes, caplog):
    star = {"groups": {"team": {"topology": "star", "lead": "x"}}, "limits": {"hops": 5}}
    a = nodes.open("a", star)
    with pytest.warns(ClusterWarning) as caught:  # noqa: PT031
        b = nodes.open("b", {"budget": {"turns": 1}})
        eventually(lambda: seen_by(a, "b").differences)
    assert any("limits.hops is 32 here and 5 on a" in str(each.message) for each in caught)
    assert seen_by(a, "b").differences == (
        "groups.team is configured only here",
        "limits.hops is 5 here and 32 on b",
    )
    assert "cluster_configs_differ" in caplog.text
    b.configure(star | {"budget": {"turns": 1}})
    eventually(lambda: not seen_by(a, "b").differences and not seen_by(b, "a").differences)
    with warnings.catch_warnings(action="error"):
        a.configure(star | {"groups": {"team": {"topology": "star", "lead": "y"}}})
        eventually(lambda: seen_by(a, "b").differences and seen_by(b, "a").differences)
    assert seen_by(b, "a").differences == ('groups.team.lead is "x" here and "y" on a',)


def test_log_and_usage_over_both_logs_tell_what_one_runtime_would(nodes, make_board):
    def work(one, other):
        x, y = one.join("x", groups=["team"]), other.join("y", groups=["team"])
        one.join("near", groups=["team"])
        other.join("no", groups=["team"], inbound="refuse")
        eventually(lambda: len(one.peers()) == 4)
        plan = x.send("#team", "the plan")
        y.charge(100, 2.5, message=plan.id)
        y.send("x", "agreed", reply_to=plan.id)
        x.charge(10, 0.5)

    a, b = nodes.several("ab")
    work(a, b)
    a.close()
    b.close()
    work(alone := make_board(), alone)
    logs, expected = (nodes.log("a"), nodes.log("b")), alone.usage()

    report = cli("usage", *logs, "--json").json
    for name in ("sends", "turns", "bytes", "tokens", "cost", "refusals"):
        assert report[name] == getattr(expected, name)
        for alias, row in report["sessions"].items():
            assert row[name] == getattr(expected.sessions[alias], name)
    transcript = cli("log", *logs).out
    for body in ("the plan", "agreed"):  # once as it sets out, and once as it arrives
        lines = [line for line in transcript.splitlines() if body in line]
        assert sorted("arrives from node" in line for line in lines) == [False, True]
    assert transcript.index("the plan") < transcript.index("agreed")
