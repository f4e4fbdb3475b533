import shutil
import zlib
from pathlib import Path

import pytest
from hosting import PATIENCE
from logfiles import sql
from recordings import HOUR, START, cli, exported, record_team

from callboard import JobFailed, Reply, Runtime, read_log, replay
from callboard.core.log.store import Reader
from callboard.history import open_history


@pytest.fixture
def log(new_log):
    record_team(log := new_log())
    return log


def test_only_what_is_before_the_time_goes(log):
    events = list(read_log(log))
    for cutoff in (START, START + HOUR, START + HOUR + 1, START + 9 * HOUR):
        assert cli("prune", log, "--before", cutoff).code == 0
        assert list(read_log(log)) == [event for event in events if event.at >= cutoff]


def test_the_state_outlives_all_its_history(log):
    assert cli("prune", log, "--before", START + 9 * HOUR, "--json").json["kept"] == 0
    with Runtime(log=log) as board:
        assert [message.body for message in board.join("lead").inbox()] == ["done"]
        assert [held.alias for held in board.held()] == ["intern"]
        assert board.usage().cost == 40


def test_what_remains_replays_exactly(log):
    kept = cli("prune", log, "--before", START + HOUR, "--json").json["kept"]
    with open_history(log) as history:
        board, records = history.base(), list(history.records())
    assert len(records) == kept > 0
    assert [board.execute(record.command, record.at)[1] for record in records] == records


def test_a_dry_run_counts_the_same_and_changes_nothing(log):
    def contents():
        return log.read_bytes() if isinstance(log, Path) else list(read_log(log))

    before = contents()
    planned = cli("prune", log, "--before", START + HOUR, "--dry-run", "--json").json
    assert contents() == before
    assert f"Dropped {planned['dropped']} " in cli("prune", log, "--before", START + HOUR).out


@pytest.mark.sqlite_only
def test_no_file_is_made_or_changed_for_what_is_not_a_log(log):
    export, empty = exported(log), log.with_name("empty.db")
    empty.touch()
    before = {file: file.read_bytes() for file in log.parent.iterdir()}
    for path in (log.with_name("typo.db"), export, empty):
        assert cli("prune", path, "--before", "now").code == 2
    assert {file: file.read_bytes() for file in log.parent.iterdir()} == before


# More replies than fit in memory, so that the first are known only by their records.
COUNT, SIZE = 20, 1_000_000
ROOMY = {"limits": {"body_bytes": None, "rate_per_minute": None}}


def long_reply(session, message):
    return Reply(f"{message.body} é " + "x" * SIZE, data={"for": [message.body, 2.5, None]})


def prune_all(log):
    assert cli("prune", log, "--before", START + 1000 * HOUR).code == 0


@pytest.fixture
def open_log(long_log, clock):
    return lambda config=ROOMY: Runtime(config, log=long_log, clock=clock, durability="process")


@pytest.fixture
def long_log(new_log):
    return new_log("long.db")


def by_job(api, name):
    return api.start("writer", name, key=name).result(PATIENCE)


def by_key(api, name):
    return api.ask("writer", name, key=name, timeout=PATIENCE)


def replies(open_log, get, prefix, count=COUNT, config=ROOMY):
    with open_log(config) as board:
        board.join("writer", on_message=long_reply)
        api = board.join("api")
        return [get(api, f"{prefix}{n}") for n in range(count)]


@pytest.mark.parametrize("get", [by_job, by_key])
def test_answers_and_keyed_replies_outlive_every_prune(open_log, long_log, get):
    first = replies(open_log, get, "a")
    prune_all(long_log)
    second = replies(open_log, get, "b")  # which push the rest of the first out of memory
    prune_all(long_log)
    prune_all(long_log)
    same = replies(open_log, get, "a") == first and replies(open_log, get, "b") == second
    assert same  # pytest would take minutes to show how they differ
    ((base,),) = sql(long_log, "SELECT state FROM snapshots WHERE role = 'base'")
    assert len(zlib.decompress(base)) < 17 * SIZE
    assert not replay(long_log).differences


