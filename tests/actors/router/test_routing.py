"""Addresses, and the refusals of a whole send."""

import pytest
from mailroom import bodies, reached, take, team, verdict

from callboard import GroupNotAllowed


def refusal(outcome, reason):
    """The detail of a refusal, having checked that nothing was delivered."""
    assert outcome.refusal.reason == reason
    assert (outcome.deliveries, outcome.turns, outcome.ok) == ((), 0, False)
    assert outcome.refusal.detail in str(outcome)
    return outcome.refusal.detail


def test_a_direct_send_carries_what_was_sent(make_board, clock):
    api, db = team(make_board(), "api db")
    outcome = api.send("db", "héllo", data={"rows": [1, None]})
    message = take(db)
    assert (message.id, message.sender, message.origin) == (outcome.id, "api", "api")
    assert (message.to, message.body, message.data) == ("db", "héllo", {"rows": [1, None]})
    assert (message.mode, message.hops, message.at) == ("followup", 0, clock())
    assert (message.reply_to, message.notes, message.redelivered) == (None, (), False)
    assert (str(outcome), outcome.repeated) == ("delivered to db", False)


def test_an_outcome_reads_as_one_line_with_the_topology(make_board):
    board = make_board({"groups": {"backend": {"topology": "star", "lead": "tech-lead"}}})
    _, api = team(board, "tech-lead api", "backend")
    assert str(api.send("#backend", "frozen")) == "#backend (star): delivered to tech-lead"


@pytest.mark.parametrize("address", [" DB\n", "#Team", " #TEAM "])
def test_an_address_is_trimmed_and_lower_cased(make_board, address):
    api, _ = team(make_board(), "api db")
    assert reached(api.send(address, "hi")) == ["db"]


def test_mail_to_a_misspelled_name_is_refused_and_creates_no_inbox(make_board):
    board = make_board()
    api, _ = team(board, "api reviewer")
    assert "reviewer" in refusal(api.send("reveiwer", "look"), "unknown_recipient")
    assert [peer.alias for peer in board.peers()] == ["api", "reviewer"]
    assert board.join("reveiwer").inbox() == []


def test_a_name_like_no_other_is_refused_with_the_aliases_there_are(make_board):
    api, _ = team(make_board(), "api db")
    assert "db" in refusal(api.send("zzzzzz", "hi"), "unknown_recipient")


@pytest.mark.parametrize("address", ["apj", "zzzzzz"])
def test_a_refusal_never_advises_a_send_to_oneself(make_board, address):
    api, _ = team(make_board(), "api db")
    assert "api" not in refusal(api.send(address, "hi"), "unknown_recipient")


def test_a_title_is_no_address_and_the_refusal_names_its_alias(make_board):
    board = make_board()
    lead = board.join("tech-lead", title="Plan the Release")
    outcome = board.join("api").send("plan the release", "hi")
    assert "tech-lead" in refusal(outcome, "unknown_recipient")
    assert lead.inbox() == []


def test_a_misspelled_group_is_refused_with_the_nearest(make_board):
    api, _ = team(make_board(), "api db", "backend")
    assert "#backend" in refusal(api.send("#bakend", "hi"), "unknown_group")


def test_a_missing_or_stray_hash_is_named(make_board):
    api, _ = team(make_board(), "api db", "backend")
    assert "#backend" in refusal(api.send("backend", "hi"), "unknown_recipient")
    assert "without the #" in refusal(api.send("#db", "hi"), "unknown_group")


@pytest.mark.parametrize("address", ["", "#", "a b", "db, api", "@db", "db\nx", "\x1b[2J"])
def test_a_malformed_address_is_a_refusal_on_one_plain_line(make_board, address):
    api, db = team(make_board(), "api db")
    outcome = api.send(address, "hi")
    assert verdict(outcome) in ("unknown_recipient", "unknown_group")
    assert str(outcome).isprintable()
    assert db.inbox() == []


def test_callboard_takes_no_mail(make_board):
    api = make_board().join("api")
    assert "operator" in refusal(api.send("callboard", "thanks"), "unknown_recipient")


def test_an_alias_that_left_or_is_only_configured_is_unknown(make_board):
    api, db = team(make_board({"sessions": {"later": {"inbound": "hold"}}}), "api db")
    db.leave()
    assert [verdict(api.send(to, "hi")) for to in ("db", "later")] == ["unknown_recipient"] * 2


def test_a_group_ends_with_its_last_member(make_board):
    board = make_board()
    (db,) = team(board, "db")
    db.update(groups=[])
    refusal(board.join("api").send("#team", "hi"), "unknown_group")


def test_a_send_to_oneself_is_refused(make_board):
    api = make_board().join("api")
    refusal(api.send("API", "memo"), "self_send")
    assert api.inbox() == []


@pytest.mark.parametrize("topology", ["star", "tree"])
def test_no_lead_names_the_lead_the_members_and_the_fix(make_board, topology):
    board = make_board({"groups": {"team": {"topology": topology, "lead": "tech-lead"}}})
    api, _ = team(board, "api db")
    lead = board.join("tech-lead")
    detail = refusal(api.send("#team", "hi"), "no_lead")
    assert all(word in detail for word in ("tech-lead", "api, db", "groups.team.lead"))
    lead.update(groups=["team"])
    assert reached(api.send("#team", "hi")) == ["tech-lead"]


