"""Handlers and mail that are still about when a job ends, or when a pool's member stops."""

import threading

import pytest
from hosting import PATIENCE, eventually
from mailroom import bodies

from callboard import Halted
from callboard.actors import events
from callboard.actors.jobs import JobState, JobTerms
from callboard.actors.usage import UsageTable


class Stalled:
    """A handler that waits to be let go, and then tries a model call."""

    def __init__(self):
        self.began, self.go, self.outcomes = threading.Event(), threading.Event(), []

    def __call__(self, session, message):
        self.began.set()
        assert self.go.wait(PATIENCE)
        try:
            self.outcomes.append(session.once("model", lambda: "it was called"))
        except Halted as halted:
            self.outcomes.append(halted.reason)

    def outcome(self):
        self.go.set()
        return eventually(lambda: self.outcomes)[0]


def test_a_handler_that_timed_out_starts_nothing_once_its_job_has_ended(board, clock):
    board.join("db", on_message=(db := Stalled()), timeout=60)
    job = board.operator.start("db", "work")
    assert db.began.wait(PATIENCE)
    clock.advance(61)
    assert job.status().state == "failed"
    assert db.outcome() == "timeout"


def test_a_handler_is_halted_even_if_its_job_is_forgotten_at_once(make_board):
    def lead(session, message):
        session.start("idle", "a child, which is remembered in its parent's place")
        stalled(session, message)

    board, stalled = make_board({"limits": {"remember": 1}}), Stalled()
    board.join("idle")
    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "work")
    assert stalled.began.wait(PATIENCE)
    job.cancel()
    assert stalled.outcome() == "cancelled"


@pytest.mark.parametrize("stop", ["close", "pause"])
def test_pool_mail_that_is_released_to_a_stopped_member_moves_on(make_board, stop):
    board = make_board({"groups": {"pool": {"topology": "pool"}}})
    first = board.join("first", groups=["pool"], inbound="hold")
    sent = board.operator.send("#pool", "work")
    first.close() if stop == "close" else board.pause("first")
    second = board.join("second", groups=["pool"])
    board.release(sent.id, "first")
    assert bodies(second) == ["work"]


def test_mail_moves_on_when_its_group_becomes_a_pool(make_board):
    board = make_board()
    board.join("first", groups=["team"]).close()
    board.operator.send("#team", "work")
    second = board.join("second", groups=["team"])
    board.configure({"groups": {"team": {"topology": "pool"}}})
    assert bodies(second) == ["work"]


def test_a_retried_dead_letter_of_a_failed_job_counts_against_that_job(board):
    def db(session, message):
        if not message.redelivered:
            raise ValueError("the first try fails")
        session.check()
        session.charge(5)
        session.send("operator", "mended")

    board.join("db", on_message=db)
    job = board.operator.start("db", "work")
    board.settle(PATIENCE)
    board.retry(job.id, "db")
    board.settle(PATIENCE)
    assert bodies(board.operator) == ["mended"]
    assert (job.status().usage.tokens, board.usage().tokens) == (5, 5)


def test_late_charges_to_forgotten_jobs_leave_no_parent_behind():
    usage = UsageTable(most=1)
    terms = JobTerms(id="m2", starter="lead", recipient="db", started=0, parent="m1")
    usage.apply(events.JobStarted(0, "lead", terms))
    usage.apply(events.JobEnded(0, "lead", "m2", JobState.DONE))
    usage.apply(events.Charged(0, "db", tokens=1, cost=0, job="m0"))
    assert (list(usage.jobs), usage.parents) == (["m0"], {})


def test_an_answered_question_of_a_failed_job_is_not_handed_over(board):
    def lead(session, message):
        session.ask("db", "which?")

    board.join("lead", on_message=lead)
    db, handed = board.join("db"), []
    job = board.operator.start("lead", "work")
    (question,) = db.inbox(wait=PATIENCE)
    db.send("lead", "this one", reply_to=question)
    board.settle(PATIENCE)
    assert job.status().reason == "no_answer"
    board.join("db", on_message=lambda _, message: handed.append(message), takeover=True)
    board.settle(PATIENCE)
    assert (handed, board.dead_letters()) == ([], [])
