import asyncio
import contextvars
import threading

import pytest
from hosting import PATIENCE, Background, bodies, waiting

from callboard import BadArgument, Runtime, WouldDeadlock, events


def test_send_does_not_wait_for_the_handler_which_acknowledges_by_returning(board, lead, gate):
    board.join("worker", on_message=gate)
    assert lead.send("worker", "task").ok
    gate.entered()
    assert waiting(board)["worker"] == 1
    gate.open()
    board.settle(PATIENCE)
    assert waiting(board)["worker"] == 0


def test_a_handler_gets_one_message_at_a_time_with_steer_mail_first(board, lead, gate):
    board.join("worker", on_message=gate)
    lead.send("worker", "first")
    gate.entered()
    lead.send("worker", "second")
    lead.send("worker", "third")
    lead.send("worker", "urgent", mode="steer")
    with pytest.raises(TimeoutError):
        board.settle(0.05)
    assert bodies(gate.messages) == ["first"]
    gate.open()
    board.settle(PATIENCE)
    assert bodies(gate.messages) == ["first", "urgent", "second", "third"]


def test_a_slow_handler_holds_up_no_other_session(board, lead, gate):
    board.join("slow", on_message=gate)
    board.join("quick", on_message=lambda session, message: "here")
    lead.send("slow", "task")
    gate.entered()
    assert lead.ask("quick", "there?", timeout=PATIENCE).body == "here"


def test_mail_queued_while_offline_reaches_the_next_handler(board, lead):
    board.join("worker").close()
    lead.send("worker", "task")
    board.join("worker", on_message=lambda session, message: f"{session.alias}: {message.body}")
    board.settle(PATIENCE)
    assert bodies(lead.inbox()) == ["worker: task"]


def test_a_reply_reaches_its_sender_and_never_a_third_session(board):
    lead, other = board.join("lead", groups="team"), board.join("other", groups="team")
    board.join("worker", groups="team", on_message=lambda session, message: "done")
    sent = lead.send("#team", "task")
    board.settle(PATIENCE)
    [reply] = lead.inbox()
    assert (reply.sender, reply.body, reply.reply_to) == ("worker", "done", sent.id)
    assert (reply.thread, reply.hops) == (sent.id, 1)
    assert bodies(other.inbox()) == ["task"]


@pytest.mark.parametrize(("value", "replies"), [(None, []), (7, []), (b"x", []), ("", [])])
def test_only_a_returned_str_is_a_reply(board, lead, value, replies):
    board.join("worker", on_message=lambda session, message: value)
    lead.send("worker", "task")
    board.settle(PATIENCE)
    assert bodies(lead.inbox()) == replies
    assert board.dead_letters() == []


def test_a_refused_reply_is_dead_lettered_and_the_sender_is_told(make_board):
    board = make_board({"limits": {"body_bytes": 10}})
    lead = board.join("lead")
    board.join("worker", on_message=lambda session, message: "far too long an answer")
    sent = lead.send("worker", "task")
    board.settle(PATIENCE)
    [dead], [notice] = board.dead_letters(), lead.inbox()
    assert (dead.alias, dead.reason, dead.message.body) == (
        "lead",
        "too_large",
        "far too long an answer",
    )
    assert (notice.sender, notice.reply_to) == ("callboard", sent.id)
    assert waiting(board)["worker"] == 0


def test_a_reply_to_a_notice_is_ignored(board):
    heard = []
    lead = board.join("lead", on_message=lambda session, message: heard.append(message) or "oh")
    board.join("worker", on_message=lambda session, message: 1 / 0)
    lead.send("worker", "task")
    board.settle(PATIENCE)
    assert [message.sender for message in heard] == ["callboard"]
    assert board.usage().sessions["lead"].sends == 1
    assert [dead.alias for dead in board.dead_letters()] == ["worker"]


def test_status_notes_wake_no_model_and_come_with_the_next_waking_message(board, lead):
    heard = []
    board.join("worker", on_message=lambda session, message: heard.append(message))
    lead.send("worker", "note 1", mode="context")
    lead.send("worker", "note 2", mode="context")
    board.settle(PATIENCE)
    assert (heard, board.usage().turns) == ([], 0)
    lead.send("worker", "task 1")
    lead.send("worker", "task 2")
    board.settle(PATIENCE)
    assert [bodies(message.notes) for message in heard] == [["note 1", "note 2"], []]
    assert waiting(board)["worker"] == 0


