"""Random histories of a board, checked against a plain model of who should hold what."""

from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from callboard import Runtime, events
from callboard.actors.board import Board
from callboard.core.base.clock import ManualClock

ALIASES = ["a", "b", "c", "d"]
picks = st.integers(0, 11)
policies = st.sampled_from(["accept"] * 3 + ["hold", "hold", "refuse", {"hold": ["#g"]}])
memberships = st.sampled_from([["g"], ["g"], ["g", "h"], ["h"], []])
budgets = st.sampled_from(
    [None] * 4
    + [{"turns": 6}, {"turns": 2, "per_seconds": 20}, {"tokens": 5, "per_seconds": 20}, {"cost": 1}]
)
shapes = st.sampled_from(
    [
        {"topology": "mesh"},
        {"topology": "mesh", "fanout": 2, "open": False},
        {"topology": "star", "lead": "a"},
        {"topology": "tree", "lead": "a", "reports_to": {"c": "b"}},
        {"topology": "ring", "order": ["c", "a"]},
        {"topology": "graph", "edges": {"a": ["b", "c"], "b": ["d"], "c": ["d", "a"]}},
        {"topology": "pool"},
    ]
)
limits = st.fixed_dictionaries(
    {
        "mailbox": st.integers(1, 4),
        "notes": st.integers(0, 2),
        "held": st.integers(1, 2),
        "held_seconds": st.sampled_from([None, 10]),
        "hops": st.sampled_from([32, 1]),
        "thread_turns": st.sampled_from([256, 4]),
        "rate_per_minute": st.sampled_from([60, 2]),
        "remember": st.sampled_from([1000, 3]),
        "dead_letters": st.sampled_from([100, 2]),
    }
)
configs = st.fixed_dictionaries(
    {
        "limits": limits,
        "budget": budgets,
        "groups": st.fixed_dictionaries({"g": shapes}),
        "sessions": st.fixed_dictionaries({"b": st.fixed_dictionaries({"budget": budgets})}),
    }
)


