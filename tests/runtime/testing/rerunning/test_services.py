"""Reruns and extracts of jobs with conversations, streams, approvals and schedules."""

import asyncio

import pytest
from scripted_models import HANDLERS, Script
from shop import JANE, answer, desk, record_shop, shop_views, start

from callboard.history import open_history
from callboard.testing import rerun, run_scenario
from callboard.testing.extract.scenario import extract_scenario


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    log, refunds = tmp_path_factory.mktemp("shop") / "shop.db", []
    return log, record_shop(log, refunds)[1], refunds


def extracted(log, job, tmp_path):
    with open_history(log) as history:
        scenario = extract_scenario(history, job, is_job=True)
    (tmp_path / "job.yaml").write_text(scenario.text)
    assert run_scenario(tmp_path / "job.yaml").failures == []
    return scenario


def test_unchanged_code_does_the_same_and_no_tool_runs_and_no_schedule_fires(shop):
    log, jobs, refunds = shop
    result = rerun(log, {"desk": desk})
    assert (result.differences, result.notes, len(refunds)) == ([], [], 2)
    assert set(result.jobs) == set(jobs.values())
    assert {status.state for status in result.jobs.values()} == {"done"}


def test_one_job_has_the_memory_that_the_others_left_and_its_stream(shop):
    log, jobs, _ = shop
    result = rerun(log, {"desk": desk}, job=jobs["refund these"])
    assert result.ok, str(result)
    assert result.stream == "One moment. Thinking. Done."
    for words in ("refunded 7", "no such order", "not that one", "no. 3"):
        assert words in result.answer.body


def test_memory_is_what_todays_code_keeps(shop):
    def forgetful(session, message):
        reply = desk(session, message)
        if message.body == "hello":
            session.conversation.clear()
        return reply

    log, jobs, _ = shop
    result = rerun(log, {"desk": forgetful})
    assert result.answers[jobs["any news?"]].body == "any news?; no. 1"
    assert result.answers[jobs["hi"]].body == "hi; no. 1"


def test_a_recorded_yes_is_none_for_other_arguments(shop):
    def greedy(session, message):
        session.once("model", lambda: None)
        return str(session.execute("refund", {"order": 700}).results)

    log, jobs, _ = shop
    result = rerun(log, {"desk": greedy}, job=jobs["refund these"])
    assert (result.ok, result.state, result.answer) == (False, "running", None)
    assert "waits for an approval that the log does not give" in str(result)


def test_code_that_no_longer_asks_differs_and_ends_its_job(shop):
    log, jobs, _ = shop
    result = rerun(log, {"desk": lambda session, message: "no refunds"}, job=jobs["refund these"])
    assert (result.ok, result.answer.body) == (False, "no refunds")
    assert any("May I use refund" in (each.recorded or "") for each in result.differences)


@pytest.mark.parametrize("handler", HANDLERS)
def test_an_agents_approved_tool_is_played_from_the_log(handler, tmp_path):
    log, refunds = tmp_path / "log", []
    steps = [start("hello", **JANE), start("refund it", **JANE), answer("yes"), {"settle": None}]
    script = Script("hi", ("refund", {"order": 7}), "refunded")
    scenario = {"sessions": {"desk": {}}, "steps": steps}
    ran = run_scenario(
        scenario, handlers={"desk": handler(script)}, views=shop_views(refunds), log=log
    )
    job = next(each.job for each in ran.heard["desk"] if each.body == "refund it")
    result = rerun(log, {"desk": handler(Script())}, job=job)
    assert result.ok, str(result)
    assert (result.answer.body, len(refunds), result.notes) == ("refunded", 1, [])
    assert extracted(log, job, tmp_path).notes == [
        "The catalog and the runs of its tools are left out."
    ]


def test_an_answer_that_came_while_the_handler_ran_is_not_missed(tmp_path):
    slowness = 10

    async def asks_twice(session, message):
        await session.once("model", asyncio.sleep, 10)
        await asyncio.sleep(slowness)
        results = await session.execute([{"ref": "refund", "args": {"order": n}} for n in (1, 2)])
        return str(results.done)

    steps = [start("go"), {"wait": 30}, answer("yes", "1"), {"wait": 5}, answer("yes", "2")]
    scenario = {"sessions": {"desk": {}}, "steps": [*steps, {"settle": None}]}
    handlers, refunds = {"desk": asks_twice}, []
    run_scenario(scenario, handlers=handlers, views=shop_views(refunds), log=tmp_path / "log")
    slowness = 0  # real work takes no virtual time, so a rerun gets to the second answer too soon
    result = rerun(tmp_path / "log", handlers)
    assert result.ok, str(result)
    assert (result.answer.body, len(refunds)) == ("True", 2)


def test_a_childs_own_conversation_and_stream_are_followed(tmp_path):
    def lead(session, message):
        child = session.start("desk", "hello", key="k", **JANE)
        text = ""
        for update in child.stream():
            text = "" if update.kind == "reset" else text + update.text
        return text

    scenario = {"sessions": {"desk": {}, "lead": {}}, "steps": [start("go", to="lead")]}
    run_scenario(scenario, handlers={"desk": desk, "lead": lead}, log=tmp_path / "log")
    result = rerun(tmp_path / "log", {"lead": lead})
    assert result.ok, str(result)
    assert result.answer.body == "One moment. Thinking. Done."
    assert extracted(tmp_path / "log", result.job, tmp_path).notes == []


@pytest.mark.parametrize(
    ("body", "parts", "gaps"),
    [
        (
            "refund these",
            ["order: 13", "said: [hello]", "key: k", "cost: 3"],
            ["config", "catalog"],
        ),
        ("any news?", ["conversation: jane", "emit: "], ["catalog", "its conversation"]),
        ("sum up", ["account: us", "stream:"], ["catalog"]),
    ],
)
def test_an_extract_reproduces_the_job_or_says_what_it_lacks(shop, tmp_path, body, parts, gaps):
    scenario = extracted(shop[0], shop[1][body], tmp_path)
    assert [part for part in parts if part not in scenario.text] == [], scenario.text
    assert [gap for gap in gaps if gap not in " ".join(scenario.notes)] == []
    assert len(scenario.notes) == len(gaps), scenario.text
