import io
import itertools
import sys

import attrs
import pytest
from recordings import HOUR, START, cli, record_team

from callboard.cli import progress


@pytest.fixture
def log(tmp_path):
    record_team(tmp_path / "team.db")
    return tmp_path / "team.db"


def cost(*args):
    return cli("usage", *args, "--json").json["cost"]


@pytest.mark.parametrize("by", ["session", "group", "thread", "model"])
def test_the_log_gives_the_runtimes_own_figures(tmp_path, by):
    live = attrs.asdict(record_team(tmp_path / "a.db"))
    report = cli("usage", tmp_path / "a.db", "--by", by, "--json").json
    names = [f"{by}s", "sends", "turns", "bytes", "tokens", "cost", "refusals"]
    assert [report[name] for name in names] == [live[name] for name in names]
    assert sum(row["cost"] for row in report[f"{by}s"].values()) + report["other"]["cost"] == 40


def test_the_table_has_the_dearest_first_and_adds_up(log):
    assert [line.split() for line in cli("usage", log, "--by", "Model").out.splitlines()] == [
        ["model", "cost", "share", "tokens"],
        ["large", "30.00", "75%", "1000"],
        ["small", "9.50", "24%", "500"],
        ["(no", "model)", "0.50", "1%", "10"],
        ["(total)", "40.00", "100%", "1510"],
    ]


def test_top_sums_the_rest_in_one_row(log):
    rows = [line.split()[:2] for line in cli("usage", log, "--top", 1).out.splitlines()[1:]]
    assert rows == [["api", "30.50"], ["(other)", "9.50"], ["(total)", "40.00"]]


def test_periods_side_by_side_count_nothing_twice(log):
    assert (cost(log, "--until", START + HOUR), cost(log, "--since", START + HOUR)) == (30, 10)


def test_a_period_takes_all_of_the_pruned_part_or_says_that_it_took_none(log):
    cli("prune", log, "--before", START + 2 * HOUR)
    assert (cost(log), cost(log, "--until", START + 2 * HOUR)) == (40, 39.5)
    assert cli("usage", log, "--since", START + 2 * HOUR, "--json").json["notes"] == []
    assert cost(log, "--since", START + HOUR) == 0.5
    assert "tokens 1500, cost 39.5" in cli("usage", log, "--since", START + HOUR).out


def test_several_logs_add_up_but_keep_their_threads_apart(log, tmp_path):
    other = tmp_path / "other.db"
    record_team(other)
    assert cli("usage", log, other, "--json").json["sessions"]["api"]["cost"] == 61
    threads = cli("usage", log, other, "--by", "thread", "--json").json["threads"]
    assert threads[f"{log}:m6"]["cost"] == threads[f"{other}:m6"]["cost"] == 30


def test_one_log_given_twice_is_refused(log):
    ran = cli("usage", log, log)
    assert (ran.code, ran.out) == (2, "")
    assert "given twice" in ran.err


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(monkeypatch, terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        patch.setattr(progress.time, "monotonic", itertools.count().__next__)
        with progress.progress(range(512), 512, "counting") as items:
            assert list(items) == list(range(512))
    assert ("counting: 256 of 512 (50%)" in stderr.getvalue()) == terminal
    assert stderr.getvalue().endswith(" \r") == terminal