@pytest.mark.parametrize(
    "group",
    [
        {"topology": "mesh"},
        {"topology": "ring"},
        {"topology": "pool"},
        {"topology": "star", "lead": "api"},
        {"topology": "tree", "lead": "api"},
        {"topology": "graph", "edges": {"api": ["absent"]}},
    ],
    ids=lambda group: group["topology"],
)
def test_a_group_of_one_has_no_recipients(make_board, group):
    (api,) = team(make_board({"groups": {"team": group}}), "api")
    assert "#team" in refusal(api.send("#team", "anyone?"), "no_recipients")


@pytest.mark.parametrize("topology", ["mesh", "ring", "pool"])
def test_a_configured_group_that_nobody_joined_has_no_recipients(make_board, topology):
    board = make_board({"groups": {"team": {"topology": topology}}})
    refusal(board.join("api").send("#team", "anyone?"), "no_recipients")


def test_a_closed_group_refuses_outsiders_and_names_its_members(make_board):
    board = make_board({"groups": {"team": {"open": False}}})
    api, _ = team(board, "api db")
    assert "api, db" in refusal(board.join("guest").send("#team", "hi"), "not_a_member")
    assert reached(api.send("#team", "hi")) == ["db"]


def test_only_listed_members_may_declare_a_group(make_board):
    board = make_board({"groups": {"team": {"members": ["api", "db"]}}})
    with pytest.raises(GroupNotAllowed, match=r"groups\.team\.members"):
        team(board, "guest")
    assert board.peers() == []
    guest = board.join("guest")
    with pytest.raises(GroupNotAllowed):
        guest.update(title="Member", groups=["team"])
    assert (guest.card.title, guest.card.groups) == ("", ())


def test_with_no_default_topology_only_configured_groups_exist(make_board):
    board = make_board({"default_topology": None, "groups": {"team": {"topology": "mesh"}}})
    with pytest.raises(GroupNotAllowed, match="team"):
        board.join("api", groups=["other"])
    refusal(board.join("api").send("#other", "hi"), "unknown_group")


def test_a_long_body_is_refused_whole_and_never_cut(make_board):
    api, db = team(make_board(), "api db")
    detail = refusal(api.send("db", "x" * 262_145), "too_large")
    assert "262145" in detail
    assert "262144" in detail
    assert api.send("db", "x" * 262_144).ok
    assert bodies(db) == ["x" * 262_144]


def test_size_is_the_bytes_of_body_and_data_together(make_board):
    api, _ = team(make_board({"limits": {"body_bytes": 10}}), "api db")
    assert api.send("db", "é" * 5).ok
    refusal(api.send("db", "é" * 6), "too_large")
    assert api.send("db", "12345", data=[1, 2]).ok
    refusal(api.send("db", "123456", data=[1, 2]), "too_large")


def test_a_reply_to_an_unknown_message_is_refused(make_board):
    api, db = team(make_board(), "api db")
    assert "m999" in refusal(api.send("db", "yes", reply_to="m999"), "unknown_message")
    assert db.inbox() == []


def aliases(count):
    return " ".join(f"w{n}" for n in range(count))


def test_a_group_send_may_reach_exactly_the_bound(make_board):
    assert team(make_board(), aliases(9))[0].send("#team", "hi").turns == 8


def test_a_wide_mesh_is_refused_whole_and_names_the_cheaper_shapes(make_board):
    members = team(make_board(), aliases(12))
    detail = refusal(members[0].send("#team", "hi"), "fanout")
    assert all(word in detail for word in ("wake 11", "limit is 8", "star it would wake 1", "tree"))
    assert not any(member.inbox() for member in members)


def test_no_tree_is_suggested_where_a_leads_broadcast_would_fit(make_board):
    board = make_board()
    team(board, aliases(9))
    detail = refusal(board.join("guest").send("#team", "hi"), "fanout")
    assert "star" in detail
    assert "tree" not in detail


def test_a_leads_wide_broadcast_is_refused_and_names_a_tree(make_board):
    board = make_board({"groups": {"team": {"topology": "star", "lead": "w0"}}})
    lead, member, *_ = team(board, aliases(10))
    assert "topology: tree, lead: w0" in refusal(lead.send("#team", "hi"), "fanout")
    assert member.send("#team", "hi").ok


@pytest.mark.parametrize(
    ("config", "fits"),
    [
        ({"limits": {"fanout": None}}, True),
        ({"groups": {"team": {"fanout": 11}}}, True),
        ({"groups": {"team": {"fanout": None}}}, True),
        ({"limits": {"fanout": None}, "groups": {"team": {"fanout": 10}}}, False),
    ],
)
def test_a_groups_own_bound_replaces_the_boards(make_board, config, fits):
    assert team(make_board(config), aliases(12))[0].send("#team", "hi").ok is fits


def test_a_reply_never_reaches_a_third_session(make_board):
    board = make_board()
    asker, bystander = team(board, "asker bystander")
    bystander.update(title="asker")
    board.join("expert", groups=["team"], on_message=lambda session, message: "42")
    question = asker.send("#team", "what is it?")
    board.settle()
    assert [(m.body, m.reply_to) for m in asker.inbox()] == [("42", question.id)]
    assert bodies(bystander) == ["what is it?"]
