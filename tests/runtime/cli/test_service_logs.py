"""The commands that read logs, on a log with accounts, conversations, approvals and a schedule."""

import json
import shutil

import attrs
import pytest
from recordings import START, cli, exported
from shop import JANE, record_shop

from callboard import Runtime, replay
from callboard.history import open_history
from callboard.testing import ManualClock

ACME = JANE["account"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    log = tmp_path_factory.mktemp("shop") / "shop.db"
    return log, *record_shop(log)


@pytest.fixture
def log(recorded, tmp_path):
    return shutil.copy(recorded[0], tmp_path / "shop.db")


def lines(*args):
    return [json.loads(line) for line in cli("log", *args, "-v", "--json").out.splitlines()]


def costs(*args):
    report = cli("usage", *args, "--by", "account", "--json").json
    return {name: row["cost"] for name, row in report["accounts"].items()}, report["other"]["cost"]


def test_the_log_tells_who_a_job_is_for_and_what_it_waits_for(log, recorded):
    text, job = cli("log", log, "-v").out, recorded[2]["refund these"]
    for words in (
        f'starts job {job} at desk (account "Acme, Inc", conversation "jane")',
        "desk -> operator (approval, with data)",
        f"{job} for desk waits for the operator's approval",
        f"job {job} only waits for a person",
        f'desk streams "Thinking. " to job {job}',
        'desk changes its memory of the conversation: "said"',
        "the schedule nightly, due at 2026-01-01T03:00:00Z, started job",
        'operator raises the budget of the account "Acme, Inc": cost up to 9',
    ):
        assert words in text


def test_an_accounts_lines_are_those_of_its_jobs_its_refused_starts_and_its_raises(log, recorded):
    jobs = ",".join(recorded[2][body] for body in ("hello", "refund these", "any news?"))
    of_jobs, of_account = lines(log, "--job", jobs), lines(log, "--account", ACME)
    assert [line for line in of_account if line in of_jobs] == of_jobs
    assert [line["kind"] for line in of_account if line not in of_jobs] == ["refusal", "configure"]
    assert lines(log, "--account", ACME.lower()) == []


def test_a_conversation_is_narrowed_by_its_account(log, recorded):
    def jobs(*options):
        return {line["job"] for line in lines(log, "--conversation", "jane", *options)} - {None}

    assert len(jobs()) == 4
    assert jobs("--account", "bolt") == {recorded[2]["hi"]}
    assert jobs("--since", START + 86_400) == {recorded[2]["refund these"]}


def test_an_export_has_every_record_and_both_replay_exactly(log):
    export = exported(log)
    with open_history(log) as one, open_history(export) as other:
        assert list(one.records()) == list(other.records())
    assert (replay(log).differences, replay(export).differences) == ([], [])


def test_usage_by_account_has_the_runtimes_own_figures(log, recorded):
    report = cli("usage", log, "--by", "account", "--json").json
    assert report["accounts"] == attrs.asdict(recorded[1].usage)["accounts"]
    assert costs(log) == ({ACME: 3, "bolt": 1, "us": 1}, 1)
    assert costs(log, "--until", START + 60) == ({ACME: 3, "bolt": 1}, 1)
    assert costs(log, "--since", START + 60) == ({ACME: 0, "us": 1}, 0)
    assert "(no account)" in cli("usage", log, "--by", "account").out


def test_a_pruned_log_keeps_each_accounts_total_and_its_open_jobs(log, recorded):
    whole, late = costs(log), lines(log, "--account", ACME, "--since", START + 60)
    assert cli("prune", log, "--before", START + 60).code == 0
    assert costs(log) == costs(exported(log)) == whole
    assert costs(log, "--since", START + 60) == ({ACME: 0, "us": 1}, 0)
    kept = lines(log, "--account", ACME)
    assert [line for line in late if line not in kept] == []
    assert replay(log).differences == []
    with Runtime(log=log, clock=ManualClock(START + 86_400)) as board:
        assert board.usage().accounts[ACME].cost == 3
