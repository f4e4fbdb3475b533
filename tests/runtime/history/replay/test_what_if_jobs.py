"""What-ifs of logs with jobs, state, deferred sends and `ask_all`."""

import random

import pytest
from replaying import STAR, pair

from callboard import replay
from callboard.core.config.board import load_config
from callboard.history import open_history
from callboard.history.replay.what_if.run import WhatIfReplay
from callboard.testing import run_scenario

ALIASES = "abcd"
SHAPES = [{"topology": name} for name in ("mesh", "ring", "pool")]
SHAPES.append({"topology": "star", "lead": "a"})


def some_config(dice):
    pick = dice.choice
    return {
        "limits": {"hops": pick([2, 4]), "thread_turns": 25, "mailbox": pick([3, 50, 50])},
        "groups": {"g": pick(SHAPES)},
        "job_budget": {"turns": pick([2, 100])},
        "sessions": {
            "b": {"budget": pick([None, {"tokens": 5, "per_seconds": 20}])},
            "c": {"inbound": pick(["accept", "accept", "hold", {"refuse": "a"}])},
        },
    }


def some_call(dice, kind):
    pick = dice.choice
    options = {
        "send": {
            "delay": pick([None, None, 4]),
            "expires": pick([None, None, 2]),
            "question": pick([False, False, True]),
        },
        "ask": {"timeout": pick([2, 30])},
        "ask_all": {"to": pick(["#g", ["b", "c"]]), "timeout": 9, "need": pick([1, 3])},
        "start": {"budget": pick([{}, {"turns": 4}, {"tokens": 5}]), "deadline": pick([8, 90])},
    }
    return {"to": pick([*ALIASES, "#g", "#g"]), "body": f"t{dice.randrange(4)}"} | options[kind]


def some_rule(dice):
    actions = {kind: some_call(dice, kind) for kind in ("send", "ask", "ask_all", "start")}
    actions["start"]["wait"] = dice.random() < 0.5
    actions |= {"check": True, "relay": True, "once": "model"}
    actions["state"] = {"add": {"n": 1}, "append": {"log": "x"}}
    reply = {"body": f"t{dice.randrange(4)}", "data": 1, "final": dice.random() < 0.6}
    ending = dice.choice([{"reply": reply}] * 4 + [{}, {"retry_later": 3}, {"fail": True}])
    rule = {"times": 4, "after": dice.choice([0, 1, 3]), "charge": {"tokens": 2}}
    return rule | dict(dice.sample(list(actions.items()), 3)) | ending


def some_scenario(dice):
    def session():
        rules = [some_rule(dice) | {"match": f"t{dice.randrange(4)}|t0"} for _ in range(4)]
        return {"groups": ["g"], "concurrency": dice.choice([1, 3]), "on_message": rules}

    steps, labels = [], []
    for n in range(30):
        alias = dice.choice(ALIASES)
        match dice.randrange(15):
            case 0 | 1 | 2:
                labels.append(f"job{n}")
                start = some_call(dice, "start") | {"from": "operator", "to": alias}
                steps.append({"start": start, "as": labels[-1]})
            case 3 if labels:
                steps.append({"cancel": labels[-1]})
            case 4:
                steps += [{"pause": alias}, {"wait": 2}, {"resume": alias}]
            case 5:
                steps.append(dice.choice([{"withdraw": alias}, {"release": "c"}]))
            case 6:
                steps += [{"close": alias}, {"wait": 1}, {"join": {"alias": alias} | session()}]
            case 7 | 8:
                kind = dice.choice(["send", "send", "ask_all"])
                steps.append({kind: some_call(dice, kind) | {"from": alias}})
            case 9 | 10 | 11 if labels:
                retry = {"job": dice.choice(labels[-2:]), "budget": {"turns": 20, "tokens": 50}}
                steps += [{"wait": dice.choice([1, 10])}, {"retry": retry}]
            case _:
                steps.append({"wait": dice.choice([1, 5])})
    return {"sessions": {a: session() for a in ALIASES}, "steps": [*steps, {"wait": 2000}]}


def what_if_state(log, config):
    with open_history(log) as history:
        run = WhatIfReplay(history.base(), load_config(config))
        for record in history.records():
            run.feed(record)
        run.finish()
    return run.board._state


