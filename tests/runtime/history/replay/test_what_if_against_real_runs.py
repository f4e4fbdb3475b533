"""Scripted teams are recorded under one config, and really run under another."""

import logging
import random
from collections import Counter

import pytest

from callboard import replay
from callboard.actors import events as ev
from callboard.history import open_history
from callboard.testing import run_scenario

WORKERS = ["w1", "w2", "w3"]
EXPERTS = ["x1", "x2", "x3"]
SEEDS = range(40)


def some_rule(dice, match, calls):
    rule = {"match": match, "after": dice.choice([0, 1, 4]), "reply": "done"}
    rule |= {"check": dice.random() < 0.5, "charge": {"tokens": dice.choice([1, 3])}}
    return rule | dict(dice.sample(calls, dice.randint(min(len(calls), 1), min(len(calls), 2))))


def some_team(dice):
    """A lead gives work to alike workers and to experts, and workers consult the experts."""
    pick = dice.choice
    of_lead = [
        ("ask", {"to": pick(["#work", "#work", "x1"]), "body": "task"}),
        ("ask_all", {"to": pick(["#experts", ["x1", "w1"]]), "body": "view", "timeout": 300}),
        ("start", {"to": "#work", "body": "task", "wait": dice.random() < 0.7}),
        ("send", {"to": pick(["#experts", "#work"]), "body": "news"}),
    ]
    of_worker = [
        ("ask", {"to": pick(EXPERTS), "body": "view"}),
        ("send", {"to": pick(["#experts", "x2"]), "body": "news"}),
        ("once", "model"),
    ]
    news = {"match": "news", "charge": {"tokens": 1}}
    worker = [some_rule(dice, "task", of_worker), some_rule(dice, "view", []), news]
    lead = [some_rule(dice, f"job {n}", of_lead) for n in range(2)]
    sessions = {"lead": {"groups": ["experts"], "on_message": lead, "concurrency": pick([1, 3])}}
    sessions |= {alias: {"groups": ["work"], "on_message": worker} for alias in WORKERS}
    for alias in EXPERTS:
        rules = [some_rule(dice, "view|task", []), news]
        sessions[alias] = {"groups": ["experts"], "on_message": rules}
    steps = []
    for n in range(dice.randint(3, 5)):
        to, body = pick([("lead", "job 0"), ("lead", "job 1"), ("#work", "task")])
        terms = pick([{}, {}, {"deadline": pick([6, 15])}, {"budget": {"turns": pick([4, 8])}}])
        steps.append({"start": {"from": "operator", "to": to, "body": f"{body}, no. {n}"} | terms})
        steps += [{"wait": pick([1, 10])}] * (dice.random() < 0.4)
    return {"sessions": sessions, "steps": [*steps, {"wait": 1000}]}


def some_config(dice, changes):
    pick, anyone = dice.choice, dice.choice(["lead", *WORKERS, *EXPERTS])
    config = {"groups": {"work": {"topology": "pool"}}, "limits": {}, "sessions": {}}
    shapes = [{"topology": "ring"}, {"topology": "pool"}, {"topology": "star", "lead": "lead"}]
    budget = pick([{"tokens": pick([2, 6, 25])}, {"turns": pick([2, 6, 25])}])
    limit = pick(["hops", "thread_turns", "fanout", "mailbox", "rate_per_minute"])
    options = [
        ("groups", "work", {"topology": "pool", "members": dice.sample(WORKERS, pick([1, 2]))}),
        ("groups", "work", pick([{"topology": "mesh"}, {"topology": "star", "lead": "w1"}])),
        ("groups", "experts", pick(shapes)),
        ("limits", limit, pick([1, 2, 4, 8])),
        ("sessions", anyone, {"budget": budget}),
        ("sessions", anyone, {"inbound": pick(["hold", "refuse", {"refuse": "lead"}])}),
        (None, "budget", budget),
    ]
    for section, key, value in dice.sample(options, changes):
        (config[section] if section else config)[key] = value
    return config


def admitted(team, config):
    """The team, with those whom the config leaves out of the pool no longer declaring it."""
    members = config["groups"]["work"].get("members", WORKERS)
    left_out = {a: team["sessions"][a] | {"groups": []} for a in WORKERS if a not in members}
    return team | {"sessions": team["sessions"] | left_out}


def answered(log):
    """Ids differ between runs, so a question is known by its words and those of its first job."""
    paths, found = {}, Counter()
    with open_history(log) as history:
        for event in (event for record in history.records() for event in record.events):
            if isinstance(event, ev.Sent):
                letter, message = event.letter, event.message
                before = paths.get(letter.cause or letter.led_by or letter.parent_job, ())
                paths[message.id] = (*before, message.body)
            elif isinstance(event, ev.Answered | ev.JobAnswered):
                found[type(event), paths[event.message.reply_to]] += 1
    return found


def trials(folder, seeds):
    """For each second config: the answers that the real run lost, and the what-if."""
    for seed in seeds:
        dice = random.Random(seed)
        team, first = some_team(dice), some_config(dice, dice.choice([0, 0, 1]))
        team, log = admitted(team, first), folder / f"{seed}.db"
        run_scenario(team, first, log=log)
        for n in range(2):
            config, real = some_config(dice, dice.choice([1, 1, 2])), folder / f"{seed}-{n}.db"
            run_scenario(admitted(team, config), config, log=real)
            yield (seed, config), answered(log) - answered(real), replay(log, config).what_if


def test_a_what_if_says_so_whenever_the_real_run_loses_an_answer(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "callboard")
    seen = Counter()
    for case, lost, what_if in trials(tmp_path, SEEDS):
        assert what_if.answers_lost or not lost, (case, lost)
        assert (what_if.verdict == "loses_answers") == bool(what_if.answers_lost)
        seen[bool(lost), bool(what_if.answers_lost)] += 1
    assert seen[True, True] >= 10
    assert seen[False, True] <= seen[False, False] / 4, "too many false alarms"


@pytest.mark.parametrize(("seed", "doubt"), [(251, "race"), (521, "refused_asks")])
def test_a_loss_that_the_log_cannot_show_is_a_doubt(tmp_path, seed, doubt):
    [what_if] = [w for _, lost, w in trials(tmp_path, [seed]) if lost and not w.answers_lost]
    assert (what_if.verdict, list(what_if.doubts)) == ("cannot_tell", [doubt])
