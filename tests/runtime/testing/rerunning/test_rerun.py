"""Each test records a real run, and reruns it with the same code or with other code."""

import asyncio
import json
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from hosting import PATIENCE, eventually

from callboard import AsyncRuntime, CallboardError, JobFailed, Reply, RetryLater, Runtime
from callboard.cli import main
from callboard.testing import rerun

FORMAT_1 = Path(__file__).parents[3] / "formats" / "1"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "team.db"


@pytest.fixture
def model():
    """It gives `model.answers` in turn, and raises those that are exceptions."""

    def model():
        model.calls += 1
        answer = model.answers.pop(0) if model.answers else "words"
        if isinstance(answer, Exception):
            raise answer
        return answer

    model.calls, model.answers = 0, []
    return model


def record(log, handlers, *bodies, clock=None, **options):
    """Start a job at the first session for each body, all at once. Gives their ids."""
    with Runtime(
        {"limits": {"repeats": None}}, log=log, durability="process", clock=clock
    ) as board:
        for alias, handler in handlers.items():
            board.join(alias, groups=["team"], on_message=handler, **options)
        jobs = [board.operator.start(next(iter(handlers)), body) for body in bodies]
        for job in jobs:
            with suppress(JobFailed):
                job.result(PATIENCE)
    return [job.id for job in jobs]


def assert_unchanged(log, handlers):
    for chosen in [handlers, *({alias: each} for alias, each in handlers.items())]:
        result = rerun(log, chosen)
        assert result.ok, str(result)
    return rerun(log, handlers)


def command(*words):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, words)))
    return exit.value.code


def lead(session, message):
    return f"total: {session.ask('db', message.body).body}"


def broken_db(session, message):
    return str({"apples": 3}[message.body])


def db(session, message):
    return str({"apples": 3}.get(message.body, 0))


def test_concurrent_jobs_with_shared_state_are_unchanged(log, model):
    def planner(session, message):
        plan = session.once("plan", model)
        session.charge(10, 0.01)
        session.state["n"] = n = session.state.get("n", 0) + 1
        first = session.ask_all(["db", "qa"], f"{message.job} {plan}", need=1)
        child = session.start("db", "child").result()
        session.send("#team", "done", mode="context")
        return Reply(f"{n} {sorted(first.replies)} {child.id}", data={"at": message.at})

    def counter(session, message):
        session.once("think", model)
        session.state["n"] = session.state.get("n", 0) + 1
        return str(session.state["n"])

    handlers = {"lead": planner, "db": counter, "qa": lambda session, message: "fine"}
    jobs = record(log, handlers, *"abcde", concurrency=3)
    calls = model.calls
    assert set(jobs) <= assert_unchanged(log, handlers).answers.keys()
    assert rerun(log, handlers, job=jobs[2]).state == "done"
    assert model.calls == calls


def test_calls_side_by_side_that_set_a_key_unread_leave_it_whole(log):
    together = threading.Barrier(2)

    def note(session, message):
        if message.body == "read":
            return session.state["note"]
        session.state["note"] = message.body
        if message.body != "abcdefgh":
            together.wait(PATIENCE)
        return "noted"

    with Runtime(log=log) as board:
        board.join("lead", on_message=note, concurrency=2)
        for bodies in (["abcdefgh"], ["abcd-", "-efgh"], ["read"]):
            for job in [board.operator.start("lead", body) for body in bodies]:
                job.result(PATIENCE)
    together = threading.Barrier(1)
    assert_unchanged(log, {"lead": note})


def test_async_handlers_that_sleep_and_gather_are_unchanged(log, clock):
    async def fan_out(session, message):
        replies = await asyncio.gather(session.ask("db", "a"), session.ask("db", "b"))
        await asyncio.sleep(0.01)
        return "".join(reply.body for reply in replies)

    async def echo(session, message):
        return await session.once("model", lambda: asyncio.sleep(0.01, message.body))

    async def run():
        async with AsyncRuntime(log=log, clock=clock) as board:
            await board.join("lead", on_message=fan_out, concurrency=2)
            await board.join("db", on_message=echo, concurrency=2)
            for job in [await board.operator.start("lead", body) for body in "xy"]:
                await job.result(PATIENCE)

    asyncio.run(run())
    result = assert_unchanged(log, {"lead": fan_out, "db": echo})
    assert [answer.body for answer in result.answers.values()] == ["ab", "ab"]


@pytest.mark.parametrize("errors", [[OSError()], [RetryLater(0)], [OSError(), OSError("down")]])
def test_a_model_that_failed_and_was_retried_is_unchanged(log, model, errors):
    def asker(session, message):
        session.send("db", "starting", mode="context")
        return session.ask("db", "apples").body + session.once("model", model)

    model.answers += errors
    record(log, {"lead": asker, "db": db}, "go", retries=1)
    calls = model.calls
    result = assert_unchanged(log, {"lead": asker, "db": db})
    assert result.state == ("failed" if len(errors) == 2 else "done")
    assert "its function was not called" in result.notes[0]
    assert model.calls == calls


