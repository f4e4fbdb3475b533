import pytest
from mailroom import bodies, fail, reached, take, team, verdicts

MESH = {"topology": "mesh"}
STAR = {"topology": "star", "lead": "b"}
TREE = {"topology": "tree", "lead": "a", "reports_to": {"c": "b", "d": "c"}}
ORPHANS = {"topology": "tree", "lead": "a", "reports_to": {"c": "absent", "absent": "b"}}
RING = {"topology": "ring", "order": ["c", "absent", "a"]}
GRAPH = {"topology": "graph", "edges": {"a": ["c", "absent"], "c": ["a", "d"], "guest": ["b"]}}
POOL = {"groups": {"team": {"topology": "pool"}}}

REACHES = [
    (MESH, {"a": "b c d", "c": "a b d", "guest": "a b c d"}),
    (STAR, {"a": "b", "b": "a c d", "guest": "b"}),
    (TREE, {"a": "b", "b": "a c", "c": "b d", "d": "c", "guest": "a"}),
    (ORPHANS, {"a": "b c d", "b": "a", "c": "a"}),
    (RING, {"c": "a", "a": "b", "b": "d", "d": "c", "guest": "c"}),
    ({"topology": "ring"}, {"a": "b", "d": "a", "guest": "a"}),
    (GRAPH, {"a": "c", "c": "a d", "guest": "b"}),
]
each_reach = pytest.mark.parametrize(
    ("group", "sender", "expected"),
    [
        pytest.param(group, sender, aliases.split(), id=f"{group['topology']}-{sender}")
        for group, reaches in REACHES
        for sender, aliases in reaches.items()
    ],
)


@each_reach
def test_a_group_send_reaches_the_senders_neighbours_alone(make_board, group, sender, expected):
    board = make_board({"groups": {"team": group}})
    sessions = {s.alias: s for s in [*team(board, "d b a c"), board.join("guest")]}
    outcome = sessions[sender].send("#team", "news")
    assert reached(outcome) == expected
    assert (outcome.ok, outcome.turns) == (True, len(expected))
    assert sorted(alias for alias, s in sessions.items() if bodies(s) == ["news"]) == expected


@each_reach
def test_offline_members_are_routed_to_like_any_other(make_board, group, sender, expected):
    board = make_board({"groups": {"team": group}})
    sessions = {s.alias: s for s in [*team(board, "a b c d"), board.join("guest")]}
    for alias in sessions.keys() - {sender}:
        sessions[alias].close()
    assert verdicts(sessions[sender].send("#team", "news")) == dict.fromkeys(expected, "queued")


def test_an_unconfigured_group_takes_the_default_topology(make_board):
    assert reached(team(make_board(), "a b c")[0].send("#team", "x")) == ["b", "c"]
    ring = make_board({"default_topology": "ring"})
    assert reached(team(ring, "a b c")[0].send("#team", "x")) == ["b"]


def test_a_ring_closes_over_a_member_that_leaves(make_board):
    a, b, _ = team(make_board({"groups": {"team": {"topology": "ring"}}}), "a b c")
    assert reached(a.send("#team", "one")) == ["b"]
    b.leave()
    assert reached(a.send("#team", "two")) == ["c"]


def test_a_topology_does_not_restrict_direct_mail(make_board):
    a, _, c = team(make_board({"groups": {"team": STAR}}), "a b c")
    assert a.send("c", "psst").ok
    assert bodies(c) == ["psst"]


def test_a_star_keeps_its_lead_when_titles_change(make_board):
    a, b, c = team(make_board({"groups": {"team": STAR}}), "a b c")
    b.update(title="Something else")
    c.update(title="b")
    assert reached(a.send("#team", "news")) == ["b"]


def picks(sender, count, word="task"):
    return [reached(sender.send("#team", f"{word} {n}")) for n in range(count)]


def test_a_pool_gives_each_message_to_one_member_in_turn(make_board):
    board = make_board(POOL)
    workers = {worker.alias: worker for worker in team(board, "a b c")}
    boss, order = board.join("boss"), []
    for n in range(6):
        (alias,) = reached(boss.send("#team", f"task {n}"))
        order.append(alias)
        take(workers[alias])
    assert order == list("abcabc")


def test_a_pool_never_picks_the_sender(make_board):
    a, _ = team(make_board(POOL), "a b")
    assert picks(a, 3) == [["b"]] * 3


def test_a_pool_prefers_the_member_with_least_unacknowledged_mail(make_board):
    board = make_board(POOL)
    team(board, "a b")
    boss = board.join("boss")
    boss.send("a", "one")
    boss.send("a", "two")
    assert picks(boss, 3) == [["b"], ["b"], ["a"]]


def test_a_pool_prefers_a_busy_online_member_to_an_idle_offline_one(make_board):
    board = make_board(POOL)
    a, b = team(board, "a b")
    boss = board.join("boss")
    a.close()
    assert picks(boss, 2) == [["b"], ["b"]]
    b.close()
    assert verdicts(boss.send("#team", "later")) == {"a": "queued"}


def test_a_pool_passes_over_a_member_that_refuses(make_board):
    board = make_board(POOL | {"sessions": {"a": {"inbound": "refuse"}}})
    team(board, "a b")
    outcome = board.join("boss").send("#team", "task")
    assert (verdicts(outcome), outcome.ok) == ({"b": "delivered"}, True)


def test_a_pool_picks_a_member_that_holds_last_of_all(make_board):
    board = make_board(POOL | {"limits": {"mailbox": 1}, "sessions": {"a": {"inbound": "hold"}}})
    team(board, "a b")[1].close()
    boss = board.join("boss")
    assert verdicts(boss.send("#team", "one")) == {"b": "queued"}
    assert verdicts(boss.send("#team", "two")) == {"a": "held"}


def test_a_pool_that_nobody_can_serve_gives_each_members_reason(make_board):
    sessions = {"a": {"inbound": "refuse"}, "b": {"limits": {"mailbox": 1}}}
    board = make_board(POOL | {"sessions": sessions})
    team(board, "a b")
    boss = board.join("boss")
    boss.send("b", "filler")
    outcome = boss.send("#team", "task")
    assert (verdicts(outcome), outcome.ok) == ({"a": "inbound", "b": "mailbox_full"}, False)


def test_a_pool_wider_than_the_fanout_bound_still_takes_mail(make_board):
    board = make_board(POOL | {"limits": {"fanout": 1}})
    assert reached(team(board, "a b c d")[0].send("#team", "task")) == ["b"]


def test_a_pool_does_not_keep_picking_its_broken_worker(make_board, clock):
    board = make_board(POOL)
    board.join("broken", groups=["team"], on_message=fail)
    board.join("sound", groups=["team"])
    boss = board.join("boss")
    assert picks(boss, 1, "first") == [["broken"]]
    board.settle()
    clock.advance(59)
    assert picks(boss, 3) == [["sound"]] * 3
    clock.advance(1)
    assert picks(boss, 1, "last") == [["broken"]]
