"""Lost caches, failed and repeated tool calls, and results that are costly to carry."""

import os
import tracemalloc
from pathlib import Path

import pytest
from model_work import PYTEST_FAILS, ClaudeSession, OwnLog, tool
from recordings import cli, write_lines

import callboard
from callboard.core.config.board import load_config
from callboard.history import open_history
from callboard.history.audit.auditor import Auditor

READ = tool("Read", "print(1)", file_path="a.py")
EDIT = tool("Edit", file_path="a.py", new_string="print(2)")
TESTS = tool("Bash", "3 passed", command="pytest")
CLICK = tool("browser_click", "Clicked.", element="Next")
WAIT = tool("Bash", "pending", command="sleep 30; gh pr checks")


@pytest.fixture(params=[ClaudeSession, OwnLog])
def work(request, tmp_path):
    return request.param(tmp_path / "work.jsonl").prompt("Fix the tests.")


def found(work):
    return [(finding.kind, finding.count) for finding in callboard.audit(work.path).findings]


@pytest.mark.parametrize(
    ("hour", "second", "why", "advice"),
    [
        (False, {"after": 600}, "after a pause of 10.0 minutes", "A one-hour cache would"),
        (False, {"after": 9000}, "after a pause of 2.5 hours", "Compact"),
        (True, {"after": 4200}, "after a pause of 70.0 minutes", "Compact"),
        (True, {"after": 600}, "with none read", "Keep the tools"),
        (False, {"model": "claude-opus-4-6"}, "to claude-opus-4-6", "Keep one model"),
        (False, {"read": 20_000}, "after the first 20,000", "Only add to a conversation"),
    ],
)
def test_a_cache_miss_says_why_and_costs_the_writing_beyond_the_reading(
    work, hour, second, why, advice
):
    work.call(grows=50_000, hour=hour).call(**{"read": 0} | second, hour=hour)
    [miss] = callboard.audit(work.path).findings
    lost = 50_000 - second.get("read", 0)
    assert (miss.kind, miss.count, miss.tokens) == ("cache_miss", 1, lost)
    assert miss.cost == pytest.approx(lost * ((10 if hour else 6.25) - 0.5) / 1e6)
    assert why in miss.example
    assert advice in miss.advice


def test_a_history_that_is_never_written_to_the_cache_is_a_miss(work):
    work.call(grows=30_000, fresh=25_000).call(read=5000, fresh=26_000, after=600)
    [miss] = callboard.audit(work.path).findings
    assert "only the start of the prompt is cached" in miss.summary
    assert miss.cost == pytest.approx(25_000 * (5 - 0.5) / 1e6)


@pytest.mark.parametrize(
    "second",
    [{"after": 9000}, {"read": 40_000}, {"read": 0, "grows": -1}, {"read": 0, "grows": -30_000}],
)
def test_a_kept_cache_a_small_loss_and_a_shrunk_context_are_no_miss(work, second):
    assert found(work.call(grows=50_000).call(**second)) == []


def test_a_log_that_never_uses_a_cache_loses_none(work):
    work.call(grows=50_000, fresh=50_000).call(read=0, fresh=51_000, after=600)
    assert found(work) == []


def test_a_delegates_calls_under_the_same_alias_hide_no_miss_and_make_none(work):
    work.call(grows=80_000)
    for read, after in (80_000, 5), (0, 600):
        main, work.context = work.context, 0
        work.call(grows=15_000).call()
        work.context = main
        work.call(read=read, after=after)
    [miss] = callboard.audit(work.path).findings
    assert (miss.count, miss.tokens) == (1, 81_000)


def test_a_cache_that_is_lost_between_a_persons_prompts_is_a_miss(tmp_path):
    work = ClaudeSession(tmp_path / "work.jsonl").prompt("Go.").call(grows=50_000).says("Done.")
    assert found(work.prompt("Go on.").call(read=20_000)) == [("cache_miss", 1)]


def test_a_separate_trace_does_not_lose_the_cache_of_the_one_before(tmp_path):
    for n, (tokens, read) in enumerate([(20_000, 5000), (21_000, 0)]):
        facts = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.usage.input_tokens": tokens,
            "gen_ai.usage.cache_read.input_tokens": read,
            "gen_ai.usage.output_tokens": 10,
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": f"Summarise report {n}.",
            "gen_ai.completion.0.role": "assistant",
            "gen_ai.completion.0.content": f"Report {n} is sound.",
        }
        times = {"start_time": (1000 * n + 1e9) * 1e9, "end_time": (1000 * n + 1e9 + 5) * 1e9}
        ids = {"trace_id": n + 1, "span_id": n + 1}
        span = {"name": "chat", "context": ids, "attributes": facts, **times}
        write_lines(tmp_path / f"{n}.json", {"spans": [span]})
    result = callboard.audit(tmp_path)
    assert (result.turns, result.tokens, result.findings) == (2, 41_020, ())