def test_a_note_that_arrives_during_a_handler_is_kept_for_the_next_message(board, lead, gate):
    board.join("worker", on_message=gate)
    lead.send("worker", "task 1")
    gate.entered()
    lead.send("worker", "note", mode="context")
    lead.send("worker", "task 2")
    gate.open()
    board.settle(PATIENCE)
    assert [bodies(message.notes) for message in gate.messages] == [[], ["note"]]


@pytest.mark.parametrize(
    "error", [ValueError("no"), SystemExit(1), StopIteration(), asyncio.CancelledError()], ids=repr
)
def test_a_worker_that_raises_never_leaves_its_lead_waiting(board, lead, error, uncaught):
    def work(session, message):
        if message.body == "bad":
            raise error
        return "done"

    board.join("worker", on_message=work)
    bad = lead.send("worker", "bad")
    lead.send("worker", "good")
    board.settle(PATIENCE)
    assert [(m.sender, m.data) for m in lead.inbox()] == [
        ("callboard", {"reason": "failed", "alias": "worker"}),
        ("worker", None),
    ]
    [dead] = board.dead_letters()
    assert (dead.id, dead.alias, dead.reason) == (bad.id, "worker", "failed")
    assert type(error).__name__ in dead.detail
    assert uncaught == []


def test_a_retry_gets_the_same_message_and_notes_marked_redelivered(board, lead, watch, clock):
    tries = []

    def flaky(session, message):
        tries.append((message.redelivered, message.data.pop(), bodies(message.notes)))
        if len(tries) == 1:
            raise ConnectionError
        return "done"

    board.join("worker", on_message=flaky, retries=1)
    lead.send("worker", "note", mode="context")
    lead.send("worker", "task", data=["item"])
    watch.wait(events.Requeued)
    clock.advance(1)
    board.settle(PATIENCE)
    assert tries == [(False, "item", ["note"]), (True, "item", ["note"])]
    assert bodies(lead.inbox()) == ["done"]
    assert board.usage().sessions["worker"].turns == 1


def test_backoff_doubles_up_to_32_seconds_and_ends_in_a_dead_letter(board, lead, watch, clock):
    board.join("worker", on_message=lambda session, message: 1 / 0, retries=9)
    lead.send("worker", "task")
    for failures, wait in enumerate([0.25, 0.5, 1, 2, 4, 8, 16, 32, 32], start=1):
        watch.wait(events.Requeued, failures)
        if wait >= 16:  # a shorter one might pass in real time on a slow machine
            clock.advance(wait - 0.125)
            with pytest.raises(TimeoutError):
                board.settle(0.05)
            assert len(watch.of(events.Started)) == failures
            wait = 0.125
        clock.advance(wait)
    board.settle(PATIENCE)
    assert len(watch.of(events.Started)) == 10
    assert [dead.reason for dead in board.dead_letters()] == ["failed"]


def test_the_operator_can_retry_a_dead_letter(board, lead):
    answers = [None, "done"]
    board.join("worker", on_message=lambda session, message: answers.pop(0).upper())
    sent = lead.send("worker", "task")
    board.settle(PATIENCE)
    assert board.retry(sent.id, "worker").ok
    board.settle(PATIENCE)
    assert (lead.inbox()[-1].body, board.dead_letters()) == ("DONE", [])


def test_a_timed_out_handler_is_dead_lettered_and_frees_its_worker(clock, gate, optional_log):
    gate.reply = "late"
    with Runtime(log=optional_log(), clock=clock, workers=1) as board:
        lead = board.join("lead")
        board.join(
            "worker",
            on_message=lambda s, m: gate(s, m) if m.body == "hang" else "done",
            timeout=600,
            retries=3,
        )
        lead.send("worker", "hang")
        lead.send("worker", "next")
        gate.entered()
        clock.advance(600)
        board.settle(PATIENCE)
        assert [dead.reason for dead in board.dead_letters()] == ["timeout"]
        assert [m.sender for m in lead.inbox()] == ["callboard", "worker"]
        assert lead.inbox()[1].body == "done"


