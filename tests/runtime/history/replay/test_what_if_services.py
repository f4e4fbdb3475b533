"""What-ifs on logs with accounts, conversations, approvals and schedules."""

import logging
import random
from collections import Counter

import pytest
from shop import CONFIG, record_shop, start

from callboard import replay
from callboard.testing import run_scenario

POOL = {"groups": {"desks": {"topology": "pool"}}}
CALL = {"check": True, "once": "model", "after": 5, "charge": {"cost": 1}}


def budget(**limits):
    return POOL | {"accounts": {"*": {"budget": limits}}}


def some_service(dice):
    rules = [
        {"match": "long", "do": [CALL, CALL | {"once": "again"}], "reply": "done"},
        CALL | {"match": "chat", "conversation": {"add": {"turns": 1}}, "reply": "done"},
    ]
    desk = {"groups": ["desks"], "on_message": rules, "concurrency": dice.choice([1, 3])}
    steps = []
    for n in range(dice.randint(4, 8)):
        names = {"account": dice.choice("ab"), "conversation": dice.choice("xy")}
        steps.append(start(f"{dice.choice(['long', 'chat'])} {n}", to="#desks", **names))
        steps += [{"wait": dice.choice([2, 7, 30])}] * (dice.random() < 0.5)
    return {"sessions": {"d1": desk, "d2": desk}, "steps": [*steps, {"wait": 2000}]}


def some_budget(dice):
    limit = dice.choice([{"cost": dice.randint(1, 6)}, {"turns": dice.randint(1, 4)}])
    return budget(**limit, **dice.choice([{}, {"per_seconds": 100}]))


def done(result):
    return sum(each.kind == "job_end" and each.facts["state"] == "done" for each in result.entries)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    log = tmp_path_factory.mktemp("shop") / "shop.db"
    return log, record_shop(log)[1]


def test_its_own_config_changes_nothing_and_an_approval_is_one_answer(shop):
    result = replay(shop[0], CONFIG)
    assert (result.what_if.verdict, result.difference_count) == ("no_change", 0)
    assert result.what_if.answers_recorded == 6 + 3


def test_a_tighter_account_loses_its_later_jobs_and_no_others(shop):
    result = replay(shop[0], CONFIG | {"accounts": {"*": {"budget": {"cost": 2}}}})
    lost = [each.body for each in result.what_if.lost if each.kind == "job"]
    assert lost == ["any news?", "refund these"]  # which was approved once the budget was spent
    assert (result.cost.recorded, result.cost.replayed) == (6, 5)


def test_a_start_that_only_the_record_refused_is_a_doubt(shop):
    what_if = replay(shop[0], CONFIG | {"accounts": {}}).what_if
    assert (what_if.verdict, list(what_if.doubts)) == ("cannot_tell", ["new_work"])


def test_a_schedule_that_is_gone_loses_its_jobs_and_another_is_a_doubt(shop):
    lost = replay(shop[0], CONFIG | {"schedules": {}}).what_if.lost
    assert [(each.body, each.reason) for each in lost] == [("sum up", "not_scheduled")]
    hourly = {"nightly": CONFIG["schedules"]["nightly"] | {"cron": "0 * * * *"}}
    what_if = replay(shop[0], CONFIG | {"schedules": hourly}).what_if
    assert (what_if.verdict, list(what_if.doubts)) == ("cannot_tell", ["schedules"])


@pytest.mark.parametrize(("window", "lost", "cost"), [({}, 2, 1), ({"per_seconds": 100}, 0, 3)])
def test_a_halted_job_holds_up_its_conversation_until_the_budget_frees(
    tmp_path, window, lost, cost
):
    service = some_service(random.Random(0))
    names = {"to": "#desks", "account": "a", "conversation": "x"}
    service["steps"] = [start("long", **names), start("chat", **names), {"wait": 1000}]
    run_scenario(service, POOL, log=tmp_path / "log")
    config = budget(cost=1, **window)
    result, real = replay(tmp_path / "log", config), run_scenario(service, config)
    assert (result.what_if.jobs_lost, result.cost.replayed) == (lost, cost)
    assert (2 - done(real), real.usage.cost) == (lost, cost)


def test_a_what_if_under_another_account_budget_agrees_with_a_real_run(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "callboard")
    seen = Counter()
    for seed in range(40):
        dice, log = random.Random(seed), tmp_path / f"{seed}.db"
        service, first = some_service(dice), dice.choice([POOL, POOL, some_budget(dice)])
        recorded = run_scenario(service, first, log=log)
        same = replay(log, first).what_if
        assert (replay(log).ok, same.verdict, same.moved_tasks) == (True, "no_change", 0), seed
        config = some_budget(dice)
        real, result = run_scenario(service, config), replay(log, config)
        loses, what_if = done(real) < done(recorded), result.what_if
        assert what_if.answers_lost or what_if.doubts or not loses, seed
        if what_if.verdict in ("saves", "no_change"):
            assert real.usage.cost <= what_if.ranges["cost"].high, seed
        seen[loses, bool(what_if.answers_lost)] += 1
    assert seen[True, True] >= 10
    assert seen[False, True] <= seen[False, False] / 4, "too many false alarms"
