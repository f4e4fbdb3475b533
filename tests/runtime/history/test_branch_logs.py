"""Every command that reads a log, on one whose jobs have branches."""

import subprocess

import pytest
import yaml
from branch_logs import DIFF, FAILED, PASSED, TEAM, end_tests, join_team, lead, record_jobs
from recordings import HOUR, START, cli, exported

from callboard import Runtime, audit, replay
from callboard.testing import rerun, run_scenario


@pytest.fixture
def log(tmp_path):
    return tmp_path / "team.db"


@pytest.fixture
def ids(log, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **_: pytest.fail(f"it ran {args}"))
    return record_jobs(log)


def rows(log):
    return [(j["state"], j["branch"], j["tests"]) for j in cli("jobs", log, "--json").json["jobs"]]


def test_jobs_and_log_show_the_branch_and_its_tests(log, ids):
    heading, *lines = (line.split() for line in cli("jobs", log).out.splitlines())
    assert heading[-5:-3] == ["branch", "tests"]
    mended = next(line for line in lines if line[0] == ids["mended"])
    assert mended[-2:] == [f"callboard/{ids['mended']}", "passed"]
    objects = cli("log", log, "--job", ids["mended"], "--json").objects
    facts = {"branch": "branch", "tests": "result", "branch_end": "diff"}
    assert [each[facts[each["kind"]]] for each in objects if each["kind"] in facts] == [
        *(f"callboard/{ids['mended']}", "failed", "passed", DIFF)
    ]


def test_it_replays_whole_exported_and_pruned(log, ids):
    before = rows(log)
    for cut in None, START + 1.5 * HOUR:
        assert not cut or cli("prune", log, "--before", cut, "--json").json["dropped"]
        for each in log, exported(log):
            assert (replay(each).differences, rows(each)) == ([], before)
            same = replay(each, config=TEAM)
            assert (same.difference_count, same.what_if.verdict) == (0, "no_change")
            assert audit(each).findings == ()
    with Runtime(TEAM, log=log) as board:
        end_tests(board, job := board.job(ids["due"]), PASSED)
        assert job.result(0).body == "did: d"


def test_a_what_if_with_new_mail_still_gets_its_test_results(log):
    ring = {"groups": {"team": {"topology": "ring", "order": ["lead", "scribe", "x"]}}}
    with Runtime(ring, log=log) as board:
        join_team(board)
        board.join("x", groups=["team"])
        job = board.operator.start("lead", "a clash")
        end_tests(board, job, FAILED), end_tests(board, job, PASSED)
    what_if = replay(log, config=TEAM).what_if
    assert (what_if.unknown_by, what_if.answers_lost, what_if.answers_recorded) == ({"x": 2}, 0, 3)


def test_a_what_if_whose_work_comes_later_gets_them_then(log, clock):
    with Runtime(TEAM, log=log, clock=clock) as board:
        join_team(board)
        job = board.operator.start("coder", "a clash")
        end_tests(board, job, FAILED), end_tests(board, job, PASSED)
        for _ in range(2):
            clock.advance(61)
            board.operator.send("scribe", f"it is {clock()}")
    slow = TEAM | {"sessions": {"coder": {"budget": {"cost": 0.2, "per_seconds": 60}}}}
    result = replay(log, config=slow)
    assert (result.what_if.answers_lost, result.what_if.answers_recorded) == (0, 1)
    assert result.cost.replayed == result.cost.recorded


def test_a_what_if_loses_the_jobs_that_it_stops(log, ids):
    what_if = replay(log, config=TEAM | {"job_budget": {"cost": 0.2}}).what_if
    assert ids["mended"] in [each.id for each in what_if.lost]


@pytest.mark.parametrize("config", [None, TEAM])
def test_an_unchanged_rerun_has_no_difference(log, ids, config):
    result = rerun(log, {"lead": lead}, config=config)
    assert result.differences == [], str(result)
    assert [(result.jobs[id].state, result.jobs[id].tests) for id in ids.values()] == [
        *(("done", PASSED), ("failed", FAILED), ("done", None), ("done", PASSED), ("running", None))
    ]
    assert result.notes == []
    assert rerun(log, {"lead": lead}, job=ids["mended"]).answer.body == "did: mend 1 failed"


def test_a_changed_rerun_says_that_its_test_results_are_the_logs(log, ids):
    def slower(session, message):
        session.send("lead", "a reminder", delay=30) if message.sender == "operator" else None
        return lead(session, message) if message.sender != "lead" else None

    result = rerun(log, {"lead": slower}, job=ids["follow_up"])
    assert (result.ok, result.state) == (False, "done")
    assert "has the log's test results" in str(result)
    assert "waits for tests that the log lacks" in str(rerun(log, {"lead": slower}, job=ids["due"]))


@pytest.mark.parametrize("name", ["mended", "red", "unchanged", "follow_up", "due"])
def test_an_extracted_job_has_its_branch_conflict_and_tests(log, ids, name, tmp_path):
    ran = cli("extract", log, "--job", ids[name], "-o", path := tmp_path / "job.yaml")
    assert ran.code == 0, ran.err
    assert "Not reproduced" not in path.read_text(), path.read_text()
    scenario = yaml.safe_load(path.read_text())
    job = next(j for j in cli("jobs", log, "--json").json["jobs"] if j["id"] == ids[name])
    wanted = {key: job[key] for key in ("state", "reason", "branch", "tests")}
    scenario["steps"].append({"expect": {"jobs": {"job": wanted}}})
    assert run_scenario(scenario).failures == []


def test_a_scenario_cannot_test_a_job_that_has_ended():
    start = {"start": {"from": "operator", "to": "a", "body": "go"}, "as": "job"}
    tests = {"tests": {"job": "job", "result": "passed"}, "expect": {"error": "BadArgument"}}
    sessions = {"a": {"on_message": [{"reply": "done"}]}}
    assert run_scenario({"sessions": sessions, "steps": [start, tests]}).failures == []


def test_check_shows_the_workspace_and_warns_if_nobody_has_a_worktree(tmp_path):
    (config := tmp_path / "team.yaml").write_text("workspace: {copy: [.env], test: pytest -q}")
    assert (
        "  copy: .env\n  test: pytest -q\n  warning: workspace: no job" in cli("check", config).out
    )
    assert cli("check", config, "--json").json["workspace"]["test"] == "pytest -q"
    config.write_text("agents: {api: {run: codex, worktree: true}}")
    assert "test: none, so a job is done untested" in cli("check", config).out
