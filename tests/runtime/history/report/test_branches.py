"""A job's branch, its test runs and its diff, in the report and in the console."""

import pytest
from branch_logs import (
    COMMIT,
    DIFF,
    FAILED,
    PASSED,
    TEAM,
    close_branch,
    end_tests,
    join_team,
    record_jobs,
)
from playwright.sync_api import expect
from recordings import HOUR, START
from serving import Embedded

MARKUP = "</script><img src=x onerror=alert(1)> [a](https://example.com)"
LARGE = DIFF + "".join(f"+line {n:06}\n-{'x' * 40}\n" for n in range(10_000))


@pytest.fixture
def ids(log):
    return record_jobs(log)


def test_a_report_shows_each_jobs_branch_tests_and_diff(page, ids, report, log):
    address, fields = report(log).as_uri(), page.locator("#job .fields")
    page.goto(f"{address}#job={ids['mended']}")
    expect(fields).to_contain_text(f"Branchcallboard/{ids['mended']} tests passed")
    expect(fields.locator(".command")).to_have_text(f"git merge callboard/{ids['mended']}")
    expect(fields.locator(".warn")).to_have_count(0)
    runs = page.locator("#job .test-run")
    expect(runs.locator(".chip")).to_have_text(["failed", "passed"])
    expect(runs.locator("pre")).to_have_text(["1 failed", "9 passed"])
    expect(runs.first).to_contain_text(f"took 2.5 s · commit {COMMIT[:10]}")
    expect(page.locator("#job .changes > p")).to_contain_text("1 file changed")
    expect(page.locator("#job .diffstat")).to_have_text("cart.py | 2 +- A remark.")
    assert page.locator("#job .diff").text_content() == DIFF
    expect(page.locator("#job .diff .added")).to_have_text("+    return sum(prices)")
    expect(page.locator("#job .diff .removed")).to_have_text("-    return max(prices)")

    page.goto(f"{address}#job={ids['red']}")
    expect(fields).to_contain_text("tests failed")
    expect(fields).to_contain_text("The job is not done, so look before you merge.")

    page.goto(f"{address}#job={ids['unchanged']}")
    expect(page.locator("#job .changes")).to_contain_text("The job changed nothing.")
    expect(runs.locator(".chip")).to_have_text(["not run"])
    expect(fields).not_to_contain_text("git merge")

    page.goto(f"{address}#job={ids['due']}")
    expect(fields).to_contain_text("tests due")
    expect(fields).not_to_contain_text("git merge")
    expect(page.locator("#job .changes")).to_contain_text("comes when the job ends")


def test_a_pruned_log_still_has_the_branch_and_says_what_it_lacks(page, ids, report, log, cli):
    cli("prune", log, "--before", START + HOUR / 2)
    page.goto(f"{report(log).as_uri()}#job={ids['mended']}")
    expect(page.locator("#job .fields")).to_contain_text("tests passed")
    expect(page.locator("#job .changes")).to_contain_text("Its diff is not in this log")


def finished(board, diff, output="ok"):
    job = board.operator.start("coder", "go")
    end_tests(board, job, PASSED, output)
    close_branch(board, job, diff)
    return job


def test_a_diff_and_the_tests_output_stay_text(page, record, report, log):
    with record(TEAM) as board:
        join_team(board)
        finished(board, f"{DIFF}+{MARKUP}\u202e\n--- a comment\n+{'y' * 500}\n", MARKUP)
    page.goto(report(log).as_uri())
    expect(page.locator("#job .diff")).to_contain_text(f"{MARKUP}\\u202e")
    expect(page.locator("#job .diff .removed").last).to_have_text("--- a comment")
    expect(page.locator("#job .test-run pre")).to_have_text(MARKUP)
    expect(page.locator("#job :is(img, a)")).to_have_count(0)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_retry_drops_the_diff_of_the_earlier_end(record, data_of, log):
    with record(TEAM) as board:
        join_team(board)
        job = board.operator.start("coder", "go")
        for _ in range(3):
            end_tests(board, job, FAILED)
        close_branch(board, job)
        job.retry()
        end_tests(board, job, PASSED)
    branch = data_of(log)["jobs"]["items"][0]["branch"]
    assert (branch["changes"], branch["run_count"], branch["tests"]) == (None, 4, "passed")


def test_large_diffs_are_cut_and_the_console_fetches_more(page, record, data_of, log, tmp_path):
    with record(TEAM) as board:
        join_team(board)
        oldest, *_ = [finished(board, LARGE, "." * 50_000 + "9 passed") for _ in range(8)]
    changes = [job["branch"]["changes"] for job in data_of(log)["jobs"]["items"]]
    assert {len(each["diff"]) + each["cut"] for each in changes} == {len(LARGE)}
    assert [bool(each["diff"]) for each in changes] == [True] * 4 + [False] * 4
    assert data_of(log, "--full")["jobs"]["items"][-1]["branch"]["changes"]["diff"] == LARGE

    with Embedded(tmp_path, TEAM, log=log) as server:
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        expect(page.locator("#job .test-run pre")).to_have_text(f"…{'.' * 1992}9 passed")
        assert page.locator("#job .diff").text_content().count("\n") == 100
        assert page.evaluate("JSON.stringify(data.jobs).length") < 200_000
        page.locator(f"#job-list [data-key=':{oldest.id}']").click()
        diff = page.locator("#job .changes")
        diff.get_by_role("button", name="Show the diff").click()
        expect(diff).to_contain_text("+line 000400")
        diff.get_by_role("button", name="Show more").click()
        expect(diff).to_contain_text("+line 003000")
        expect(diff.locator(".cut")).to_contain_text(f"git diff HEAD...callboard/{oldest.id}")
        path = f"/api/console/diff?id={oldest.id}&step=1"
        assert server.request("GET", path, server.token("operator")).status == 404
        assert server.request("GET", path, server.token("coder")).status == 403
