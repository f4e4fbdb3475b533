"""The archive, pruning and `forget`, where processes share a log and its database may be away."""

import threading

import pytest
from archiving import all_rows, archive_now, engine_of
from hosting import PATIENCE, Background, Gate, eventually
from opentelemetry.sdk.trace import TracerProvider
from recordings import cli

from callboard import AskFailed, JobFailed
from callboard.actors import commands as cmd
from callboard.api.session import operations_of
from callboard.core.base.clock import ManualClock
from callboard.core.engine.drivers.threads import drive
from callboard.core.log.postgres import tables
from callboard.core.operations import turn, upkeep
from callboard.core.standby import election


def chat(session, message):
    said = session.conversation.setdefault("said", [])
    said.append(message.body)
    session.emit(message.body)
    session.charge(cost=1, key=message.id)
    return " ".join(said)


def say(board, text, account="acme"):
    return board.operator.start("chat", text, account=account, conversation="jane", key=text)


def archived_job(board, text="acme-secret"):
    board.join("chat", on_message=chat)
    (job := say(board, text)).result(PATIENCE)
    say(board, "other", "globex").result(PATIENCE)
    board.settle()
    archive_now(board)
    assert not engine_of(board).view.job_listing().in_state[:-1]
    board.peers()  # which waits for the commit
    return job


def streamed(job):
    return [update.text for update in job.stream()]


def test_a_standby_reads_the_archive_and_takes_over_with_a_conversation_that_came_back(processes):
    active, standby = processes.open(), processes.open()
    id = archived_job(active, "one").id
    standby.join("chat", on_message=chat)
    assert (standby.job(id).result().body, streamed(standby.job(id))) == ("one", ["one"])
    assert (standby.jobs()[0].id, standby.usage().jobs[id].cost) == (id, 1)
    assert say(standby, "one").id == id
    assert say(standby, "two").result(PATIENCE).body == "one two"
    active.close()
    assert say(standby, "three").result(PATIENCE).body == "one two three"


def test_a_standby_that_is_behind_gets_a_conversation_that_has_come_and_gone(processes):
    active = processes.open()
    archived_job(active, "one")
    standby, proxy = processes.behind_proxy()
    standby.join("chat", on_message=chat)
    proxy.stall()
    for text in ("two", "three"):
        say(active, text).result(PATIENCE)
        say(active, f"other {text}", "globex").result(PATIENCE)
        archive_now(active)
    say(active, "four").result(PATIENCE)
    proxy.restore()
    active.close()
    assert say(standby, "five").result(PATIENCE).body == "one two three four five"


def test_a_standby_forgets_for_every_process(processes):
    active, standby = processes.open(), processes.open()
    id = archived_job(active).id
    assert streamed(standby.job(id)) == ["acme-secret"]
    assert standby.forget(account="acme") == 1
    assert b"acme-secret" not in all_rows(processes.url)
    for board in (active, standby):
        assert streamed(board.job(id)) == []
        with pytest.raises(JobFailed, match="forgotten"):
            board.job(id).result()
        with pytest.raises(AskFailed, match="forgotten"):
            say(board, "acme-secret")


@pytest.fixture
def stuck_erasure(monkeypatch):
    """The first erasure stops in the middle, with its lock held, until the test lets it go on."""
    reached, may_go_on, erase = threading.Event(), threading.Event(), upkeep.erase

    def stopping(log, subject, record, check):
        def stop_once():
            if not reached.is_set():
                reached.set()
                may_go_on.wait(3 * PATIENCE)
            check()

        erase(log, subject, record, stop_once)

    monkeypatch.setattr(upkeep, "erase", stopping)
    yield reached, may_go_on
    may_go_on.set()


def replace_while_erasing(processes, stuck_erasure):
    old, proxy = processes.behind_proxy()
    archived_job(old)
    (new := processes.open()).join("chat", on_message=chat)
    forgetting = Background(new.forget, account="acme")
    assert stuck_erasure[0].wait(PATIENCE)
    proxy.stall()
    processes.sql("UPDATE callboard SET seen = now() - interval '1 hour'")
    eventually(lambda: new.active)
    return new, forgetting


@pytest.mark.usefixtures("quick_elections")
def test_the_next_process_finishes_the_erasure_of_a_frozen_one(
    processes, stuck_erasure, monkeypatch
):
    monkeypatch.setattr(tables, "_FROZEN_SECONDS", 2)
    _, forgetting = replace_while_erasing(processes, stuck_erasure)
    assert forgetting.outcome() == 1
    assert b"acme-secret" not in all_rows(processes.url)


@pytest.mark.usefixtures("quick_elections")
def test_a_close_does_not_wait_for_the_erasure_of_a_frozen_process(processes, stuck_erasure):
    new, _ = replace_while_erasing(processes, stuck_erasure)
    Background(new.close).outcome()


