"""A change of the active process loses no call and repeats none."""

import threading
from contextlib import closing

import pytest
from databases import Postgres, Proxy
from hosting import PATIENCE, Background, Gate, Watch, eventually

from callboard import AskFailed, Halted, LogError, Runtime, events, read_log, replay
from callboard.actors.board import Board
from callboard.api.runtime import board_operations_of
from callboard.core.engine import committer
from callboard.core.standby import calls, election, shared_log

pytestmark = pytest.mark.usefixtures("quick_elections")


def upper(session, message):
    return message.body.upper()


def bodies_sent(url):
    return [event.message.body for event in read_log(url) if isinstance(event, events.Sent)]


def until_successor_is_known(board):
    eventually(board_operations_of(board).engine.sharing.has_successor)


def test_a_close_lets_the_running_step_finish_and_leaves_the_next(processes):
    made, in_step, may_end = [], threading.Event(), threading.Event()

    def handler_of(name):
        def step(which):
            made.append((name, which))
            in_step.set()
            may_end.wait(PATIENCE)
            return name

        return lambda session, m: " ".join(session.once("s", step, f"{m.body}{n}") for n in (1, 2))

    old, new = processes.open(), processes.open()
    old.join("worker", on_message=handler_of("old"))
    new.join("worker", on_message=handler_of("new"))
    until_successor_is_known(old)
    first = new.operator.start("worker", "a")
    assert in_step.wait(PATIENCE)
    closed = Background(old.close, None)
    eventually(lambda: board_operations_of(old).engine.is_handing_over())
    second = new.operator.start("worker", "b")
    may_end.set()
    closed.outcome()
    assert [job.result(PATIENCE).body for job in (first, second)] == ["old new", "new new"]
    assert made == [("old", "a1"), ("new", "a2"), ("new", "b1"), ("new", "b2")]


def test_a_running_step_gets_its_answer_before_the_hand_over(processes):
    gate, made = Gate(), []

    def lead(session, message):
        def step():
            made.append("step")
            gate(session, message)
            return session.ask("worker", "part").body

        return session.once("step", step)

    old, new = processes.open(), processes.open()
    for board in (old, new):
        board.join("lead", on_message=lead)
        board.join("worker", on_message=lambda s, m: s.once("upper", str.upper, m.body))
    until_successor_is_known(old)
    job = new.operator.start("lead", "go")
    gate.entered()
    closed = Background(old.close, None)
    eventually(lambda: board_operations_of(old).engine.is_handing_over())
    gate.open()
    closed.outcome()
    assert (job.result(PATIENCE).body, made) == ("PART", ["step"])


def test_a_hand_over_times_out_no_handler_that_it_holds_up(processes, clock):
    slow, before_ask = Gate("slow"), Gate()

    def lead(session, message):
        before_ask(session, message)
        return session.ask("worker", "part", timeout=500).body

    old, new = processes.open(clock=clock), processes.open(clock=clock)
    for board in (old, new):
        board.join("slow", on_message=lambda s, m: s.once("slow", lambda: slow(s, m)))
        board.join("lead", on_message=lead, timeout=500)
        board.join("worker", on_message=upper)
    until_successor_is_known(old)
    jobs, watch = [new.operator.start(to, "go") for to in ("slow", "lead")], Watch(new)
    slow.entered(), before_ask.entered()
    closed, operations = Background(old.close, None), board_operations_of(old)
    eventually(operations.engine.is_handing_over)
    before_ask.open()
    watch.wait(events.Asked)
    waits = operations.live.handles["lead"].waits
    eventually(lambda: any(wait.ready for wait in list(waits)))
    clock.advance(600)
    slow.open()
    closed.outcome()
    assert [job.result().body for job in jobs] == ["slow", "PART"]


