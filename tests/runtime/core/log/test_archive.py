"""What is over leaves memory, and still behaves as if it had not."""

import attrs
import pytest
from archiving import archive_now, engine_of
from hosting import PATIENCE
from logfiles import back_up, logged, sql
from recordings import cli

from callboard import AskFailed, JobFailed, Runtime, replay
from callboard.core.engine import archiver

QUICK = {"limits": {"rate_per_minute": None}}


def echo(session, message):
    session.charge(tokens=10, cost=0.5)
    return f"re: {message.body}"


def chat(session, message):
    said = session.conversation.setdefault("said", [])
    said.append(message.body)
    return " ".join(each[:5] for each in said)


def put_away(board, *aliases):
    """A session keeps the thread of the mail that it read last, so each is given other mail."""
    for alias in aliases:
        board.operator.start(alias, "other").result(PATIENCE)
    board.settle()
    archive_now(board)


def is_in_state(board, id):
    return f'"{id}"' in str(engine_of(board).board.snapshot()).replace("'", '"')


@pytest.fixture
def log(new_log):
    return new_log()


def test_the_state_stays_the_same_size_however_many_jobs_have_ended(log, monkeypatch):
    monkeypatch.setattr(archiver, "KEPT_SENDS", 10)
    monkeypatch.setattr(archiver, "_FEWEST_RECORDS_BETWEEN", 20)
    sizes = []
    with Runtime(QUICK, log=log, durability="process") as board:
        board.join("echo", on_message=echo)
        for n in range(300):
            board.operator.start("echo", str(n), key=str(n)).result(PATIENCE)
            with engine_of(board).lock:
                sizes.append(engine_of(board).board.snapshot_weight())
        assert len(board.jobs()) == len(board.usage().jobs) == len(board.usage().threads) == 300
    assert max(sizes[200:]) <= 1.1 * max(sizes[:100])
    assert replay(log).ok


def test_an_archived_job_has_its_status_answer_and_usage(log):
    with Runtime(QUICK, log=log) as board:
        board.join("echo", on_message=echo)
        job = board.operator.start("echo", "x" * 1000, account="acme")
        answer = job.result(PATIENCE)
        board.settle()
        status, usage = job.status(), board.usage()
        put_away(board, "echo")
        assert not is_in_state(board, job.id)
        assert (job.status(), job.result()) == (status, answer)
        assert board.jobs(account="acme") == [status]
        assert board.usage().threads[job.id] == usage.threads[job.id]
        assert board.usage().jobs[job.id] == usage.jobs[job.id]
        job.cancel()
        with pytest.raises(AskFailed, match="is done"):
            job.retry()
    with Runtime(log=log) as board:
        assert board.job(job.id).result() == answer
    assert job.id in cli("jobs", log).out


def test_an_archived_key_still_stops_a_repeat(log):
    with Runtime(QUICK, log=log) as board:
        board.join("echo", on_message=echo)
        first = board.operator.start("echo", "pay", key="order-7")
        reply = board.operator.ask("echo", "y" * 1000, key="ask-7")
        first.result(PATIENCE)
        put_away(board, "echo")
        assert not is_in_state(board, first.id)
        cost = board.usage().cost
        assert board.operator.start("echo", "pay", key="order-7").id == first.id
        assert board.operator.ask("echo", "y" * 1000, key="ask-7") == reply
        put_away(board)
        assert board.operator.send("echo", "other", key="order-7").refusal.reason == "key_conflict"
        assert board.usage().cost == cost
    assert replay(log).ok


def test_an_archived_charge_is_not_counted_again(log):
    with Runtime(log=log) as board:
        (session := board.join("agent")).charge(cost=1, key="call-1")
        archive_now(board)
        assert not is_in_state(board, "agent call-1")
        session.charge(cost=1, key="call-1")
        session.charge(cost=2, key="call-2")
        assert board.usage().cost == 3
    assert replay(log).ok