def among(items, pick):
    items = list(items)
    return items[pick % len(items)]


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock = ManualClock()
        self.board = Runtime(clock=self.clock)
        self.engine = self.board._operations.engine
        self.records = []
        self.engine.on_record.append(self.records.append)
        self.engine.on_record.append(self.follow_moves)
        self.online = {}
        self.waiting = defaultdict(set)  # by alias: the ids that outcomes put in its mailbox
        self.held = set()
        self.refused = set()
        self.wakes = {}
        self.turns = Counter()
        self.sizes = {}

    @initialize(config=configs, groups=st.tuples(*[memberships] * 4), inbound=policies)
    def open(self, config, groups, inbound):
        self.configure(config)
        for alias, declared in zip(ALIASES, groups, strict=True):
            self.join(alias, declared, inbound if alias == "c" else None)

    @rule(config=configs)
    def configure(self, config):
        self.limits = config["limits"]
        self.board.configure(config)

    @rule(alias=st.sampled_from(ALIASES), groups=memberships, inbound=policies)
    def join(self, alias, groups, inbound):
        self.online[alias] = self.board.join(alias, groups=groups, inbound=inbound, takeover=True)

    @precondition(lambda self: len(self.online) > 1)
    @rule(who=picks, for_good=st.booleans())
    def depart(self, who, for_good):
        session = self.online.pop(among(self.online, who))
        if not for_good:
            session.close()
            return
        session.leave()
        del self.waiting[session.alias]
        self.held = {(id, alias) for id, alias in self.held if alias != session.alias}

    @rule(
        sends=st.lists(
            st.tuples(
                picks,
                st.sampled_from([*ALIASES, "#g", "#g", "#g", "#h", "nobody"]),
                st.sampled_from("uvwxyz"),
                st.sampled_from(["followup", "followup", "steer", "context"]),
                st.sampled_from([None, None, None, "k"]),
            ),
            min_size=1,
            max_size=4,
        )
    )
    def send(self, sends):
        for who, to, body, mode, key in sends:
            session = among(self.online.values(), who)
            self.sent(session, session.send(to, body, mode=mode, key=key), mode)

    @rule(who=picks, which=picks, relay=st.booleans())
    def react(self, who, which, relay):
        readers = [(s, m) for s in self.online.values() for m in s.inbox()]
        if not readers:
            return
        session, message = among(readers, who * 12 + which)
        if relay:
            self.sent(session, session.relay(message), message.mode)
        else:
            self.sent(session, session.send(message.sender, "r", reply_to=message), "followup")

    @rule(who=picks, limit=st.integers(1, 3))
    def ack(self, who, limit):
        session = among(self.online.values(), who)
        mail = session.inbox(limit=limit)
        for message in mail:
            assert (message.id, session.alias) not in self.refused | self.held
            assert message.sender == "callboard" or message.id in self.waiting[session.alias]
        session.ack(*mail)
        self.waiting[session.alias] -= {message.id for message in mail}

    @precondition(lambda self: self.held)
    @rule(which=picks, release=st.booleans())
    def decide_on_held_mail(self, which, release):
        id, alias = among(sorted(self.held), which)
        if not release:
            self.board.reject(id, alias)
            self.held.remove((id, alias))
            self.refused.add((id, alias))
        elif self.admitted(self.board.release(id, alias)):
            self.held.remove((id, alias))

    @precondition(lambda self: self.board.dead_letters())
    @rule(which=picks)
    def retry(self, which):
        item = among(self.board.dead_letters(), which)
        if item.alias in self.online and item.message.sender != "callboard":
            self.admitted(self.board.retry(item.id, item.alias))

    @rule(who=picks, tokens=st.integers(0, 5), cost=st.sampled_from([0, 0.5]))
    def charge(self, who, tokens, cost):
        among(self.online.values(), who).charge(tokens, cost)

    @rule(seconds=st.sampled_from([1, 10, 61]))
    def wait(self, seconds):
        self.clock.advance(seconds)

    def sent(self, session, outcome, mode):
        if outcome.repeated:
            return
        aliases = [delivery.alias for delivery in outcome.deliveries]
        assert len(set(aliases)) == len(aliases)
        assert session.alias not in aliases
        assert not (outcome.refusal and aliases)
        assert outcome.id not in self.wakes
        routed = [e.recipients for e in self.events(events.Sent) if e.message.id == outcome.id]
        decided = [e.alias for e in self.events(events.Decided) if e.message.id == outcome.id]
        assert routed == ([tuple(aliases)] if aliases else [])
        assert decided == aliases
        self.wakes[outcome.id] = mode != "context"
        self.admitted(outcome)
        for delivery in outcome.deliveries:
            assert (delivery.status == "refused") == (delivery.reason is not None)
            if delivery.status in ("held", "refused"):
                kept = self.held if delivery.status == "held" else self.refused
                kept.add((outcome.id, delivery.alias))

    def admitted(self, outcome):
        takers = [d for d in outcome.deliveries if d.status in ("delivered", "queued")]
        for delivery in takers:
            assert (delivery.status == "delivered") == (delivery.alias in self.online)
            self.waiting[delivery.alias].add(outcome.id)
            self.turns[delivery.alias] += self.wakes[outcome.id]
        assert outcome.turns == len(takers) * self.wakes[outcome.id]
        return bool(takers)

    def follow_moves(self, record):
        for dropped, rerouted in pairwise(record.events):
            if type(dropped) is events.Dropped and dropped.reason == "moved":
                self.waiting[dropped.alias].remove(rerouted.id)
                self.waiting[rerouted.alias].add(rerouted.id)

    def events(self, kind):
        return [e for record in self.records for e in record.events if type(e) is kind]

    def sessions(self):
        return self.engine.board._state.sessions.items()

    @invariant()
    def mailboxes_hold_exactly_what_was_delivered_and_not_acknowledged(self):
        for alias, session in self.sessions():
            mail = {e.letter.message.id for e in session.mailbox if not e.letter.is_notice}
            assert mail == self.waiting[alias]
            assert not {(id, alias) for id in mail} & self.refused

    @invariant()
    def held_mail_stays_until_it_is_decided_or_expires(self):
        self.held -= {
            (e.message.id, e.alias) for e in self.events(events.Dropped) if e.reason == "expired"
        }
        assert {(item.id, item.alias) for item in self.board.held()} == self.held
        if seconds := self.limits["held_seconds"]:
            assert all(self.clock() < item.message.at + seconds for item in self.board.held())

    @invariant()
    def nothing_grows_past_its_bound(self):
        """A lowered bound drops nothing, so a size may stay above it, but never grow there."""
        before, self.sizes = self.sizes, {}
        for alias, session in self.sessions():
            letters = [entry.letter for entry in session.mailbox]
            waking = sum(letter.wakes for letter in letters)
            notices = sum(letter.is_notice for letter in letters)
            sizes = {
                "mailbox": waking - notices,
                "notes": len(letters) - waking,
                "held": len(session.held),
            }
            for name, size in sizes.items():
                assert size <= max(self.limits[name], before.get((alias, name), 0))
                self.sizes[alias, name] = size
            room = max(self.limits["mailbox"], sizes["mailbox"]) + 1
            assert waking <= max(room, before.get((alias, "waking"), 0))
            self.sizes[alias, "waking"] = waking
        assert len(self.board.dead_letters()) <= self.limits["dead_letters"]

    @invariant()
    def the_ledger_equals_the_deliveries(self):
        expected = self.turns.copy()
        for event in self.events(events.Decided):
            if event.message.sender == "callboard":
                expected[event.alias] += event.turns
        usage = self.board.usage()
        assert {a: usage.sessions[a].turns for a in ALIASES} == {a: expected[a] for a in ALIASES}
        assert usage.turns == expected.total()

    def teardown(self):
        try:
            self.check_the_record()
        finally:
            self.board.close()

    def check_the_record(self):
        pass


class Restored(Histories):
    def check_the_record(self):
        fresh = Board()
        for record in self.records:
            fresh.restore(record)
        assert fresh._state == self.engine.board._state


class Replayed(Histories):
    def check_the_record(self):
        fresh = Board()
        for record in self.records:
            assert fresh.execute(record.command, record.at, record.n)[1] == record


def run(machine, number, examples):
    options = settings(
        max_examples=examples,
        stateful_step_count=40,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(number)(lambda: machine()), settings=options)


@pytest.mark.parametrize("number", [1, 2])
def test_verdicts_bounds_and_ledger_hold_in_any_history(number):
    run(Histories, number, 25)


def test_applying_the_recorded_events_rebuilds_the_state():
    run(Restored, 3, 20)


def test_executing_the_recorded_commands_decides_the_same_again():
    run(Replayed, 4, 20)