def test_timeouts_of_handlers_and_asks_are_unchanged(log):
    over = threading.Event()

    def patient(session, message):
        with suppress(TimeoutError):
            session.ask("operator", "there?", timeout=0.02)
        return session.ask("db", "slow").body

    def slow(session, message):
        over.wait(PATIENCE)
        session.send("lead", "at last")

    with Runtime(log=log) as board:
        board.join("lead", on_message=patient)
        board.join("db", on_message=slow, timeout=0.05)
        with pytest.raises(JobFailed):
            board.operator.start("lead", "go").result(PATIENCE)
    over.set()
    assert assert_unchanged(log, {"lead": patient, "db": slow}).state == "failed"


def approver(session, message):
    if message.body == "reminder":
        return None
    session.state["asked"] = session.state.get("asked", 0) + 1
    session.send("db", "later", delay=60)
    return f"{session.ask('operator', 'ok?', timeout=None).body} {session.state['asked']}"


def record_a_restart(log, clock):
    """Two jobs, the second of which waits for the operator across a restart."""
    for bodies in (["one", "two"], [None]):
        board = Runtime(log=log, clock=clock)
        board.join("lead", on_message=approver)
        board.join("db", on_message=db)
        for body in bodies:
            clock.advance(100)
            if body:
                job = board.operator.start("lead", body)
            eventually(lambda: "waiting" in [peer.activity for peer in board.peers()])  # noqa: B023
            if body != "two":
                question = [m for m in board.operator.inbox() if m.body == "ok?"][-1]
                board.operator.send("lead", "yes", reply_to=question)
                board.job(job.id).result(PATIENCE)
        board.close(0)
        clock.advance(100)
    return job.id


def test_a_restart_a_delayed_send_and_the_operators_answer_are_unchanged(log, clock):
    job = record_a_restart(log, clock)
    assert_unchanged(log, {"lead": approver, "db": db})
    assert rerun(log, {"lead": approver}, job=job).answer.body == "yes 2"


@pytest.mark.parametrize("seconds", [150, 250])
def test_a_pruned_log_starts_with_the_state_and_mail_that_it_had(log, clock, seconds):
    start, job = clock(), record_a_restart(log, clock)
    assert command("prune", log, "--before", start + seconds) == 0
    result = rerun(log, {"lead": approver}, job=job)
    assert (result.differences, result.answer.body) == ([], "yes 2")


@pytest.mark.parametrize("name", ["whole.jsonl", "pruned.jsonl"])
def test_format_1_is_unchanged(name):
    def work(session, message):
        if message.body.startswith("fail"):
            raise RuntimeError("the model is down")
        return "42" if message.body == "question" else None

    result = rerun(FORMAT_1 / name, {"flaky": work} | ({"bot": work} if "whole" in name else {}))
    assert result.ok, str(result)


def test_a_fix_gives_the_right_answer(log):
    _, job = record(log, {"lead": lead, "db": broken_db}, "apples", "pears")
    assert rerun(log, {"db": broken_db}, job=job).state == "failed"
    result = rerun(log, {"lead": lead, "db": db}, job=job)
    assert (result.ok, result.state, result.answer.body) == (False, "done", "total: 0")
    assert [(m.sender, m.body) for m in result.sends] == [
        ("lead", "pears"),
        ("db", "0"),
        ("lead", "total: 0"),
    ]
    first = result.differences[0]
    assert (first.alias, first.actual) == ("db", 'replies "0"')
    assert "KeyError: 'pears'" in first.recorded


def test_a_fix_needs_none_of_the_recorded_retries(log):
    record(log, {"db": broken_db}, "pears", retries=1)
    result = rerun(log, {"db": db})
    assert (result.state, result.answer.body, result.calls, len(result.differences)) == (
        "done",
        "0",
        1,
        1,
    )


def test_a_fix_goes_on_to_work_that_the_log_lacks(log):
    record(log, {"lead": lambda session, message: 1 / 0, "db": db}, "apples")
    assert rerun(log, {"lead": lead, "db": db}).answer.body == "total: 3"
    alone = rerun(log, {"lead": lead})
    assert alone.state == "failed"
    assert "the log has no answer of db" in repr(alone)


def test_a_changed_question_gets_the_recorded_answer_with_a_note(log):
    record(log, {"lead": lead, "db": db}, "apples")
    result = rerun(log, {"lead": lambda session, message: session.ask("db", "plums").body})
    assert [(each.recorded, each.actual) for each in result.differences] == [
        ('asks db "apples"', 'asks db "plums"'),
        ('replies "total: 3"', 'replies "3"'),
    ]
    assert "now says something else" in result.notes[0]


