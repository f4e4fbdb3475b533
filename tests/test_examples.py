"""The programs in scripts/examples/ run, from any folder, and do what they say."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parent.parent / "scripts" / "examples"


@pytest.fixture
def run_example(tmp_path):
    def run(name, *args):
        result = subprocess.run(
            [sys.executable, EXAMPLES / name, *args],
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
            timeout=100,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


def test_the_orchestrator_reassigns_the_task_of_a_failed_worker(run_example):
    output = run_example("orchestrator.py")
    assert "docs: done: write the changelog (we ship on Friday)" in output
    assert "api: done: migrate the schema" in output
    assert "dead letter for db" in output
    assert output.endswith("7 turns, 1200 tokens, cost 0.06\n")


def test_the_planner_has_40_tasks_done_by_5_workers_and_reviewed_within_its_budget(run_example):
    output = run_example("planner.py")
    assert len(set(re.findall(r"chapter (\d+): drafted by \S+ approved", output))) == 40
    assert len(set(re.findall(r"worker-\d", output))) == 5
    assert output.endswith("40 of 40 tasks reviewed in 160 turns, for 1.00 of a budget of 1.50\n")


def test_the_planner_stops_when_its_budget_is_spent(run_example):
    output = run_example("planner.py", "0.01")
    assert output.count("unfinished (budget") == 40
    assert "for 0.10 of" in output  # the five drafts that were already under way