def test_a_prune_that_ends_at_an_answers_own_record_keeps_it_and_copies_no_later_one(
    open_log, long_log, clock
):
    with open_log() as board:
        board.join("writer", on_message=long_reply)
        api = board.join("api")
        first = by_job(api, "first")
        clock.advance(HOUR)
        for n in range(COUNT):
            by_job(api, str(n))
    assert cli("prune", long_log, "--before", START + 1).code == 0
    assert sql(long_log, "SELECT id FROM replies") == [(first.id,)]
    with open_log() as board:
        same = by_job(board.join("api"), "first") == first
        assert same


def test_a_handler_that_is_run_again_gets_all_its_replies_after_a_prune(open_log, long_log):
    def collect(session, message):
        got = [session.ask("writer", str(n)).data["for"][0] for n in range(2 * COUNT)]
        session.ask("operator", "go on?", timeout=None)
        return " ".join(got)

    board = open_log()
    board.join("writer", on_message=long_reply)
    board.join("collector", on_message=collect)
    id = board.join("api").start("collector", "go").id
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.close(0)
    prune_all(long_log)
    with open_log() as board:
        board.join("collector", on_message=collect)
        board.settle(PATIENCE, allow_waiting=True)
        board.operator.send("collector", "yes", reply_to=question)
        assert board.job(id).result(PATIENCE).body == " ".join(map(str, range(2 * COUNT)))
    prune_all(long_log)
    assert len(sql(long_log, "SELECT id FROM replies")) == 1  # the job's answer


def test_the_answer_of_a_job_that_ends_after_a_prune_is_kept(open_log, long_log):
    def answer_early(session, message):
        session.send("audit", "check it")
        return "the answer"

    with open_log() as board:
        board.join("audit")
        board.join("lead", on_message=answer_early)
        job = board.operator.start("lead", "go")
        answer = job.result(PATIENCE)
        assert job.status().state == "running"
    prune_all(long_log)
    with open_log() as board:
        audit = board.join("audit")
        audit.ack(*audit.inbox())
    replies(open_log, by_job, "a")
    with open_log() as board:
        assert board.job(job.id).result(PATIENCE) == answer


@pytest.mark.parametrize("get", [by_job, by_key])
def test_a_reply_goes_at_the_next_prune_once_nothing_refers_to_it(open_log, long_log, clock, get):
    config = {"limits": {**ROOMY["limits"], "remember": 2}}
    old = replies(open_log, get, "a", 2, config)
    prune_all(long_log)
    assert sorted(sql(long_log, "SELECT id FROM replies")) == sorted((m.id,) for m in old)
    clock.advance(HOUR)
    replies(open_log, get, "b", 1, config)
    assert cli("prune", long_log, "--before", START + 1, "--json").json["dropped"] == 0
    assert sql(long_log, "SELECT id FROM replies") == [(old[1].id,)]


@pytest.mark.sqlite_only
def test_a_log_that_an_older_version_pruned_keeps_the_answers_that_it_still_has(open_log, long_log):
    with open_log() as board:
        board.join("writer", on_message=long_reply)
        ids = [board.operator.start("writer", str(n)).id for n in range(COUNT)]
    prune_all(long_log)
    sql(long_log, "DROP TABLE replies")
    with Reader(long_log) as reader:
        assert reader.reply(reader.snapshot("base").view.job_result(ids[0])) is None
    prune_all(long_log)
    replies(open_log, by_job, "a")
    with open_log() as board:
        assert board.job(ids[-1]).result(PATIENCE).data["for"][0] == str(COUNT - 1)
        with pytest.raises(JobFailed, match="expired"):
            board.job(ids[0]).result(PATIENCE)


@pytest.mark.parametrize("sample", ["1/pruned.db", "2/team-pruned.db"])
def test_a_file_of_an_older_format_gains_the_table_only_when_it_is_written(tmp_path, sample):
    log = shutil.copy(Path(__file__).parents[2] / "formats" / sample, tmp_path)
    assert cli("prune", log, "--before", START + HOUR, "--dry-run").code == 0
    assert sql(log, "PRAGMA table_info(replies)") == []
    Runtime(log=log).close()
    assert sql(log, "SELECT * FROM replies") == []