def starting_lead(session, message):
    return session.start("db", message.body).result().body


@pytest.mark.parametrize(
    ("asker", "now", "told"),
    [
        (lead, lambda session, message: 1 / 0, "no answer"),
        (lead, lambda session, message: None, "no answer"),
        (starting_lead, lambda session, message: 1 / 0, "no answer"),
        (starting_lead, lambda session, message: "4", "another answer"),
    ],
)
def test_an_asker_that_hides_a_broken_handler_gets_a_note(log, asker, now, told):
    record(log, {"lead": asker, "db": db}, "apples")
    assert not rerun(log, {"db": db}).notes
    result = rerun(log, {"db": now})
    assert (result.ok, result.state) == (False, "done")
    assert [note for note in result.notes if note.startswith("lead does") and told in note]


def test_a_send_that_is_no_longer_made_is_a_difference(log):
    record(log, {"lead": lead, "db": db}, "apples")
    result = rerun(log, {"lead": lambda session, message: "total: 3"})
    assert [(d.recorded, d.actual) for d in result.differences] == [('asks db "apples"', None)]
    assert result.state == "done"


def test_a_new_once_fails_the_handler_and_calls_no_model(log, model):
    record(log, {"db": db}, "apples")
    result = rerun(log, {"db": lambda session, message: session.once("new", model)})
    assert (result.ok, result.state, model.calls) == (False, "failed", 0)
    assert "no result of once('new')" in result.differences[0].actual
    assert __file__ in result.differences[0].traceback


def test_a_difference_from_a_once_that_raised_says_so(log, model):
    def careful(session, message):
        try:
            return session.once("model", model)
        except OSError:
            return "the model is down"

    model.answers.append(OSError())
    record(log, {"db": careful}, "apples")
    result = rerun(log, {"db": careful})
    assert "or it raised" in str(result)
    assert (len(result.differences), model.calls) == (1, 1)


def test_another_config_can_make_the_difference(log):
    record(log, {"lead": lead, "db": db}, "apples")
    assert rerun(log, {"lead": lead}, config={"limits": {"fanout": 3}}).ok
    result = rerun(log, {"lead": lead}, config={"sessions": {"db": {"inbound": "refuse"}}})
    assert (result.ok, result.state) == (False, "failed")


def test_a_rerun_that_would_test_nothing_is_refused(log):
    (job,) = record(log, {"db": db, "idle": db}, "apples")
    for handlers, job_id, told in [
        ({"bd": db}, job, "name one of db"),
        ({"idle": db}, None, "name one of db"),
        ({"db": db}, "m99", "no job 'm99'"),
        ({}, None, "handlers"),
    ]:
        with pytest.raises(CallboardError, match=told):
            rerun(log, handlers, job=job_id)


def test_the_command_exits_with_1_on_a_difference(log, capsys, monkeypatch):
    record(log, {"db": broken_db}, "pears")
    monkeypatch.chdir(Path(__file__).parent)
    assert command("rerun", log, "--handler", f"db={__name__}:broken_db") == 0
    assert "no differences in 1 handler call" in capsys.readouterr().out
    assert command("rerun", log, "--handler", f"db={__name__}:db", "--json") == 1
    assert json.loads(capsys.readouterr().out)["answer"]["body"] == "0"
    assert command("rerun", log, "--handler", "db") == 2


@pytest.mark.parametrize("end", ["timeout", "deadline", "cancelled"])
def test_a_job_that_was_cut_short_is_unchanged(log, clock, end):
    def asker(session, message):
        return session.ask("operator", "ok?").body

    timeout, deadline = (20 if end == each else None for each in ("timeout", "deadline"))
    with Runtime(log=log, clock=clock) as board:
        board.join("lead", on_message=asker, timeout=timeout)
        job = board.operator.start("lead", "go", deadline=deadline)
        board.operator.inbox(wait=PATIENCE)
        clock.advance(20)
        job.cancel()
    assert assert_unchanged(log, {"lead": asker}).jobs[job.id].reason == end
    fixed = rerun(log, {"lead": lambda session, message: "no need to ask"})
    assert (fixed.state, fixed.answer.body) == ("done", "no need to ask")


def test_an_ask_that_waited_for_the_rate_limit_is_unchanged(log, clock):
    def asker(session, message):
        return "".join(session.ask("db", body).body for body in ("apples", "pears"))

    with Runtime({"limits": {"rate_per_minute": 1}}, log=log, clock=clock) as board:
        board.join("lead", on_message=asker)
        board.join("db", on_message=db)
        job = board.operator.start("lead", "go")
        eventually(lambda: board.usage().refusals)
        eventually(lambda: clock.advance(7) or job.status().ended)
    assert assert_unchanged(log, {"lead": asker, "db": db}).answer.body == "30"
