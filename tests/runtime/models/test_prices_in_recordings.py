"""`prices` and `unpriced` in the what-if, a rerun, a scenario and an extract."""

import json

import pytest
from hosting import PATIENCE
from model_calls import PRICED, PRICES, UNPRICED, calls
from replaying import pair

from callboard import Runtime, replay
from callboard.history import open_history
from callboard.testing import rerun, run_scenario
from callboard.testing.extract.scenario import extract_scenario

CAPPED = {"budget": {"cost": 1}}
FREE = {"prices": {"homemade": {"input": 0, "output": 0}}}


@pytest.fixture
def record(tmp_path):
    def record(config, *made, in_job=True, check_first=False, name="team.db"):
        with Runtime(config, log=tmp_path / name, durability="process") as board:
            board.join("coder", on_message=calls(*made, check_first=check_first))
            api = board.join("api")
            (api.start if in_job else api.send)("coder", "go")
            board.settle(PATIENCE)
        return tmp_path / name

    return record


@pytest.mark.parametrize("in_job", [True, False])
@pytest.mark.parametrize(
    ("recorded", "wanted"),
    [
        ({}, PRICES),
        ({}, CAPPED),
        ({}, CAPPED | PRICES),
        (CAPPED | PRICES, CAPPED),
        (CAPPED | FREE, CAPPED | PRICES),
        (CAPPED, CAPPED),
    ],
)
def test_a_what_if_costs_what_a_real_run_under_its_config_does(record, recorded, wanted, in_job):
    made = [UNPRICED] * 5
    what_if = replay(record(recorded, *made, in_job=in_job), wanted)
    real = replay(record(wanted, *made, in_job=in_job, name="real.db"))
    assert what_if.tokens.replayed == real.tokens.recorded
    assert what_if.cost.replayed == pytest.approx(real.cost.recorded)


def test_a_what_if_says_that_an_answer_is_lost_for_want_of_a_price(record):
    assert replay(record({}, UNPRICED, UNPRICED), CAPPED).what_if.lost_by_reason == {"unpriced": 1}


def test_a_what_if_keeps_the_cost_of_a_model_whose_price_it_does_not_change(record):
    was, now = pair(replay(record({}, PRICED, UNPRICED), PRICES).cost)
    assert (was > 0, now - was) == (True, pytest.approx(0.4))


@pytest.mark.parametrize("in_job", [True, False])
@pytest.mark.parametrize("check_first", [True, False])
def test_a_what_if_doubts_its_cost_where_a_price_lets_work_go_on(record, in_job, check_first):
    log = record(CAPPED, UNPRICED, UNPRICED, in_job=in_job, check_first=check_first)
    assert "new_work" in replay(log, CAPPED | PRICES).what_if.doubts
    assert replay(log, CAPPED).what_if.doubts == {}


@pytest.mark.parametrize("check_first", [True, False])
def test_a_rerun_stops_where_the_record_had_no_price_unless_its_config_has_one(record, check_first):
    log = record(CAPPED, UNPRICED, check_first=check_first)
    handlers = {"idle": lambda session, message: None}  # coder is played from the log
    with Runtime(log=log) as board:
        board.join("idle", on_message=handlers["idle"])
        board.operator.send("idle", "hello")
        board.settle(PATIENCE)
    same, priced = rerun(log, handlers), rerun(log, handlers, config=CAPPED | PRICES)
    assert (same.ok, [job.reason for job in same.jobs.values()]) == (True, ["unpriced"])
    (job,) = priced.jobs.values()
    assert (job.reason, job.usage.cost) == (None, 0 if check_first else 0.4)


@pytest.mark.parametrize(
    ("config", "check_first", "expected"),
    [
        (CAPPED, True, "unpriced"),
        (CAPPED, False, "unpriced"),
        (CAPPED | PRICES, False, "prices:"),
        ({}, False, "cache_read: 700"),
    ],
)
def test_an_extract_ends_as_its_record_did(record, tmp_path, config, check_first, expected):
    with open_history(record(config, PRICED, UNPRICED, check_first=check_first)) as history:
        extracted = extract_scenario(history, "m4", is_job=True)
    (path := tmp_path / "job.yaml").write_text(extracted.text)
    assert (extracted.notes, run_scenario(path).failures) == ([], [])
    assert expected in extracted.text


CALL = {"model": "homemade", "input": 200, "output": 100}


@pytest.mark.parametrize(
    ("prices", "rule", "job", "usage"),
    [
        ({}, {"charge": CALL}, "failed", {"unpriced": 300, "cost": 0}),
        ({}, {"check": {"model": "homemade"}, "charge": CALL}, "failed", {"tokens": 0}),
        ({}, {"charge": CALL | {"cost": 0.1, "tokens": 310}}, "done", {"cost": 0.1, "tokens": 310}),
        (PRICES, {"check": {"model": "homemade"}, "charge": CALL}, "done", {"cost": 0.4}),
        (PRICES, {"charge": CALL | {"cost": 0.1}}, "done", {"cost": 0.4, "output": 100}),
        (PRICES, {"charge": {"model": "homemade", "tokens": 9}}, "done", {"cost": 0}),
    ],
)
def test_a_scenario_prices_a_charge_that_splits_its_tokens(tmp_path, prices, rule, job, usage):
    scenario = {
        "config": CAPPED | prices,
        "sessions": {"api": {}, "coder": {"on_message": [rule | {"reply": "written"}]}},
        "steps": [
            {"start": {"from": "api", "to": "coder", "body": "go"}, "as": "job"},
            {"settle": None},
            {"expect": {"jobs": {"job": {"state": job}}, "usage": usage}},
        ],
    }
    (path := tmp_path / "scenario.json").write_text(json.dumps(scenario))
    assert [str(failure) for failure in run_scenario(path).failures] == []