def test_a_handlers_new_prompt_for_other_work_is_no_miss(tmp_path):
    work = OwnLog(tmp_path / "work.jsonl").prompt("Summarise a.pdf").call(grows=30_000)
    assert found(work.prompt("Summarise b.pdf").call(read=0)) == []
    assert found(work.prompt("And c.pdf").call(read=0, after=600)) == [("cache_miss", 1)]


def test_a_miss_is_priced_as_its_call_was(tmp_path):
    prices = {"prices": {"mine": {"input": 2, "output": 4, "cache_read": 1, "cache_write": 3}}}
    for work in (
        OwnLog(tmp_path / "a.jsonl", load_config(prices)),
        ClaudeSession(tmp_path / "b.jsonl"),
    ):
        work.prompt("Go.").call(grows=50_000, model="mine").call(read=0, model="mine")
        result = callboard.audit(work.path, config=prices)
        assert result.findings[0].cost == pytest.approx(50_000 * (3 - 1) / 1e6)
        assert callboard.replay(work.path, prices).cost.replayed == result.cost


def test_a_model_call_is_waste_only_if_all_its_tool_calls_failed(work):
    missing = tool("Read", "No such file", failed=True, file_path="b.py")
    work.call(READ, PYTEST_FAILS).call(EDIT).call(missing).call()
    [failed] = callboard.audit(work.path).findings
    assert (failed.kind, failed.count, failed.tokens) == ("failed_tools", 1, 3100)
    assert failed.example == "Read: b.py -> No such file"


def test_a_refused_call_has_its_own_advice(work):
    work.call(tool("Bash", "The user doesn't want to proceed.", failed=True, command="rm -r x"))
    assert "Allow the calls" in callboard.audit(work.path).findings[0].advice


@pytest.mark.parametrize("grows", [1000, 0], ids=["tokens", "no tokens"])
def test_forty_identical_failing_calls_are_waste(work, grows):
    for _ in range(40):
        work.call(PYTEST_FAILS, grows=grows)
    result = callboard.audit(work.path)
    [failed] = result.findings
    assert (failed.kind, failed.count, failed.estimated) == ("failed_tools", 40, not grows)
    assert "In 39, the same call had just failed" in failed.summary
    assert 0.9 < result.share <= 1


def test_a_command_run_over_and_over_is_waste_where_failures_are_not_recorded(tmp_path):
    work = OwnLog(tmp_path / "work.jsonl").prompt("Fix the tests.")
    for n in range(40):
        work.call(tool("shell", f"1 failed in 0.{n + 10}s", failed=None, command="pytest"), grows=0)
    assert found(work) == [("repeated_tool", 35)]


def test_repeats_are_found_where_one_charge_covers_a_whole_run(work):
    [failed] = callboard.audit(work.call(READ, *[PYTEST_FAILS] * 150).path).findings
    assert (failed.count, failed.model_calls, failed.cost) == (149, 0, 0)


@pytest.mark.parametrize(
    "calls",
    [
        [READ, READ],
        [TESTS, READ, tool("Bash", "a.py", command="ls src"), tool("TodoWrite"), TESTS],
        [TESTS, tool("Bash", "3 passed", command="pytest", description="Once more")],
    ],
)
def test_the_same_call_with_the_same_result_is_a_repeat(work, calls):
    for each in calls:
        work.call(each)
    assert found(work) == [("repeated_tool", 1)]


@pytest.mark.parametrize(
    "calls",
    [
        [READ, EDIT, READ],
        [TESTS, EDIT, TESTS, EDIT, TESTS],
        [READ, tool("Bash", "", command="cat b.py > a.py"), READ],
        [READ, tool("a_tool_of_my_own"), READ],
        [READ, tool("Read", "print(2)", file_path="a.py")],
        [READ, tool("Read", "print(1)", file_path="b.py")],
        [CLICK, CLICK, CLICK],
        [WAIT, WAIT, WAIT],
    ],
)
def test_a_call_whose_result_could_differ_or_that_is_made_to_act_is_no_repeat(work, calls):
    for each in calls:
        work.call(each)
    assert found(work) == []


def test_mail_a_compaction_or_a_long_wait_is_a_reason_to_call_again(work):
    work.call(READ, grows=9000).prompt("I have changed it.").call(READ)
    assert found(work.call(READ, grows=-8000, read=0).call(READ, after=900)) == []