@pytest.mark.parametrize("seed", range(12))
def test_a_what_if_of_jobs_is_exact_under_its_own_config_and_sound_under_others(log, seed):
    dice = random.Random(seed)
    config = some_config(dice)
    usage = run_scenario(some_scenario(dice), config, log=log).usage
    exact, same = replay(log, until=10**9), replay(log, config, until=10**9)
    assert exact.differences == same.differences == []
    assert (same.sessions, same.state) == (exact.sessions, exact.state)
    price = same.what_if
    assert (price.unheard_by, price.unknown_by, price.dropped_sends) == ({}, {}, 0)
    for other in (some_config(dice) for _ in range(3)):
        result = replay(log, other)
        assert result.turns.recorded == usage.turns
        assert result.tokens.replayed <= usage.tokens
        state = what_if_state(log, other)
        assert (state.router.asks, state.router.jobs.running) == ({}, {})
        assert not state.router.deferred or state.sessions["c"].held
        for alias in ALIASES:
            assert len(state.sessions[alias].mailbox) <= len(exact.state.mailboxes[alias])
        for name in state.router.steps.keys() - state.router.shelf.jobs.keys():
            alias, _, id = name.partition(" ")
            assert state.sessions[alias].mailbox.get(id)
        assert not any(session.mailbox.running for session in state.sessions.values())


def record(log, steps, config=None, **rules):
    sessions = {alias: {"groups": ["team"], "on_message": each} for alias, each in rules.items()}
    scenario = {"config": config or {}, "sessions": sessions, "steps": [*steps, {"wait": 100}]}
    assert run_scenario(scenario, log=log).ok


def start(to, **options):
    return {"start": {"from": "operator", "to": to, "body": "go", **options}}


WORKER = [{"charge": {"tokens": 10}, "state": {"append": {"log": 1}}, "after": 1, "reply": "ok"}]


def test_each_part_of_an_ask_all_is_followed_by_its_recipient_and_not_by_its_id(log):
    asker = [{"ask_all": {"to": "#team", "body": "well?"}, "reply": "done"}]
    record(log, [start("db")], api=WORKER, db=asker, lead=WORKER)
    star = replay(log, STAR)
    assert (pair(star.turns), pair(star.tokens)) == ((5, 3), (20, 10))
    assert (star.what_if.unheard_by, star.what_if.unknown_by) == ({"api": 1, "db": 1}, {})


def test_a_child_job_and_a_delayed_send_are_dropped_with_the_message_that_was_handled(log):
    api = [{"start": {"to": "db", "body": "a"}, "send": {"to": "db", "body": "b", "delay": 5}}]
    send = {"send": {"from": "db", "to": "#team", "body": "go"}}
    record(log, [send], api=api, db=[{"charge": {"tokens": 1}}], lead=[])
    star = replay(log, STAR)
    assert (pair(star.turns), pair(star.tokens)) == ((4, 1), (2, 0))
    assert star.what_if.dropped_sends == 2
    assert [each.reason for each in star.what_if.unheard] == ["not_routed", "dropped", "dropped"]


def test_a_job_stays_open_for_mail_that_comes_sooner_than_in_the_record(log):
    asker = [{"match": "go", "send": {"to": "#team", "body": "news"}}]
    api = [{"after": 1, "charge": {"tokens": 3}, "send": {"to": "lead", "body": "seen"}}]
    lead = [{"match": "news", "after": 1, "relay": True}]
    record(log, [start("db")], STAR, api=api, db=asker, lead=lead)
    mesh = replay(log, {}, until=10**9)
    (job,) = mesh.state.usage.jobs.values()
    assert (pair(mesh.turns), job.turns, job.tokens) == ((4, 4), 4, 3)


def test_nothing_comes_of_mail_whose_job_a_wider_topology_stops(log):
    asker = [{"match": "go", "send": {"to": "#team", "body": "news"}}]
    steps = [start("db", budget={"turns": 2})]
    record(log, steps, STAR, api=[], db=asker, lead=[{"charge": {"tokens": 3}}])
    mesh = replay(log, {})
    assert (pair(mesh.turns), pair(mesh.tokens)) == ((2, 1), (3, 0))
    assert [(each.aliases, each.reason) for each in mesh.what_if.unheard] == [(("lead",), "budget")]
