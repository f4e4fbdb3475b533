"""A provisional reply is not sent when work behind it was lost, however the loss came about."""

import threading

from hosting import PATIENCE
from mailroom import bodies, fail, notices

from callboard import Reply, events
from callboard.actors.outcomes import FinalText
from callboard.engine.drivers.threads import drive
from callboard.operations.turn import TurnOperations


def delegate(*sends):
    """A lead that makes these sends, and concludes when it has every reply."""

    def lead(session, message):
        if message.sender == "callboard":
            return None
        if message.reply_to:
            session.state["replies"] = session.state.get("replies", 0) + 1
        else:
            for to, delay in sends:
                session.send(to, f"work for {to}", delay=delay)
        has_all = session.state.get("replies") == len(sends)
        return Reply("finished" if has_all else "working", final=False)

    return lead


def coder(session, message):
    return "coded"


def test_a_delayed_send_that_goes_out_makes_up_for_no_loss(board, clock):
    def lead(session, message):
        if message.reply_to:
            return None
        session.send("broken", "work")
        session.send("quiet", "work", delay=10)
        return Reply("working", final=False)

    board.join("lead", on_message=lead)
    board.join("broken", on_message=fail)
    board.join("quiet", on_message=lambda *_: None)
    job = board.operator.start("lead", "ship")
    board.settle()
    clock.advance(10)
    board.settle()
    assert (job.status().state, job.status().reason) == ("failed", "failed")


def test_a_lead_whose_handler_fails_on_a_notice_has_not_been_told(board, clock):
    lead = delegate(("broken", None), ("coder", 10))
    board.join("lead", on_message=lambda s, m: (fail if m.sender == "callboard" else lead)(s, m))
    board.join("broken", on_message=fail)
    board.join("coder", on_message=coder)
    job = board.operator.start("lead", "ship")
    board.settle()
    clock.advance(10)
    board.settle()
    assert (job.status().state, job.status().reason) == ("failed", "failed")


def test_a_refused_reply_is_kept_for_a_retry_when_its_notice_spends_the_budget(make_board):
    board = make_board({"limits": {"hops": 1}})
    board.join("lead", on_message=delegate(("coder", None)))
    board.join("coder", on_message=coder)
    board.pause("coder")
    job = board.operator.start("lead", "ship", budget={"turns": 2})
    board.settle()
    board.resume("coder")
    board.settle()
    assert job.status().reason == "budget"
    job.retry(budget={"turns": 10})
    assert job.result(10).body == "finished"


def test_outside_a_job_a_send_refused_in_the_first_turn_withdraws_the_reply(board):
    board.join("lead", on_message=delegate(("nobody", None)))
    sent = board.operator.send("lead", "ship")
    board.settle()
    assert notices(board.operator) == [("unknown_recipient", "lead", sent.id)]
    assert "working" not in bodies(board.operator)


def test_a_thread_is_not_tracked_after_a_handler_with_a_refused_send_has_returned(board):
    board.join("lead", on_message=lambda session, _: str(session.send("nobody", "work").ok))
    board.operator.send("lead", "ship")
    board.settle()
    assert bodies(board.operator) == ["False"]
    assert not board._operations.engine.board._state.router.work.scopes


def test_a_running_job_keeps_its_causes_however_much_other_mail_passes(make_board):
    """Each reply would seem to wait for the other, and the newer would go first."""
    board = make_board({"limits": {"remember": 1}})
    board.join("boss", on_message=delegate(("lead", None), ("quick", None)))
    board.join("lead", on_message=delegate(("coder", None)))
    board.join("quick", on_message=coder)
    board.join("coder", on_message=coder)
    board.join("other")
    board.pause("quick")
    job = board.operator.start("boss", "ship")
    board.settle()
    for n in range(3):
        board.operator.send("other", f"news {n}")
    board.resume("quick")
    assert job.result(10).body == "finished"


def test_outside_a_job_a_reply_waits_for_work_sent_before_another_sessions_reply(board):
    has_delegated = threading.Event()
    boss = delegate(("slow", None), ("lead", None))

    def slow_boss(session, message):
        reply = boss(session, message)
        assert has_delegated.wait(PATIENCE)
        return reply

    for alias in ("slow", "coder"):
        board.join(alias, on_message=coder)
        board.pause(alias)
    board.join("boss", on_message=slow_boss)
    board.join("lead", on_message=delegate(("coder", None)))
    board.subscribe(lambda event: isinstance(event, events.Deferred) and has_delegated.set())
    board.operator.send("boss", "ship")
    for alias in ("coder", "slow"):
        board.settle()
        board.resume(alias)
    board.settle()
    assert bodies(board.operator) == ["finished"]


def test_a_lead_that_fails_on_hearing_that_there_is_no_answer_fails_its_job(board):
    def lead(session, message):
        if message.sender == "callboard":
            fail(session, message)
        session.send("operator", "Which port?", question=True)
        return Reply("I have asked", final=False)

    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "ship")
    board.settle()
    board.operator.ack(*board.operator.inbox())
    board.settle()
    assert (job.status().state, job.status().reason) == ("failed", "failed")


def test_each_of_two_replies_waits_for_a_turn_that_took_the_work_of_both(board):
    def model(session, message):
        drive(TurnOperations(session._operations).take_waiting_mail())
        if not message.reply_to:
            session.send("coder", "work")
        return FinalText("finished" if message.reply_to else "working")

    def lead(session, message):
        if message.sender == "boss":
            session.send("model", message.body)
        return Reply(message.body if message.reply_to else "working", final=False)

    def boss(session, message):
        for task in () if message.reply_to else ("one", "two"):
            session.send("lead", task)

    board.join("boss", on_message=boss)
    board.join("lead", on_message=lead)
    for alias, handler in (("model", model), ("coder", coder)):
        board.join(alias, on_message=handler)
        board.pause(alias)
    sent = []
    board.subscribe(lambda e: isinstance(e, events.Sent) and sent.append(e.message))
    board.operator.start("boss", "ship")
    for alias in ("model", "coder"):
        board.settle()
        board.resume(alias)
    board.settle()
    assert {each.body for each in sent if (each.sender, each.to) == ("lead", "boss")} == {
        "finished"
    }