def test_sessions_side_by_side_have_the_findings_of_each_alone(tmp_path):
    one, two = (ClaudeSession(tmp_path / f"{name}.jsonl").prompt("Go.") for name in ("one", "two"))
    one.call(READ, grows=50_000).call(READ).call(PYTEST_FAILS).call(read=0)
    two.at += 2
    two.call(EDIT, grows=52_000).call(TESTS).call(EDIT).call()
    assert found(two) == []
    alone = callboard.audit(one.path).kinds
    together = callboard.audit(tmp_path).kinds
    assert len(alone) == 3
    assert [(each.kind, each.cost) for each in together] == [(e.kind, e.cost) for e in alone]


def test_no_dollar_is_in_two_kinds(tmp_path):
    work = OwnLog(tmp_path / "work.jsonl").prompt("Fix the tests.", "lead").call(grows=50_000)
    first = callboard.audit(work.path).cost
    work.at += 600
    work.prompt("Fix the tests.", "lead").call(PYTEST_FAILS, read=0).call(READ).call(READ).call()
    result = callboard.audit(work.path)
    costs = {total.kind: total.cost for total in result.kinds}
    assert costs.keys() == {"cache_miss", "failed_tools", "repeated_tool", "repeat"}
    assert costs["failed_tools"] == pytest.approx((50_000 * 0.5 + 1000 * 6.25 + 100 * 25) / 1e6)
    assert sum(costs.values()) == pytest.approx(result.cost - first)


def test_what_a_person_typed_is_never_flagged(work):
    for text in ["continue", "continue", "thanks", "ok"] * 3:
        work.at += 60
        work.prompt(text).call()
    assert found(work) == []


def test_local_commands_notices_and_replies_to_a_person_are_not_flagged(tmp_path):
    work = ClaudeSession(tmp_path / "work.jsonl")
    for _ in range(4):
        work.prompt("<command-name>/cost</command-name>").says("API Error", "<synthetic>")
        work.prompt("Thanks!").call().says("You're welcome!")
    assert found(work) == []


def test_the_results_that_cost_most_to_carry_are_listed_apart_from_the_waste(work):
    work.call(tool("Read", "x" * 40_000, file_path="big.log")).call(READ, grows=10_100)
    for n in range(9):
        work.call(tool("Read", "x" * 800, file_path=f"{n}.py"))
    work.call(grows=-15_000, read=0).call()  # a compaction ends the carrying
    result = callboard.audit(work.path)
    first = result.carried[0]
    assert (first.example, first.size, first.model_calls) == ("Read: big.log", 10_000, 10)
    assert first.cost == pytest.approx(10_000 * (6.25 + 9 * 0.5) / 1e6)
    assert (result.findings, result.share) == ((), 0)
    assert "Read: big.log" in cli("audit", work.path).out


def test_the_command_leads_with_the_total_of_each_kind(work):
    work.call(PYTEST_FAILS, grows=50_000).call(tool("Read", "\x1b[2J", failed=True)).call(read=0)
    out = cli("audit", work.path).out
    assert out.startswith("3 findings: ")
    assert [line.split()[:2] for line in out.splitlines()[2:5]] == [
        ["kind", "count"],
        ["failed_tools", "2"],
        ["cache_miss", "1"],
    ]
    assert "\x1b" not in out


def test_memory_does_not_grow_with_the_calls(tmp_path):
    def kept(calls):
        work = OwnLog(tmp_path / f"{calls}.jsonl").prompt("Read it all.")
        for n in range(calls):
            work.call(tool("Read", "x" * (500 + n % 99), failed=n % 3 == 0, file_path=f"{n}.py"))
        with open_history(work.path) as history:
            records, auditor = list(history.records()), Auditor(history)
        tracemalloc.start()
        try:
            for record in records:
                auditor.feed(record)
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    assert kept(2500) < kept(500) + 100_000


@pytest.mark.parametrize(
    ("sample", "tool_calls", "kinds"),
    [
        ("hour-cache", 20, {"failed_tools": (4, 17.4)}),
        ("cache-misses-and-failed-tools", 78, {"cache_miss": (3, 26.9), "failed_tools": (9, 13.4)}),
    ],
)
def test_real_sessions_have_the_shares_of_an_independent_count(sample, tool_calls, kinds):
    if not (folder := os.environ.get("CALLBOARD_TEST_TRANSCRIPTS")):
        pytest.skip("CALLBOARD_TEST_TRANSCRIPTS is not set")
    result = callboard.audit(Path(folder, "claude-code-real", f"{sample}.jsonl"))
    assert {each.kind: (each.count, round(100 * each.share, 1)) for each in result.kinds} == kinds
    assert result.tool_calls == tool_calls