def test_a_reply_to_archived_mail_goes_on_in_its_thread_and_its_limits(log):
    config = {"limits": {"thread_turns": 3, "duplicate_seconds": 0}}
    with Runtime(config, log=log) as board:
        a, b = board.join("a"), board.join("b")
        first = last = a.send("b", "hello").id
        outcomes = []
        for sender, reader in ((b, a), (a, b), (b, a)):
            for session in (a, b):
                board.operator.send(session.alias, "other")
                session.ack(*session.inbox())
            archive_now(board)
            assert not is_in_state(board, last)
            outcomes.append(outcome := sender.send(reader.alias, "and?", reply_to=last))
            last = outcome.id
        assert [each.ok for each in outcomes] == [True, True, False]
        assert outcomes[-1].refusal.reason == "thread_limit"
        assert board.usage().threads[first].sends == 3
    assert replay(log).ok


def test_a_failed_job_can_be_retried_whatever_has_been_archived(log):
    calls = []

    def flaky(session, message):
        session.once("pay", lambda: calls.append("pay"))
        if message.body == "flaky" and not message.redelivered:
            raise ValueError("no")
        return "done"

    with Runtime(log=log) as board:
        board.join("flaky", on_message=flaky)
        with pytest.raises(JobFailed):
            (job := board.operator.start("flaky", "flaky")).result(PATIENCE)
        put_away(board, "flaky")
        job.retry()
        assert (job.result(PATIENCE).body, len(calls)) == ("done", 2)


def test_an_idle_conversation_comes_back_whole_and_is_not_logged_again(log, new_log):
    def say(board, text):
        job = board.operator.start("chat", text, conversation="jane", account="acme")
        return job.result(PATIENCE).body

    def logged_bytes():
        return sql(log, "SELECT sum(length(entry)) FROM records")[0][0]

    with Runtime(log=log) as board:
        board.join("chat", on_message=lambda s, m: chat(s, m) if m.account else "")
        say(board, "first" + "x" * 100_000)
        put_away(board, "chat")
        assert "first" not in str(engine_of(board).board.snapshot())
        before = logged_bytes()
        assert say(board, "again") == "first again"
        assert logged_bytes() - before < 10_000
        crashed = back_up(log, new_log("crashed"))
        put_away(board, "chat")
        assert say(board, "third") == "first again third"
        crashed_later = back_up(log, new_log("later"))
    for copy, said in ((crashed, "first again"), (crashed_later, "first again third")):
        with Runtime(log=copy) as board:
            board.join("chat", on_message=chat)
            assert say(board, "after") == f"{said} after"
        assert replay(copy).ok


def test_a_pool_gives_an_archived_conversation_to_the_member_that_has_it(log):
    def serve(session, message):
        if message.conversation:
            session.conversation["seen"] = True
        return session.alias

    with Runtime({"groups": {"desk": {"topology": "pool"}}}, log=log) as board:
        for alias in "abc":
            board.join(alias, groups=["desk"], on_message=serve)
        served = set()
        for text in "1234":
            served.add(board.operator.start("#desk", text, conversation="jane").result().body)
            put_away(board, *"abc")
    assert len(served) == 1
    assert "recall" in logged(log)


def test_a_session_that_left_does_not_get_its_old_memory_back(log):
    def serve(session, message):
        return chat(session, message) if message.conversation else ""

    with Runtime(log=log) as board:
        session = board.join("chat", on_message=serve)
        board.operator.start("chat", "old", conversation="jane").result(PATIENCE)
        put_away(board, "chat")
        session.leave()
        board.join("chat", on_message=serve)
        assert board.operator.start("chat", "new", conversation="jane").result().body == "new"


def test_usage_has_the_jobs_of_its_own_time_whenever_they_are_read(log):
    with Runtime(QUICK, log=log) as board:
        board.join("echo", on_message=echo)
        (first := board.operator.start("echo", "first")).result(PATIENCE)
        put_away(board, "echo")
        usage = board.usage()
        (later := board.operator.start("echo", "later")).result(PATIENCE)
        put_away(board, "echo")
    assert (first.id in usage.jobs, later.id in usage.jobs) == (True, False)
    assert (usage.jobs[later.id].cost, usage.jobs.get(later.id)) == (0, None)
    assert [counts.cost for counts in usage.jobs.values()] == [0.5, 0.5]
    assert attrs.asdict(usage)["jobs"][first.id]["cost"] == dict(usage.jobs)[first.id].cost == 0.5
