"""Each test records a real run, extracts it, and runs the scenario as it was written."""

from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hosting import PATIENCE, eventually
from retried_work import CASES, record

from callboard import AskFailed, JobFailed, Reply, RetryLater, Runtime
from callboard.actors.outcomes import FinalText
from callboard.cli import main
from callboard.testing import run_scenario

TEXTS = [
    *("yes", "1e3", "0o7", "null", "~", "12:30", "2026-01-01", " padded ", "a: b # c", "- x", "<<"),
    *("two\nlines\n", " indented\nblock", "end \nspace\n\n", "\r\n\t\x00\x1b[1m\x85\u2028\ufeff"),
    *("Łukasz 你好 🙂", "(.*[\\", "'\"", "${HOME}", "x" * 70 + "1", "x" * 70 + "2", "x" * 70),
]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "team.db"


@pytest.fixture
def board(log, clock):
    config = {"groups": {"team": {"topology": "star", "lead": "lead"}}, "limits": {"fanout": 5}}
    with Runtime(config, log=log, clock=clock, durability="process") as board:
        yield board


def command(*words):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, words)))
    return exit.value.code


@pytest.fixture
def extracted(log, capsys):
    def extracted(id, option="--job", whole=True, log=log):
        file = folder / f"{id}.yaml"
        assert command("extract", log, option, id, "-o", file) == 0
        notes = capsys.readouterr().err
        assert (notes == "") == whole, notes + file.read_text("utf-8")
        assert command("run", file) == 0
        return file

    folder = log.parent
    return extracted


def expectations(file):
    return yaml.safe_load(file.read_text("utf-8"))["steps"][-1]["expect"]


def finished(board, to, body, **options):
    job = board.operator.start(to, body, **options)
    with suppress(JobFailed):
        job.result(PATIENCE)
    board.settle(PATIENCE)
    return job.id


def lead(session, message):
    session.charge(100, 0.25, model="big")
    with suppress(AskFailed):
        session.ask("nobody", "there?")
    rows = session.ask("db", "count", data={"table": "users"})
    votes = session.ask_all("#team", "agree?")
    session.send("#team", "noted", mode="context")
    child = session.start("db", "vacuum").result()
    return Reply(f"{rows.body} {len(votes.replies)} {child.body}", data=[session.state["seen"]])


def test_a_job_with_every_kind_of_send_is_reproduced(board, extracted):
    board.join("lead", on_message=lambda session, message: session.state.update(seen=7))
    finished(board, "lead", "remember")
    board.join("lead", groups=["team"], on_message=lead, takeover=True)
    board.join("db", groups=["team"], on_message=lambda session, message: message.body.upper())
    board.join("qa", groups=["team"], on_message=lambda session, message: 1 / 0)
    board.join("bystander")
    file = extracted(finished(board, "lead", "ship"))
    expect = expectations(file)
    assert expect["jobs"]["job"]["result"] == {"body": "COUNT 1 VACUUM", "data": [7]}
    assert (expect["tokens"], expect["cost"]) == (100, 0.25)
    assert "bystander" not in file.read_text()

    scenario = yaml.safe_load(file.read_text())
    del scenario["sessions"]["lead"]["on_message"]
    scenario["sessions"]["lead"]["handler"] = f"{__name__}:lead"
    assert run_scenario(scenario).failures == []


def test_any_text_survives(board, extracted):
    def ask_each(session, message):
        return "|".join(session.ask("echo", text, data={text: text}).body for text in TEXTS)

    board.join("lead", on_message=ask_each)
    board.join("echo", on_message=lambda session, message: f"{message.body}!{message.body}")
    result = run_scenario(extracted(finished(board, "lead", "go")))
    assert [(m.body, m.data) for m in result.heard["echo"]] == [(t, {t: t}) for t in TEXTS]