def test_hand_overs_count_no_interruption(processes):
    def wait_for_approval(session, message):
        return session.ask("operator", "ok?", timeout=None).body

    board = processes.open()
    board.join("worker", on_message=wait_for_approval)
    id = board.operator.start("worker", "refund").id
    (question,) = board.operator.inbox(wait=PATIENCE)
    for _ in range(5):
        board, old = processes.open(), board
        board.join("worker", on_message=wait_for_approval)
        until_successor_is_known(old)
        old.close()
        eventually(lambda board=board: board.active)
    board.operator.send("worker", "yes", reply_to=question)
    assert board.job(id).result(PATIENCE).body == "yes"


def test_a_standbys_ask_outlasts_a_take_over(processes):
    old, new, script = processes.open(), processes.open(), processes.open()
    old.join("worker", on_message=upper)
    new.join("worker", on_message=upper)
    person = script.join("person")
    asks = [
        Background(b.join("api").ask, "person", f"ok {n}?") for n, b in enumerate((new, script))
    ]
    eventually(lambda: len(person.inbox()) == 2)
    old.close()
    for question in person.inbox():
        assert person.send("api", question.body[:-1], reply_to=question).answered
    assert [each.outcome().body for each in asks] == ["ok 0", "ok 1"]


@pytest.mark.parametrize("lost", ["requests", "replies"])
@pytest.mark.parametrize("caller_is_active", [True, False])
@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_call_completes_once_whatever_is_lost(processes, lost, caller_is_active, is_replaced):
    """The commit never arrives, or only its confirmation is lost."""
    old, proxy = processes.behind_proxy()
    new = processes.open()
    for board in (old, new):
        board.join("worker", on_message=upper)
    caller, watch = (old if caller_is_active else new).join("api"), Watch(old)
    writer = board_operations_of(old).engine.sharing._writer
    attempt, has_stalled = writer._attempt, threading.Event()

    def stall_at_the_question(values, rows):
        if "question" in values["entries"] and not has_stalled.is_set():
            proxy.stall(lost)
            has_stalled.set()
        return attempt(values, rows)

    writer._attempt = stall_at_the_question
    asking = Background(caller.ask, "worker", "question")
    assert has_stalled.wait(PATIENCE)
    if lost == "replies":
        eventually(lambda: bodies_sent(processes.url))
    else:
        proxy.until_holding("requests", b"question")
    proxy.cut(refuse=is_replaced)
    if is_replaced:
        eventually(lambda: new.active)
        proxy.restore()
    assert asking.outcome().body == "QUESTION"
    watch.wait(events.Answered)
    assert bodies_sent(processes.url) == ["question", "QUESTION"]
    assert [event.message.body for event in watch.of(events.Sent)] == ["question", "QUESTION"]
    assert old.jobs() == new.jobs()
    assert old.active != new.active


def test_an_answer_that_was_never_committed_is_never_returned(processes):
    old, proxy = processes.behind_proxy()
    new, gate = processes.open(), Gate("old")
    old.join("worker", on_message=gate)
    new.join("worker", on_message=lambda session, message: "new")
    old.join("asked", on_message=gate)
    new.join("asked", on_message=lambda session, message: "new")
    waits = [
        Background(old.operator.start("worker", "job").result),
        Background(old.operator.ask, "asked", "ask"),
    ]
    gate.entered(), gate.entered()
    proxy.cut(refuse=True)
    gate.open()
    eventually(lambda: new.active)
    proxy.restore()
    assert [each.outcome().body for each in waits] == ["new", "new"]


def test_a_replaced_handler_makes_no_further_step_and_its_process_can_take_over_again(processes):
    gate, made = Gate(), []

    def slow(session, message):
        gate(session, message)
        try:
            session.once("pay", made.append, "old")
        finally:
            made.append("ended")

    old, proxy = processes.behind_proxy()
    new = processes.open()
    old.join("worker", on_message=lambda s, m: slow(s, m) if m.body == "job" else "back")
    new.join("worker", on_message=lambda s, m: s.once("pay", made.append, "new") or "paid")
    job = new.operator.start("worker", "job")
    gate.entered()
    proxy.cut(refuse=True)
    assert job.result(PATIENCE).body == "paid"
    gate.open()
    proxy.restore()
    eventually(lambda: "ended" in made)
    assert made == ["new", "ended"]
    assert not old.active
    new.close()
    assert old.operator.ask("worker", "again").body == "back"


