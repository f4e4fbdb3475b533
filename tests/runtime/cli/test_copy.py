import shutil
from pathlib import Path

import pytest
from databases import PASSWORD
from hosting import PATIENCE
from logfiles import contents, run_to_end, sql
from mailroom import bodies
from recordings import HOUR, START, cli, exported, record_team

from callboard import Runtime, read_log, replay
from callboard.actors.router import steps

FORMATS = Path(__file__).parents[2] / "formats"
SAMPLES = sorted(str(file.relative_to(FORMATS)) for file in FORMATS.rglob("*.db"))


@pytest.fixture
def url(postgres):
    return postgres.url(postgres.new_schema())


@pytest.fixture
def log(tmp_path):
    record_team(tmp_path / "team.db")
    return tmp_path / "team.db"


def rows(log, *tables):
    return [sorted(sql(log, f"SELECT * FROM {table}")) for table in tables]


def refusal(*words):
    ran = cli("copy", *words)
    assert (ran.code, ran.out) == (2, "")
    assert PASSWORD not in ran.err
    return ran.err


@pytest.mark.parametrize("sample", SAMPLES)
def test_each_format_sample_is_copied_and_replays_alike(tmp_path, url, sample):
    log = shutil.copy(FORMATS / sample, tmp_path)
    before = contents(tmp_path)
    copied = cli("copy", log, url, "--json").json
    assert contents(tmp_path) == before
    assert rows(url, "records", "snapshots") == rows(log, "records", "snapshots")
    assert (result := replay(url)) == replay(log)
    assert copied["copied"] == result.commands > 0
    assert cli("export", url).out == cli("export", log).out


def test_a_pruned_log_keeps_its_replies_and_results(tmp_path, url, clock, monkeypatch):
    monkeypatch.setattr(steps, "MOST_SHELVED_BYTES", 1500)
    log, made = tmp_path / "team.db", []

    def work(session, message):
        step = session.once("step", lambda: made.append(message.body) or "\0" + "x" * 1000)
        if not message.redelivered and message.body != "done":
            raise ConnectionError
        if message.body == "open":
            session.ask("operator", "go on?", timeout=None)
        return f"{message.body} \\ \t \0 {len(step)}"

    with Runtime(log=log, clock=clock) as board:
        board.join("worker", on_message=work)
        api = board.join("api")
        done, open, _ = (api.start("worker", body) for body in ("done", "open", "other"))
        answer = done.result(PATIENCE)
        board.settle(PATIENCE)  # the last result has pushed the one before out of memory
        open.retry()
        (question,) = board.operator.inbox(wait=PATIENCE)
    assert cli("prune", log, "--before", START + HOUR, "--json").json["kept"] == 0
    assert PASSWORD not in (said := cli("copy", log, url).out)
    assert "Copied 0 commands" in said
    assert all(kept := rows(url, "snapshots", "replies", "results"))
    assert kept == rows(log, "snapshots", "replies", "results")
    with Runtime(log=url, clock=clock) as board:
        board.join("worker", on_message=work)
        board.operator.send("worker", "yes", reply_to=question)
        assert board.job(open.id).result(PATIENCE).body == "open \\ \t \0 1001"
        assert board.job(done.id).result(PATIENCE) == answer
    assert made == ["done", "open", "other"]


def test_what_a_crash_left_in_the_wal_file_is_copied_and_stays_there(tmp_path, url):
    program = """
        import os, sys
        from callboard import Runtime

        Runtime(log=sys.argv[1]).join("a").send("operator", "last words")
        os._exit(0)
    """
    run_to_end(program, tmp_path / "team.db")
    assert (before := contents(tmp_path))["team.db-wal"]
    assert cli("copy", tmp_path / "team.db", url).code == 0
    assert contents(tmp_path) == before
    with Runtime(log=url) as board:
        assert bodies(board.operator) == ["last words"]


def test_a_source_with_a_live_writer_is_refused(log, url):
    with Runtime(log=log):
        assert "is open in a runtime" in refusal(log, url)
    assert cli("copy", log, url).code == 0


def test_a_target_that_is_in_use_or_has_records_is_left_as_it_is(log, url):
    with Runtime(log=url) as board:
        assert "close every process" in refusal(log, url)
        assert board.join("a").send("operator", "still here").ok
    before = list(read_log(url))
    assert "?schema=NAME" in refusal(log, url)
    assert list(read_log(url)) == before
    assert cli("prune", url, "--before", "2100-01-01", "--json").json["kept"] == 0
    assert "already has a log" in refusal(log, url)


@pytest.mark.parametrize("damage", ["UPDATE records SET entry = '{'", "DELETE FROM records"])
def test_a_copy_that_fails_leaves_nothing_and_can_be_made_again(log, url, damage):
    broken = shutil.copy(log, log.with_name("broken.db"))
    sql(broken, f"{damage} WHERE n = 9")
    assert "is damaged (command 9" in refusal(broken, url)
    assert rows(url, "records", "snapshots") == [[], []]
    assert cli("copy", log, url).code == 0


def test_only_a_logs_file_is_copied_and_only_to_a_url(log, url):
    export = exported(log)
    before = sorted(log.parent.iterdir())
    assert "Only a runtime's own log" in refusal(export, url)
    assert "typo.db" in refusal(log.with_name("typo.db"), url)
    assert "callboard copy FILE" in refusal(url, log)
    assert "callboard copy FILE" in refusal(log, log.with_name("other.db"))
    assert sorted(log.parent.iterdir()) == before
