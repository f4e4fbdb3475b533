"""Logs and exports that format 2 wrote. Every later version must open them, and end their jobs."""

import json
import shutil
from pathlib import Path

import pytest
from brokers import Broker, drained
from format_2_teams import (
    DAY,
    FRAMEWORKS,
    HOUR,
    TAGS,
    TEAMS,
    Agents,
    Branches,
    Team,
    approve,
    join,
    later,
    rerun_of,
    sends,
    what_if_of,
)
from hosting import PATIENCE, eventually, on_a_loop
from logfiles import engine_of, sql
from recordings import cli

import callboard
from callboard import AsyncRuntime, Runtime
from callboard.history import open_history
from callboard.testing import run_scenario
from callboard.testing.extract.scenario import extract_scenario

SAMPLES = Path(__file__).with_name("2")
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
LOGS = sorted(file.stem for file in SAMPLES.glob("*.db"))
FILES = sorted(file.name for file in SAMPLES.iterdir() if file.suffix != ".json")
RERUN = [
    pytest.param(name + end, marks=[pytest.mark.integration] if name == "agents" else [])
    for name in TEAMS
    for end in ("", "-pruned", "-finished")
]
SHIPPED = (
    "outline, draft, risks, plan, invoice 🎭 is number 2, built docs, built wheel (yes), notes"
)


def copied(folder, name, *, snapshot=True):
    log = Path(shutil.copy(SAMPLES / f"{name}.db", folder / f"{name}-{snapshot}.db"))
    if not snapshot:
        sql(log, "DELETE FROM snapshots WHERE role = 'latest'")
    return log


@pytest.fixture(params=["whole", "whole, no snapshot", "pruned", "pruned, no snapshot"])
def sample(request, tmp_path):
    end = "-pruned" if "pruned" in request.param else ""
    return lambda name: copied(tmp_path, name + end, snapshot="," not in request.param)


@pytest.fixture
def clock():
    return later()


@pytest.fixture
def board(sample, clock):
    board = Runtime(log=sample("team"), clock=clock)
    yield board
    board.close(0)


def for_each_run(*pairs):
    return sorted((f"{name}-{tag}", what) for tag in TAGS for name, what in pairs)


def started_by(board, starter):
    return [board.job(job.id) for job in board.jobs() if job.starter == starter]


def endings(board, starter):
    return [(job.status().state, job.status().reason) for job in started_by(board, starter)]


@pytest.mark.parametrize("name", LOGS)
def test_each_log_is_format_2_with_a_snapshot_and_records_after_it(tmp_path, name):
    log = copied(tmp_path, name)
    assert sql(log, "PRAGMA user_version") == [(2,)]
    query = "SELECT role FROM snapshots WHERE n < (SELECT max(n) FROM records) ORDER BY n"
    assert sql(log, query) == [("base",)] * ("pruned" in name) + [("latest",)]


@pytest.mark.parametrize("name", FILES)
def test_each_file_is_applied_whole_and_none_of_it_counts_as_checked(tmp_path, name):
    result = callboard.replay(shutil.copy(SAMPLES / name, tmp_path))
    assert (result.differences, result.applied, result.checked) == ([], result.commands, 0)


def test_replay_says_how_many_commands_it_did_not_check(tmp_path):
    log = copied(tmp_path, "team")
    old = json.loads(cli("replay", log, "--json").out)["applied"]
    assert f"not checked: {old} commands applied" in (text := cli("replay", log).out)
    assert "no differences" not in text
    assert "may come from the rules" in cli("replay", log, "--config", "mesh").out
    Runtime(log=log, clock=later()).close(0)
    new = json.loads(cli("replay", log, "--json").out)["checked"]
    told = f"no differences in {new} commands, and {old} more applied unchecked"
    assert told in cli("replay", log).out


@pytest.mark.parametrize("name", LOGS)
def test_a_log_and_its_export_hold_the_same_events(tmp_path, name):
    logged = list(callboard.read_log(copied(tmp_path, name)))
    assert logged == list(callboard.read_log(SAMPLES / f"{name}.jsonl"))
    whole = list(callboard.read_log(SAMPLES / f"{name.removesuffix('-pruned')}.jsonl"))
    assert logged == whole[-len(logged) :]


@pytest.mark.parametrize("name", TEAMS)
def test_recovery_from_a_snapshot_and_from_the_records_reach_the_same_state(tmp_path, name):
    states = []
    for stem in (name, f"{name}-pruned"):
        for snapshot in (True, False):
            with Runtime(log=copied(tmp_path, stem, snapshot=snapshot), clock=later()) as board:
                states.append(engine_of(board).board._state)
    assert states[1:] == [states[0]] * 3


