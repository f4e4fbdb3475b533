"""Whatever a board decides, its records and its snapshots come back from JSON as they went in."""

import json

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from callboard.actors import commands as cmd
from callboard.actors.board import Board
from callboard.actors.messages import CALLBOARD, Mode, Reason
from callboard.core.config.board import load_config, load_inbound
from callboard.core.log import codec
from callboard.core.log.rows import from_entry, to_entry

ALIASES = ["a", "b", "c"]
texts = st.sampled_from(["", "same"]) | st.text(max_size=30)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner | texts, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
policies = st.sampled_from(["accept"] * 3 + ["hold", {"hold": ["#g"], "refuse": ["a"]}])
budgets = st.sampled_from(
    [None, None, {"turns": 4}, {"turns": 3, "per_seconds": 20}, {"cost": 0.3, "per_seconds": 20}]
)
limits = st.sampled_from(
    [
        {},
        {"mailbox": 1, "notes": 1, "held": 1, "held_seconds": 10, "dead_letters": 1},
        {"hops": 1, "thread_turns": 3, "rate_per_minute": 2, "remember": 3, "body_bytes": 20},
        dict.fromkeys(["fanout", "hops", "rate_per_minute", "duplicate_seconds", "remember"]),
    ]
)
shapes = st.sampled_from(
    [
        {"topology": "mesh", "members": ALIASES, "open": False, "fanout": None},
        {"topology": "star", "lead": "a", "fanout": 1},
        {"topology": "tree", "lead": "a", "reports_to": {"c": "b"}},
        {"topology": "ring", "order": ["c", "a"]},
        {"topology": "graph", "edges": {"a": ["b", "c"], "b": ["c"]}},
        {"topology": "pool"},
    ]
)
own = st.fixed_dictionaries({"budget": budgets, "limits": st.sampled_from([{}, {"mailbox": None}])})
CATALOG = {
    "views": {"Cart": "/cart", "Pay": "/pay/**"},
    "tools": [
        {
            "name": "begin",
            "ensure_view": "Cart",
            "input_schema": {"type": "object", "properties": {"n": {"default": None}}},
            "steps": [{"op": "click", "target": "Go"}, {"op": "navigate", "view": "Pay"}],
            "guidance": [{"tool": "pay", "reason": "finish"}],
        },
        {"name": "pay", "atomic": True},
    ],
}
configs = st.fixed_dictionaries(
    {"limits": limits, "budget": budgets, "groups": st.fixed_dictionaries({"g": shapes})},
    optional={
        "sessions": st.fixed_dictionaries({"b": own}),
        "default_topology": st.none(),
        "tools": st.just(CATALOG),
    },
).map(load_config)


def commands(state):
    """The commands that a host could give in this state."""
    alias = st.sampled_from([name for name in ALIASES if name in state.sessions] or ["operator"])
    send = st.builds(
        cmd.Send,
        alias,
        st.sampled_from([*ALIASES, "#g", "#g", "operator", "nobody"]),
        texts,
        values,
        st.sampled_from(Mode),
        key=st.sampled_from([None, None, "k"]),
    )
    keys = st.sampled_from([None, "q"])
    ask = st.builds(cmd.Send, alias, st.sampled_from(ALIASES), texts, key=keys, ask=st.just(True))
    given = [
        st.builds(cmd.Charge, alias, st.integers(0, 9), st.just(0.2), st.none() | texts),
        st.builds(cmd.Navigate, alias, st.just("/pay/x")),
        st.builds(cmd.Read, alias),
    ]
    rare = [joins(st.sampled_from(ALIASES)), st.builds(cmd.Configure, st.just(CALLBOARD), configs)]
    whole = [cmd.Restart(CALLBOARD), cmd.Shutdown(CALLBOARD)]
    mail = [cmd.Retry(dead.alias, dead.message.id) for dead in state.router.dead.values()]
    mail += [cmd.Withdraw(ask.asker, id) for id, ask in state.router.asks.items()]
    for name, session in state.sessions.items():
        if name != "operator":
            whole += [cmd.Close(name), cmd.Leave(name), cmd.Update(name, title="T", skills=("s",))]
        mail += [kind(name, id) for id in session.held for kind in (cmd.Release, cmd.Reject)]
        for message in [entry.letter.message for entry in session.mailbox][:2]:
            id = message.id
            mail += [cmd.Ack(name, (id,)), cmd.Start(name, id), cmd.Relay(name, id)]
            mail += [cmd.Finish(name, id, reply) for reply in (None, "", "a reply " * 4)]
            mail += [cmd.Fail(name, id, Reason.FAILED, "why", final) for final in (False, True)]
            mail += [cmd.Send(name, message.sender, "re", cause=id, is_reply=True)]
    kinds = [send, send, ask, st.one_of(*given), st.one_of(*rare, st.sampled_from(whole))]
    return st.sampled_from(kinds + [st.sampled_from(mail)] * 4 if mail else kinds).flatmap(same)


def same(value):
    return value


def joins(aliases):
    groups, inbound = st.just(("g",)), policies.map(load_inbound)
    return st.builds(cmd.Join, aliases, groups=groups, inbound=inbound, takeover=st.just(True))


def through_text(encoded):
    return json.loads(codec.to_text(encoded).encode())


@seed(1)
@settings(max_examples=15, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_records_and_snapshots_survive_json_and_lead_to_the_same_state(data):
    live, recovered, now = Board(), Board(), 1e9

    def run(command, at):
        if record := live.execute(command, at)[1]:
            read = codec.decode(record.n, record.at, through_text(codec.encode(record)))
            assert read == record == from_entry(record.n, record.at, to_entry(record))
            assert codec.to_text(codec.encode(read)) == codec.to_text(codec.encode(record))
            recovered.restore(read)

    run(cmd.Configure(CALLBOARD, data.draw(configs)), now)
    for alias in ALIASES:
        run(data.draw(joins(st.just(alias))), now)
    for step in range(40):
        now += data.draw(st.sampled_from([0, 0, 0, 0.1, 0.1, 11]))
        while tick := live.due(now):
            run(*tick)
        run(data.draw(commands(live._state)), now)
        assert recovered._state == live._state
        if step % 5 == 0:
            recovered = Board.from_snapshot(through_text(live.snapshot()))
            assert recovered._state == live._state


def test_a_snapshot_is_not_changed_by_what_happens_after_it():
    board = Board()
    config = load_config({"budget": {"turns": 9, "per_seconds": 60}})
    board.execute(cmd.Configure(CALLBOARD, config), 1.0)

    def work(body):
        for alias in "ab":
            board.execute(cmd.Join(alias, groups=("g", body), takeover=True), 1.0)
        for to in ("#g", "#g", "nobody"):
            board.execute(cmd.Send("a", to, body, key=body + to), 1.0)
        board.execute(cmd.Send("a", "b", body, mode=Mode.CONTEXT), 1.0)

    work("one")
    taken = board.snapshot()
    before = codec.to_text(taken)
    work("two")
    assert codec.to_text(taken) == before != codec.to_text(board.snapshot())