def test_each_message_has_its_own_timeout(board, lead, clock):
    board.join("worker", on_message=lambda session, message: clock.advance(500), timeout=600)
    for task in "abc":
        lead.send("worker", task)
    board.settle()  # a timeout here would run on the clock that the handler moves
    assert (board.dead_letters(), waiting(board)["worker"]) == ([], 0)


def test_workers_bounds_the_handlers_running_and_a_backlog_starves_nobody(gate, optional_log):
    with Runtime(log=optional_log(), workers=1) as board:
        lead = board.join("lead")
        board.join("busy", on_message=gate)
        board.join("other", on_message=gate)
        for task in "abc":
            lead.send("busy", task)
        gate.entered()
        lead.send("other", "z")
        with pytest.raises(TimeoutError):
            board.settle(0.05)
        assert bodies(gate.messages) == ["a"]
        gate.open()
        board.settle(PATIENCE)
    assert bodies(gate.messages) == ["a", "z", "b", "c"]


def test_a_send_from_the_handlers_thread_has_its_message_as_cause(board, lead):
    def work(session, message):
        session.send("sink", "own")
        session.send("sink", "fresh", new_thread=True)
        Background(session.send, "sink", "other thread").outcome()
        Background(contextvars.copy_context().run, session.send, "sink", "copied").outcome()
        lead.send("sink", "other session")
        session.charge(tokens=5)

    sink = board.join("sink")
    board.join("worker", on_message=work)
    sent = lead.send("worker", "task")
    board.settle(PATIENCE)
    assert {m.body: (m.thread == sent.id, m.hops) for m in sink.inbox()} == {
        "own": (True, 1),
        "fresh": (False, 0),
        "other thread": (True, 1),
        "copied": (True, 1),
        "other session": (False, 0),
    }
    assert board.usage().threads[sent.id].tokens == 5


def test_two_agents_thanking_each_other_in_new_words_are_cut_off(board):
    def thank(session, message):
        return f"thanks, {message.hops} times over"

    ann = board.join("ann", on_message=thank)
    board.join("bob", on_message=thank)
    ann.send("bob", "thanks")
    board.settle(PATIENCE)
    assert [dead.reason for dead in board.dead_letters()] == ["hop_limit"]
    assert 33 <= board.usage().turns <= 35  # hops 0 to 32, and the notices


def test_queued_work_does_not_run_on_after_the_budget_is_spent(make_board):
    board, done = make_board({"budget": {"cost": 2}}), []
    lead = board.join("lead")
    board.join("worker").close()
    for task in "abcd":
        lead.send("worker", task)
    board.join("worker", on_message=lambda s, m: done.append(m.body) or s.charge(cost=1))
    board.settle(PATIENCE)
    assert (done, waiting(board)["worker"]) == (["a", "b"], 2)
    board.configure({"budget": {"cost": 10}})
    board.settle(PATIENCE)
    assert done == ["a", "b", "c", "d"]


@pytest.mark.parametrize("wait", [lambda b, s: b.settle(), lambda b, s: s.inbox(wait=5)])
def test_waiting_inside_a_handler_raises(board, lead, wait):
    board.join("worker", on_message=lambda session, message: wait(board, session))
    lead.send("worker", "task")
    board.settle(PATIENCE)
    assert WouldDeadlock.__name__ in board.dead_letters()[0].detail


def test_a_handler_may_use_the_runtime_and_join_others(board, lead):
    def hire(session, message):
        board.join("hired", on_message=lambda session, message: "hello")
        assert bodies(session.inbox()) == ["hire"]
        return f"{session.ask('hired', 'hi').body} from one of {len(board.peers())}"

    board.join("worker", on_message=hire)
    assert lead.ask("worker", "hire", timeout=PATIENCE).body == "hello from one of 3"


def test_a_handler_runs_on_a_daemon_thread_with_the_context_of_its_join(board, lead):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    board.join(
        "worker", on_message=lambda s, m: f"{tenant.get()} {threading.current_thread().daemon}"
    )
    tenant.set("other")
    assert lead.ask("worker", "who", timeout=PATIENCE).body == "acme True"


def test_a_generator_function_is_refused_as_a_handler_since_its_body_would_never_run(board):
    def streams(session, message):
        yield "chunk"

    with pytest.raises(BadArgument, match="generator"):
        board.join("worker", on_message=streams)