@pytest.mark.parametrize("tag", TAGS)
def test_ended_jobs_keys_state_and_dead_letters_are_recovered(board, tag):
    ended = [("done", None), ("cancelled", "cancelled"), ("failed", "failed")]
    assert endings(board, f"api-{tag}") == ended + [("running", None)] * 4
    api, jobs = board.join(f"api-{tag}"), started_by(board, f"api-{tag}")
    answer = api.start(f"clerk-{tag}", "order", key="clerk order").result(PATIENCE)
    assert (answer.body, answer.data) == ("order 🎭 is number 1", {"rows": [1, 2.5, None]})
    assert api.start(f"sleeper-{tag}", "rest", key="sleeper rest").id == jobs[-1].id
    assert dict(board.join(f"clerk-{tag}").state) == {"count": 2}
    dead = [each.message for each in board.dead_letters() if each.alias == f"payer-{tag}"]
    assert [(m.body, m.job) for m in dead] == [("order 7", jobs[2].id), ("order 8", None)]


@pytest.mark.parametrize(
    "store", ["default", pytest.param("postgres", marks=pytest.mark.integration)]
)
def test_running_jobs_finish_and_no_step_or_send_is_made_again(sample, clock, optional_log):
    log, team = sample("team"), Team()
    if url := optional_log():
        assert cli("copy", log, url).code == 0
        log = url
    before = len(sends(log))
    with Runtime(log=log, clock=clock) as board:
        sessions = join(board, team.handlers())
        board.settle(PATIENCE, allow_waiting=True)
        assert len(approve(board)) == 4
        board.settle(PATIENCE)
        assert sessions["audit-two"].state["heard"] == ["shipping"]
        clock.advance(HOUR)
        board.settle(PATIENCE)
        for tag in TAGS:
            jobs = started_by(board, f"api-{tag}")[3:]
            assert [job.result(PATIENCE).body for job in jobs] == [
                SHIPPED,
                "checked production, deployed (yes)",
                "the coder says: patch for the login",
                "woke up",
            ]
            assert [job.status().usage.cost for job in jobs] == [2, 0.5, 0.5, 0]
            assert endings(board, f"api-{tag}")[3:] == [("done", None)] * 4
            assert endings(board, f"ship-{tag}") == [("done", None)] * 2
            assert sessions[f"audit-{tag}"].state["heard"] == ["shipping", "an hour later"]
            assert dict(sessions[f"ship-{tag}"].state) == {"shipped": "release"}
        assert not board.usage().refusals
    assert sorted(team.ran) == for_each_run(
        ("coder", "patch for the login"), ("deployer", "deployed"), ("ship", "notes")
    )
    assert sorted(s for s in sends(log)[before:] if s[0] != "operator") == for_each_run(
        ("api", "an hour later"),
        ("builder", "built wheel (yes)"),
        ("coder", "patch for the login"),
        ("deployer", "checked production, deployed (yes)"),
        ("lead", "the coder says: patch for the login"),
        ("ship", SHIPPED),
        ("sleeper", "wake up"),
        ("sleeper", "woke up"),
    )
    assert not callboard.replay(log).differences


def test_a_running_job_keeps_its_deadline(board, clock):
    clock.advance(DAY - HOUR)
    assert [endings(board, f"api-{tag}")[3] for tag in TAGS] == [("running", None)] * 2
    clock.advance(HOUR)
    for tag in TAGS:
        assert endings(board, f"api-{tag}")[3] == ("failed", "deadline")
        assert endings(board, f"ship-{tag}")[1] == ("cancelled", "cancelled")


@pytest.mark.parametrize(
    ("charge", "starter", "place"), [({"cost": 3.25}, "api", 3), ({"tokens": 900}, "ship", 1)]
)
def test_a_running_job_and_its_child_keep_what_is_left_of_their_budgets(
    board, charge, starter, place
):
    join(board, Team().handlers())
    board.settle(PATIENCE, allow_waiting=True)
    approve(board, data=charge)
    board.settle(PATIENCE)
    for tag in TAGS:
        assert endings(board, f"{starter}-{tag}")[place] == ("failed", "budget")


@on_a_loop
async def test_parallel_branches_each_get_their_own_results(sample):
    log, team = sample("branches"), Branches()
    async with AsyncRuntime(log=log, clock=later()) as board:
        for alias, handler in team.handlers().items():
            await board.join(alias, on_message=handler)
        await board.settle(PATIENCE, allow_waiting=True)
        for question in await board.operator.inbox():
            await board.operator.send(question.sender, "yes", reply_to=question)
        for tag in TAGS:
            api = await board.join(f"api-{tag}")
            job = await api.start(f"research-{tag}", "animals", key="animals")
            answer = await job.result()
            assert answer.body == "ants: notes on ants; bees: notes on bees; cats: notes on cats"
    assert sorted(team.ran) == for_each_run(("research", "on bees"), ("research", "notes on bees"))
    assert not callboard.replay(log).differences