def test_retries_and_a_failure_are_reproduced(board, clock, extracted):
    errors = [KeyError("price"), RetryLater(0), ValueError("bad")]

    def flaky(session, message):
        session.charge(5)
        raise errors.pop(0)

    board.join("lead", on_message=lambda session, message: session.ask("db", "count").body)
    board.join("db", on_message=flaky, retries=1)
    job = board.operator.start("lead", "go")
    eventually(lambda: clock.advance(0.01) or not errors)
    board.settle(PATIENCE)
    expect = expectations(extracted(job.id))
    assert (expect["jobs"]["job"]["state"], expect["tokens"]) == ("failed", 15)


@pytest.mark.parametrize("reply", [lambda text: Reply(text, final=False), FinalText])
def test_provisional_replies_and_turns_are_reproduced(board, extracted, reply):
    def delegate(session, message):
        if message.sender == "operator":
            session.send("db", "count")
            return reply("I have asked")
        return reply(f"there are {message.body}")

    board.join("lead", on_message=delegate)
    board.join("db", on_message=lambda session, message: reply("42"))
    file = extracted(finished(board, "lead", "go"))
    assert expectations(file)["jobs"]["job"] == {"state": "done", "result": "there are 42"}


def test_the_operators_answer_becomes_a_step(board, clock, extracted):
    board.join("lead", on_message=lambda session, message: session.ask("operator", "ok?").body)
    job = board.operator.start("lead", "go")
    (question,) = board.operator.inbox(wait=PATIENCE)
    clock.advance(90)
    board.operator.send("lead", "yes", reply_to=question)
    job.result(PATIENCE)
    board.settle(PATIENCE)
    assert expectations(extracted(job.id))["jobs"]["job"]["result"] == "yes"


@pytest.mark.parametrize("end", ["timeout", "deadline", "cancelled"])
def test_a_job_that_was_cut_short_is_reproduced(board, clock, extracted, end):
    timeout, deadline = (20 if end == each else None for each in ("timeout", "deadline"))
    board.join("lead", on_message=lambda s, m: s.ask("operator", "ok?").body, timeout=timeout)
    job = board.operator.start("lead", "go", deadline=deadline)
    board.operator.inbox(wait=PATIENCE)
    clock.advance(20)
    job.cancel()
    board.settle(PATIENCE)
    assert expectations(extracted(job.id))["jobs"]["job"]["reason"] == end


def test_a_thread_of_sessions_that_read_their_inboxes_is_reproduced(board, extracted):
    api, db = board.join("api"), board.join("db")
    first = api.send("db", "ready?")
    db.send("api", "ready", reply_to=db.inbox()[0])
    api.send("db", "another thread")
    heard = expectations(extracted(first.id, "--thread"))["heard"]
    assert heard == {"db": ["ready?"], "api": ["ready"]}


def test_what_is_not_reproduced_is_in_a_comment(board, extracted):
    board.configure({"sessions": {"db": {"budget": {"turns": 1}}}})
    board.join("lead", on_message=lambda session, message: session.ask("db", message.body).body)
    board.join("db", on_message=lambda session, message: "ok")
    finished(board, "lead", "spend it")
    assert "# Not reproduced: " in extracted(finished(board, "lead", "go"), whole=False).read_text()


def test_bad_input_is_refused_and_no_file_is_lost(board, log, capsys):
    board.join("lead", on_message=lambda session, message: "ok")
    id, mine = finished(board, "lead", "go"), Path(log.parent, "mine.yaml")
    mine.write_text("mine")
    for words, told in [
        (["--job", "m999"], "has no job 'm999'"),
        ([], "either --job"),
        (["--job", id, "-o", mine], "add --force"),
        (["--job", id, "-o", log, "--force"], "the log itself"),
    ]:
        assert command("extract", log, *words) == 2
        assert told in capsys.readouterr().err
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("name", CASES)
def test_a_job_that_was_retried_or_kept_waiting_is_reproduced(log, extracted, name):
    _, job, usage = record(log, name)
    expect = expectations(extracted(job))
    assert (expect["jobs"]["job"]["state"], expect["tokens"]) == ("done", usage.jobs[job].tokens)


def test_a_job_that_is_running_again_is_expected_to_be_running(board, extracted):
    board.join("db").close()
    job = board.operator.start("db", "go")
    job.cancel()
    job.retry()
    assert expectations(extracted(job.id))["jobs"]["job"]["state"] == "running"
