from attrs import evolve
from mailroom import bodies, reached, take, team, verdict, verdicts

STAR = {"groups": {"team": {"topology": "star", "lead": "lead"}}}


def test_relay_skips_the_member_it_came_from(make_board):
    lead, api, db = team(make_board(STAR), "lead api db")
    api.send("#team", "frozen", data={"v": 2}, mode="steer")
    (first,) = lead.inbox()
    assert reached(lead.relay(first)) == ["db"]
    relayed = take(db)
    assert (relayed.sender, relayed.origin, relayed.to) == ("lead", "api", "#team")
    assert (relayed.body, relayed.data, relayed.mode) == ("frozen", {"v": 2}, "steer")
    assert (relayed.thread, relayed.hops) == (first.thread, 1)
    assert api.inbox() == []


def test_relay_with_nobody_left_does_nothing(make_board):
    a, b, c = team(make_board(), "a b c")
    a.send("#team", "news")
    outcome = b.relay(take(b))
    assert (outcome.deliveries, outcome.refusal, outcome.ok) == ((), None, False)
    assert (bodies(a), bodies(c)) == ([], ["news"])


def test_relaying_twice_delivers_once(make_board, clock):
    lead, api, db = team(make_board(STAR), "lead api db")
    sent = api.send("#team", "news")
    lead.relay(sent.id)
    clock.advance(3600)
    assert lead.relay(sent.id).deliveries == ()
    assert bodies(db) == ["news"]


def flood(board, aliases, start):
    """Everyone relays all that it gets. Returns the origins that each member heard from."""
    members = dict(zip(aliases.split(), team(board, aliases), strict=True))
    heard = {alias: [] for alias in members}
    members[start].send("#team", "news")
    for _ in members:
        for alias, member in members.items():
            for message in member.inbox():
                heard[alias].append(message.origin)
                member.relay(message)
                member.ack(message)
    return heard


def test_a_relay_goes_round_a_ring_once(make_board):
    board = make_board({"groups": {"team": {"topology": "ring"}}})
    assert flood(board, "a b c d", "c") == {"a": ["c"], "b": ["c"], "c": [], "d": ["c"]}


def test_a_relay_from_a_leaf_covers_a_tree_once(make_board):
    tree = {"topology": "tree", "lead": "a", "reports_to": {"d": "b", "e": "c"}}
    heard = flood(make_board({"groups": {"team": tree}}), "a b c d e", "d")
    assert heard == {"a": ["d"], "b": ["d"], "c": ["d"], "d": [], "e": ["d"]}


def test_two_paths_through_a_graph_deliver_once(make_board):
    edges = {"a": ["b", "c"], "b": ["d"], "c": ["d"], "d": ["a", "b"]}
    board = make_board({"groups": {"team": {"topology": "graph", "edges": edges}}})
    assert flood(board, "a b c d", "a") == {"a": [], "b": ["a"], "c": ["a"], "d": ["a"]}


def test_a_member_that_refused_a_relay_can_get_it_later(make_board):
    lead, api, db = team(make_board(STAR | {"limits": {"mailbox": 1}}), "lead api db")
    api.send("db", "filler")
    sent = api.send("#team", "news")
    assert verdicts(lead.relay(sent.id)) == {"db": "mailbox_full"}
    take(db)
    assert verdicts(lead.relay(sent.id)) == {"db": "delivered"}


def test_a_refused_origin_stays_refused_when_relayed(make_board):
    inbound = {"db": {"inbound": {"refuse": ["api"]}}, "ui": {"inbound": {"refuse": ["#interns"]}}}
    board = make_board(STAR | {"sessions": inbound})
    lead, *_ = team(board, "lead db ui qa")
    board.join("api", groups=["team", "interns"]).send("#team", "news")
    assert verdicts(lead.relay(take(lead))) == {"db": "inbound", "ui": "inbound", "qa": "delivered"}


def test_a_hold_is_matched_on_the_relayer_not_the_origin(make_board):
    config = STAR | {"sessions": {"db": {"inbound": {"default": "hold", "accept": ["lead"]}}}}
    lead, api, _ = team(make_board(config), "lead api db")
    api.send("#team", "news")
    assert verdicts(lead.relay(take(lead))) == {"db": "delivered"}


def test_a_message_can_be_relayed_after_its_ack(make_board):
    lead, api, db = team(make_board(STAR), "lead api db")
    api.send("#team", "one", data={"b": 1, "a": 2})
    api.send("#team", "two")
    mail = lead.inbox()
    lead.ack(*mail)
    assert [lead.relay(message).ok for message in mail] == [True, True]
    assert bodies(db) == ["one", "two"]


def test_a_relay_cannot_put_words_in_the_origins_mouth(make_board):
    lead, api, db = team(make_board(STAR), "lead api db")
    api.send("#team", "one")
    api.send("#team", "two")
    one, two = lead.inbox()
    lead.ack(one)
    assert verdict(lead.relay(evolve(one, body="edited"))) == "unknown_message"
    lead.relay(evolve(two, body="edited"))
    assert bodies(db) == ["two"]


def test_only_a_recipient_can_relay(make_board):
    lead, api, db = team(make_board(STAR), "lead api db")
    api.send("#team", "news")
    assert verdict(db.relay(take(lead))) == "unknown_message"
    assert verdict(db.relay("m999")) == "unknown_message"


def test_direct_mail_cannot_be_relayed(make_board):
    lead, api, db = team(make_board(STAR), "lead api db")
    api.send("lead", "private")
    assert verdict(lead.relay(take(lead))) == "no_recipients"
    assert db.inbox() == []


def test_a_relay_is_bounded_by_those_it_would_still_reach(make_board):
    board = make_board(STAR | {"limits": {"fanout": 2}})
    lead, api, *_ = team(board, "lead api db ui")
    assert reached(lead.relay(api.send("#team", "one").id)) == ["db", "ui"]
    team(board, "qa")
    assert verdict(lead.relay(api.send("#team", "two").id)) == "fanout"


def test_a_relay_obeys_the_hop_limit(make_board):
    lead, api, _ = team(make_board(STAR | {"limits": {"hops": 0}}), "lead api db")
    assert verdict(lead.relay(api.send("#team", "news").id)) == "hop_limit"


def test_a_relayed_note_wakes_nobody(make_board):
    lead, api, _ = team(make_board(STAR), "lead api db")
    outcome = lead.relay(api.send("#team", "fyi", mode="context").id)
    assert (reached(outcome), outcome.turns) == (["db"], 0)