def test_a_standby_whose_records_were_pruned_unseen_has_its_answers(processes):
    active = processes.open()
    active.join("slow", on_message=(gate := Gate("done")), concurrency=2)
    standby, proxy = processes.behind_proxy()
    api = standby.join("api")
    asking = Background(api.ask, "slow", "ask", timeout=None, key="k")
    waiting = Background(api.start("slow", "job").result)
    reading = Background(api.inbox, wait=PATIENCE)
    eventually(lambda: len(gate.messages) == 2)
    standby.peers()
    proxy.cut(refuse=True)
    gate.open()
    active.operator.send("api", "mail")
    active.settle()
    assert cli("prune", processes.url, "--before", "0s").code == 0
    proxy.restore()
    assert waiting.outcome().body == "done"
    assert reading.outcome()[0].body == "mail"
    assert isinstance(asking.error(), AskFailed)
    assert api.ask("slow", "ask", key="k").body == "done"


def test_a_standby_that_was_given_up_in_pruned_records_has_its_sessions_back(
    processes, monkeypatch
):
    monkeypatch.setattr(election, "_GRACE_TO_STRIKE_OFF", 0)
    active = processes.open()
    standby, proxy = processes.behind_proxy()
    standby.join("api")
    proxy.cut(refuse=True)
    processes.sql("UPDATE processes SET seen = now() - interval '1 hour'")
    eventually(lambda: not active.peers()[0].online)
    assert cli("prune", processes.url, "--before", "0s").code == 0
    proxy.restore()
    eventually(lambda: active.peers()[0].online)


def program_charges(board, job):
    """As a run agent reports its usage, from outside its handler."""
    session = operations_of(board.operator)
    charge = cmd.Charge("chat", cost=1, key="new", cause=job.id)
    drive(turn.charge_with_state(session, "key", lambda _, count: count(charge)))
    drive(turn.charge(session, cmd.Charge("chat", cost=1, key="newer")))
    return board.usage().cost


NEEDS = {
    "a key": (lambda board, job: say(board, "one").id == job.id, True),
    "a conversation": (lambda board, _: say(board, "two").result(PATIENCE).body, "one two"),
    "a result": (lambda _, job: job.result().body, "one"),
    "a status": (lambda _, job: job.status().state, "done"),
    "a stream": (lambda _, job: streamed(job), ["one"]),
    "a listing": (lambda board, _: board.jobs()[0].account, "acme"),
    "a charge": (program_charges, 4.0),
}


@pytest.mark.parametrize(
    ("need", "in_handler"), [(need, False) for need in NEEDS] + [(n, True) for n in list(NEEDS)[2:]]
)
def test_what_needs_the_archive_waits_while_the_database_is_away(processes, need, in_handler):
    (use, expected), (board, proxy) = NEEDS[need], processes.behind_proxy()
    job, gate, engine = archived_job(board, "one"), Gate(), engine_of(board)
    if in_handler:
        board.join("user", on_message=lambda s, m: gate(s, m) or str(use(board, job)))
        outer = board.operator.start("user", "go")
        gate.entered()
    proxy.cut(refuse=True)
    eventually(lambda: engine.is_log_away)
    gate.open()
    using = Background(outer.result) if in_handler else Background(use, board, job)
    with pytest.raises(TimeoutError):
        using.result(0.2)
    proxy.restore()
    found = using.outcome()
    assert found.body == str(expected) if in_handler else found == expected


def test_a_traced_handler_replies_to_archived_mail_once_the_database_is_back(processes):
    board, proxy = processes.behind_proxy(tracer_provider=TracerProvider())
    job, gate = archived_job(board), Gate()
    board.join(
        "user", on_message=lambda s, m: gate(s, m) or s.send("reader", "!", reply_to=job.id).id
    )
    board.join("reader")
    outer = board.operator.start("user", "go")
    gate.entered()
    proxy.cut(refuse=True)
    eventually(lambda: engine_of(board).is_log_away)
    gate.open()
    with pytest.raises(TimeoutError):
        outer.result(0.2)
    proxy.restore()
    assert outer.result(PATIENCE).body


def test_a_schedule_whose_conversation_is_archived_runs_once_the_database_is_back(processes):
    hourly = {
        "cron": "0 * * * *",
        "to": "chat",
        "body": "tick",
        "account": "acme",
        "conversation": "jane",
    }
    board, proxy = processes.behind_proxy(
        {"schedules": {"s": hourly}}, clock=(clock := ManualClock())
    )
    archived_job(board, "one")
    proxy.cut(refuse=True)
    eventually(lambda: engine_of(board).is_log_away)
    clock.advance(3600)
    proxy.restore()
    eventually(lambda: clock.advance(1) or len(board.jobs()) == 3)
    assert board.job(board.jobs()[-1].id).result(PATIENCE).body == "one tick"
