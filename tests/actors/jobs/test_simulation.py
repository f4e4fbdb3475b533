"""A short run of the simulation, and faults that it must catch. `scripts/simulate.py` runs more."""

import logging
from collections import Counter

import pytest
from simulation import simulate

from callboard.actors import events as ev
from callboard.actors.jobs import StateChange
from callboard.actors.protocol import DropMail
from callboard.actors.router import state, tracking
from callboard.actors.session import state as session_state
from callboard.actors.session.actor import RECEIVERS
from callboard.actors.session.store import Store
from callboard.actors.usage import UsageTable
from callboard.actors.view import BoardView
from callboard.core.operations.handlers import HandlerRunner


@pytest.fixture(autouse=True)
def quiet():
    """The handlers fail on purpose."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def test_jobs_keep_their_rules_through_crashes():
    counts = sum(map(simulate, range(60)), Counter())
    assert counts["crashes"] > 500
    assert counts["snapshots"] > 100
    assert counts["hand-overs in runs"] > 50
    for ending in ("done", "cancelled", "deadline", "budget", "no_answer", "interrupted", "left"):
        assert counts[f"jobs: {ending}"]


def once_forgets(patch):
    patch.setattr(BoardView, "remembered", lambda *_: ())


def state_conflicts_are_missed(patch):
    patch.setattr(Store, "conflicts_with", lambda *_: False)
    patch.setattr(Store, "change_to", lambda _, key, text, read: StateChange(key, text))


def a_child_is_not_counted_in_its_parent(patch):
    rows = UsageTable._job_rows
    patch.setattr(UsageTable, "_job_rows", lambda table, job: rows(table, job)[:1])


def an_ended_job_keeps_its_mail(patch):
    def keep(session, request, now):
        session.router.tell(None)

    patch.setitem(RECEIVERS, DropMail, keep)


def dropped_mail_holds_its_job_open(patch):
    patch.setitem(tracking.tracks, ev.Dropped, None)


def a_handler_run_again_sends_again(patch):
    patch.setitem(state.applies, ev.Keyed, None)


def a_handler_is_not_told_that_its_job_has_ended(patch):
    patch.setattr(HandlerRunner, "halt", lambda *_: None)


def a_snapshot_loses_the_deadlines(patch):
    patch.setattr(state.RouterState, "rebuild_timers", lambda _: None)


def a_restart_forgets_the_run(patch):
    stopped = session_state.applies[ev.Restarted]

    def forget(session, event):
        session.mailbox.reserved.clear()
        stopped(session, event)

    patch.setitem(session_state.applies, ev.Restarted, forget)


def new_mail_joins_a_run(patch):
    patch.setattr(BoardView, "is_reserved", lambda *_: True)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (once_forgets, "a finished once ran again"),
        (state_conflicts_are_missed, "the state of .* is wrong"),
        (a_child_is_not_counted_in_its_parent, "the cost of .* is wrong"),
        (an_ended_job_keeps_its_mail, "after .* had ended"),
        (dropped_mail_holds_its_job_open, "never ended"),
        (a_handler_run_again_sends_again, "repeats the send"),
        (a_handler_is_not_told_that_its_job_has_ended, "a call began after"),
        (a_snapshot_loses_the_deadlines, "replay differs|never ended"),
        (a_restart_forgets_the_run, "came again with no mark"),
        (new_mail_joins_a_run, "before its commit|came again with no mark"),
    ],
)
def test_the_simulation_catches_a_fault(monkeypatch, fault, complaint):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        list(map(simulate, range(60)))