@pytest.mark.integration
def test_an_adapter_keeps_its_memory_and_makes_no_finished_call_again(sample):
    log, team = sample("agents"), Agents(lambda alias: [f"{alias} refunded it"])
    before = len(sends(log))
    with Runtime(log=log, clock=later()) as board:
        board.mount(team.views())
        join(board, team.handlers())
        board.settle(PATIENCE, allow_waiting=True)
        assert len(approve(board)) == 6
        board.settle(PATIENCE)
        for tag in TAGS:
            for name, job in zip(FRAMEWORKS, started_by(board, f"api-{tag}"), strict=True):
                assert job.result(PATIENCE).body == f"{name}-{tag} refunded it"
                assert (job.status().state, job.status().usage.tokens) == ("done", 6 * 110)
    assert sorted(team.ran) == for_each_run(*((name, "refunded") for name in FRAMEWORKS))
    assert sorted(s for s in sends(log)[before:] if s[0] != "operator") == sorted(
        (alias, f"{alias} refunded it") for alias in team.scripts
    )
    for script in team.scripts.values():
        ((history, tools),) = script.seen
        assert "refund" in tools
        for words in ("order 7", "I asked stock", "it came back", "30 euros", "approved: yes"):
            assert words in history
    assert not callboard.replay(log).differences


@pytest.mark.integration
@pytest.mark.parametrize("snapshot", [True, False])
def test_jobs_that_span_two_nodes_finish(tmp_path, clock, snapshot):
    team, logs = Team(), [copied(tmp_path, f"node-{name}", snapshot=snapshot) for name in "ab"]
    with (
        Broker(tmp_path) as broker,
        Runtime(log=logs[0], node="a", clock=clock, cluster=broker.url) as a,
        Runtime(log=logs[1], node="b", clock=clock, cluster=broker.url) as b,
    ):
        for tag in TAGS:
            join(a, {f"lead-{tag}": team.lead, f"near-{tag}": team.coder})
            join(b, {f"far-{tag}": team.coder})
        for board in (a, b):
            board.settle(PATIENCE, allow_waiting=True)
            assert len(approve(board)) == 2
        jobs = [board.job(job.id) for board in (a, b) for job in board.jobs()]
        answers = [job.result(PATIENCE).body for job in jobs]
        assert answers == ["the coder says: patch for a risky fix (yes)"] * 4
        eventually(lambda: all(job.status().state == "done" for job in jobs))
        drained(a, b)
        assert ([job.status().usage.cost for job in jobs], team.ran) == ([0.5] * 4, [])
    assert not any(callboard.replay(log).differences for log in logs)


@pytest.mark.integration
@pytest.mark.parametrize("node", "ab")
def test_a_nodes_snapshot_and_its_records_reach_the_same_state(tmp_path, node):
    def recovered(snapshot):
        (folder := tmp_path / str(snapshot)).mkdir()
        log = copied(folder, f"node-{node}", snapshot=snapshot)
        with (
            Broker(folder) as broker,
            Runtime(log=log, node=node, clock=later(), cluster=broker.url) as board,
        ):
            return engine_of(board).board._state

    assert recovered(True) == recovered(False)


@pytest.mark.parametrize("code", ["unchanged", "changed"])
@pytest.mark.parametrize("name", RERUN)
def test_rerun_gives_what_it_gave(name, code):
    team = TEAMS[name.partition("-")[0]](changed=code == "changed")
    assert rerun_of(SAMPLES / f"{name}.jsonl", team) == EXPECTED[f"{name} {code}"]


@pytest.mark.parametrize("name", [each.values[0] for each in RERUN])
def test_the_what_if_gives_what_it_gave(name):
    assert what_if_of(SAMPLES / f"{name}.jsonl") == EXPECTED[f"{name} what-if"]


@pytest.mark.parametrize("name", TEAMS)
def test_each_job_is_extracted_as_a_scenario_that_passes(tmp_path, name):
    jobs = EXPECTED[f"{name}-finished unchanged"]["jobs"]
    assert jobs
    for job in jobs:
        with open_history(SAMPLES / f"{name}-finished.jsonl") as history:
            extracted = extract_scenario(history, job, is_job=True)
        (tmp_path / "job.yaml").write_text(extracted.text, "utf-8")
        assert run_scenario(tmp_path / "job.yaml").failures == [], job