def test_a_standby_whose_connection_is_cut_sends_its_call_once(processes):
    active = processes.open()
    active.join("worker", on_message=upper)
    standby, proxy = processes.behind_proxy()
    for lost in ("requests", "replies"):
        for n in range(3):
            proxy.stall(lost)
            sending = Background(standby.operator.start, "worker", f"{lost} {n}")
            eventually(lambda lost=lost: proxy.held[lost])
            proxy.cut()
            sending.outcome()
    assert len(active.jobs()) == 6


def test_calls_wait_while_the_database_is_away_and_then_say_so(processes, monkeypatch):
    board, proxy = processes.behind_proxy()
    board.join("worker", on_message=upper)
    proxy.cut(refuse=True)
    eventually(lambda: not board_operations_of(board).engine.sharing.calls.is_sure())
    waiting = Background(board.operator.ask, "worker", "patient")
    eventually(lambda: board_operations_of(board).engine.sharing.calls._queued)
    with monkeypatch.context() as patch:
        patch.setattr(calls, "PATIENCE_SECONDS", 0.05)
        with pytest.raises(LogError, match=r"gave up after 0.05 s: cannot .* had no effect"):
            board.operator.send("worker", "hasty")
        with pytest.raises(LogError, match="gave up"):
            board.jobs()
    proxy.restore()
    assert waiting.outcome().body == "PATIENT"
    assert bodies_sent(processes.url) == ["patient", "PATIENT"]


def test_an_outage_times_out_no_handler(processes, clock, postgres):
    with closing(Proxy(postgres.port)) as proxy:
        board = processes.open(url=postgres.url(processes.schema, port=proxy.port), clock=clock)
        board.join("worker", on_message=(gate := Gate("done")), timeout=500)
        board.join("lead", on_message=lambda s, m: s.ask("worker", "part", timeout=500).body)
        job = board.operator.start("lead", "go")
        gate.entered()
        proxy.cut(refuse=True)
        eventually(lambda: board_operations_of(board).engine.is_log_away)
        with board_operations_of(board).engine.lock:  # so every timeout has been stopped
            pass
        clock.advance(600)
        proxy.restore()
        gate.open()
        assert job.result().body == "done"
        board.close()


def test_a_process_that_was_taken_for_gone_has_its_sessions_back(processes, monkeypatch):
    active = processes.open()
    active.join("worker", on_message=upper)
    person = active.join("person")
    standby, proxy = processes.behind_proxy()
    api = standby.join("api")
    asking = Background(api.ask, "person", "ok?")
    person.inbox(wait=PATIENCE)
    with monkeypatch.context() as patch:
        for module in (election, shared_log):
            patch.setattr(module, "PATIENCE_SECONDS", 0.5)
        proxy.cut(refuse=True)
        eventually(lambda: not active.peers()[0].online)
    proxy.restore()
    assert isinstance(asking.error(), AskFailed)
    assert "cut off" in asking.error().detail
    assert api.ask("worker", "back").body == "BACK"
    assert active.peers()[0].online


def test_a_call_that_stops_one_process_does_not_stop_the_next(processes, monkeypatch):
    def execute(board, command, *arguments):
        assert getattr(command, "body", "") != "fault"
        return real(board, command, *arguments)

    first, second, script = (processes.open() for _ in range(3))
    for board in (first, second):
        board.join("worker", on_message=upper)
    processes.until_with_handlers(2)
    real = Board.execute
    monkeypatch.setattr(Board, "execute", execute)
    with pytest.raises(LogError, match="stopped the process that tried it"):
        script.operator.send("worker", "fault")
    assert script.operator.ask("worker", "fine").body == "FINE"
    assert (first.active, second.active) == (False, True)


