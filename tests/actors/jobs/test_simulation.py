"""A short run of the simulation, and faults that it must catch. `scripts/simulate.py` runs more."""

from collections import Counter

import pytest
from simulation import put_on_trial, simulate
from simulation.faults import is_caught, quiet  # noqa: F401

from callboard.actors import events as ev
from callboard.actors.jobs import StateChange
from callboard.actors.protocol import DropMail, TurnLost
from callboard.actors.router import state, tracking
from callboard.actors.router.actor import _APPLIERS, ROUTINES
from callboard.actors.router.loss_tracking import tracks_losses
from callboard.actors.router.work import NODE, PENDING, REMOTE
from callboard.actors.session import admission
from callboard.actors.session import state as session_state
from callboard.actors.session.actor import RECEIVERS
from callboard.actors.session.store import Store
from callboard.actors.usage import UsageTable
from callboard.actors.view import BoardView
from callboard.core.operations.handlers import HandlerRunner
from callboard.core.operations.step_matching import StepMatcher


def test_jobs_keep_their_rules_through_crashes():
    counts = sum(map(simulate, range(60)), Counter())
    assert counts["crashes"] > 500
    assert counts["snapshots"] > 100
    assert counts["job retries"] > 10
    assert counts["hand-overs in runs"] > 50
    for ending in ("done", "cancelled", "deadline", "budget", "no_answer", "interrupted", "left"):
        assert counts[f"jobs: {ending}"]


def once_forgets(patch):
    patch.setattr(StepMatcher, "has", lambda *_: False)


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


def replace_tracker(patch, table, kind, track):
    """The router has merged its tables into one row for each class of event."""
    row = tuple(track if each is table[kind] else each for each in _APPLIERS[kind])
    assert row != _APPLIERS[kind]
    patch.setitem(_APPLIERS, kind, row)


def dropped_mail_holds_its_job_open(patch):
    replace_tracker(patch, tracking.tracks, ev.Dropped, None)


def a_handler_run_again_sends_again(patch):
    patch.setattr(state.RouterState, "put_key", lambda *_: None)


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
    ("fault", "complaint", "seed"),
    [
        (once_forgets, "a finished once ran again", 0),
        (state_conflicts_are_missed, "the state of .* is wrong", 5),
        (a_child_is_not_counted_in_its_parent, "the cost of .* is wrong", 33),
        (an_ended_job_keeps_its_mail, "after .* had ended", 2),
        (dropped_mail_holds_its_job_open, "never ended", 20),
        (a_handler_run_again_sends_again, "repeats the send", 1),
        (a_handler_is_not_told_that_its_job_has_ended, "a call began after", 54),
        (a_snapshot_loses_the_deadlines, "replay differs|never ended", 2),
        (a_restart_forgets_the_run, "came again with no mark", 19),
        (new_mail_joins_a_run, "before its commit|came again with no mark", 11),
    ],
)
def test_the_simulation_catches_a_fault(monkeypatch, fault, complaint, seed):
    fault(monkeypatch)
    assert is_caught(simulate, complaint, seed)


def test_jobs_give_the_right_value_before_an_outside_judge():
    paths = {
        *(f"parts by {style}" for style in ("ask", "ask_all", "jobs", "lead", "model")),
        *(f"refused: {why}" for why in ("mailbox_full", "rate", "hop_limit", "thread_limit")),
        *("approvals", "questions to the operator", "questions to a lead", "parallel branches"),
        *("job retries", "dead letters retried", "retried in the calm: right", "pauses"),
        *("sends between nodes", "sends that waited in line"),
    }
    counts = Counter()
    for seed in range(200):
        counts += put_on_trial(seed)
        if counts["crashes"] > 400 and paths <= counts.keys():
            break
    assert not paths - counts.keys()
    right = counts["jobs after the storm: done"] + counts["retried in the calm: right"]
    assert right - counts["answers of a lead that gave up"] > counts["jobs"] / 2


def overlook(patch, kind, is_overlooked):
    """Such an event no longer counts as lost work."""
    track = tracks_losses[kind]
    replace_tracker(patch, tracks_losses, kind, lambda s, e: is_overlooked(e) or track(s, e))


def a_full_mailbox_refuses_a_coders_reply(patch):
    queues = admission._queues_past_bound
    patch.setattr(admission, "_queues_past_bound", lambda s, e: not e.answer and queues(s, e))
    overlook(patch, ev.DeadLettered, lambda event: event.reason == "mailbox_full")


def a_lead_does_not_wait_for_work_on_another_node(patch):
    is_left_to = state.RouterState.is_left_to

    def or_is_elsewhere(router, waiters, holder, id):
        return holder.startswith((NODE, PENDING, REMOTE)) or is_left_to(router, waiters, holder, id)

    patch.setattr(state.RouterState, "is_left_to", or_is_elsewhere)


def work_that_is_cut_off_counts_as_done(limit):
    def fault(patch):
        for kind in (ev.Refused, ev.DeadLettered):
            overlook(patch, kind, lambda event: event.reason == limit)

    return fault


def a_models_failed_turn_leaves_its_provisional_reply(patch):
    patch.setitem(ROUTINES, TurnLost, lambda *_: None)
    overlook(patch, ev.DeadLettered, lambda e: e.letter.returned and e.reason == "failed")


@pytest.mark.parametrize(
    ("fault", "seed"),
    [
        (a_full_mailbox_refuses_a_coders_reply, 76),
        (a_lead_does_not_wait_for_work_on_another_node, 2),
        pytest.param(work_that_is_cut_off_counts_as_done("hop_limit"), 244, id="hops"),
        pytest.param(work_that_is_cut_off_counts_as_done("repeat"), 1, id="repeat"),
        (a_models_failed_turn_leaves_its_provisional_reply, 89),
    ],
)
def test_the_judge_catches_a_placeholder_that_is_a_done_jobs_answer(monkeypatch, fault, seed):
    fault(monkeypatch)
    assert is_caught(put_on_trial, "the done job .* has the wrong answer 'working", seed)