def test_the_board_goes_on_through_a_crash_of_the_server():
    with closing(Postgres()) as server:
        with Runtime(log=server.url()) as one, Runtime(log=server.url()) as other:
            gate = Gate("done")
            for board in (one, other):
                board.join("worker", on_message=gate)
            first = other.operator.start("worker", "before")
            gate.entered()
            server.stop()
            gate.open()
            starts = [Background(b.operator.start, "worker", f"in {id(b)}") for b in (one, other)]
            server.start()
            jobs = [first, *(each.outcome() for each in starts)]
            assert [job.result(PATIENCE).body for job in jobs] == ["done"] * 3
            assert len(one.jobs()) == 3
        assert not replay(server.url()).differences


def test_processes_follow_a_log_that_has_lost_its_end(processes):
    """As after a failover to a replica that was behind."""
    (one, first), (other, second) = processes.behind_proxy(), processes.behind_proxy()
    for board in (one, other):
        board.join("worker", on_message=upper)
    one.operator.start("worker", "kept").result(PATIENCE)
    ((last,),) = processes.sql("SELECT last FROM callboard")
    other.operator.start("worker", "lost").result(PATIENCE)
    first.cut(refuse=True), second.cut(refuse=True)
    processes.sql(f"DELETE FROM records WHERE n > {last}; UPDATE callboard SET last = {last}")
    first.restore(), second.restore()
    assert one.operator.start("worker", "after").result(PATIENCE).body == "AFTER"
    assert other.operator.start("worker", "later").result(PATIENCE).body == "LATER"
    assert one.jobs() == other.jobs()
    assert len(one.jobs()) == 3


@pytest.mark.parametrize("work", ["step", "send"])
def test_a_replaced_handler_is_never_given_a_result_that_was_lost(processes, work):
    old, proxy = processes.behind_proxy()
    new, given = processes.open(), []
    new.join("clerk")

    def lose_the_commit(session, message):
        proxy.cut(refuse=True)
        try:
            given.append(session.once("s", str) if work == "step" else session.send("clerk", "x"))
        except Halted as halted:
            given.append(halted.reason)

    old.join("worker", on_message=lose_the_commit)
    new.join("worker", on_message=upper)
    assert new.operator.start("worker", "job").result(PATIENCE).body == "JOB"
    proxy.restore()
    assert eventually(lambda: given) == ["interrupted"]


def test_a_call_is_made_once_if_its_process_is_replaced_as_it_takes_over(processes, monkeypatch):
    (old, proxy), slow = processes.behind_proxy(), processes.open()
    for board in (old, slow):
        board.join("worker", on_message=upper)
    seat, gate = board_operations_of(slow).engine.sharing._seat, Gate()
    take_back = seat.take_back_calls
    seat.take_back_calls = lambda term: gate(None, None) or take_back(term)
    proxy.cut(refuse=True)
    starting = Background(slow.operator.start, "worker", "job")
    gate.entered()
    with monkeypatch.context() as patch:
        patch.setattr(election, "FROZEN_SECONDS", election.DEAD_SECONDS)
        proxy.restore()
        eventually(lambda: bodies_sent(processes.url))
    gate.open()
    assert starting.outcome().result(PATIENCE).body == "JOB"
    assert len(slow.jobs()) == 1


def test_a_hand_over_waits_for_no_snapshot_and_the_last_process_leaves_one(processes):
    old, new = processes.open(), processes.open()
    for board in (old, new):
        board.join("worker", on_message=upper)
    until_successor_is_known(old)
    old.close()
    assert new.operator.ask("worker", "next").body == "NEXT"
    assert processes.sql("SELECT n FROM snapshots") == []
    new.close()
    assert processes.sql("SELECT n FROM snapshots") == processes.sql("SELECT last FROM callboard")


def test_a_standbys_answer_waits_for_no_batch(processes, monkeypatch):
    monkeypatch.setattr(committer, "_BATCH_SECONDS", 10 * PATIENCE)
    active, standby = processes.open(), processes.open()
    for board in (active, standby):
        board.join("worker", on_message=upper)
    until_successor_is_known(active)
    assert standby.operator.start("worker", "job").result(PATIENCE).body == "JOB"
    assert standby.operator.ask("worker", "ask", timeout=PATIENCE).body == "ASK"
