"""A quick run of `scripts/run_faults.py`, and proof that each of its checks can fail."""

import copy
from contextlib import closing

import pytest
from faults import judge
from faults.ledger import witnessed
from faults.trial import FAULTS, Trial
from hosting import eventually

from callboard import events

pytestmark = pytest.mark.timeout(600)
QUICK = {"speed": 4, "pause": 0.1}


def test_the_board_comes_through_every_kind_of_fault_and_the_judge_sees_harm(tmp_path):
    found = judge.put_on_trial(tmp_path, 0, list(FAULTS), **QUICK)
    assert judge.findings(found) == {}
    assert {call.kind for call in found.returned} == {"job", "ask", "send"}
    assert sum(each.event == "term" for each in found.witnessed) >= 8
    assert {name for name, _ in HARM} == {check.__name__ for check in judge.CHECKS}
    for name, harm in HARM:
        harm(harmed := copy.deepcopy(found))
        assert name in judge.findings(harmed)


def first(found, kind):
    return next(each for each in found.events if isinstance(each[1], kind))


def make_a_step_again(found):
    found.step.append(again := copy.copy(found.step[0]))
    again.at = again.asked = found.witnessed[-1].at + 1


def lose_a_step_in_a_close(found):
    (close,) = (fault for fault in found.faults if fault.kind == "close")
    found.step.append(lost := copy.copy(found.step[0]))
    lost.process, lost.at, lost.token = close.hit[0], close.at, "lost"


def lose_a_call(found):
    killed = {each.name for each in found.killed}
    found.returned.remove(next(call for call in found.returned if call.process not in killed))


def swap_an_answer(found):
    one, other, *_ = (call for call in found.returned if call.kind == "ask")
    one.answer = other.answer


HARM = [
    ("calls_complete_once", lose_a_call),
    ("jobs_end_once", lambda found: found.events.append(first(found, events.JobEnded))),
    ("jobs_end_once", lambda found: found.answers.popitem()),
    ("answers_are_right", swap_an_answer),
    ("sends_are_handled_once", lambda found: found.tally.pop(found.started[0].task)),
    ("finished_steps_are_not_made_again", make_a_step_again),
    ("finished_steps_are_not_made_again", lambda found: setattr(found.got[0], "token", "other")),
    ("a_close_loses_no_step", lose_a_step_in_a_close),
    ("only_the_active_process_commits", lambda found: found.witnessed.pop(0)),
    ("replay_shows_no_difference", lambda found: found.differences.append("record 7")),
    ("nothing_is_logged_as_an_error", lambda found: found.output.append("1.0 ERROR stopped")),
]


@pytest.mark.parametrize(
    ("sabotage", "check"),
    [
        ("forget_steps", "finished_steps_are_not_made_again"),
        ("send_calls_twice", "calls_complete_once"),
    ],
)
def test_the_judge_finds_a_fault_that_is_put_into_callboard(tmp_path, sabotage, check):
    found = judge.put_on_trial(tmp_path, 0, ["close"] * 5, speed=4, pause=0, sabotage=sabotage)
    assert check in judge.findings(found)


def test_the_server_shows_a_commit_by_a_process_that_was_replaced(tmp_path):
    """Such a commit wrecks the log, so only the server's own record can be judged."""

    def has_been_seen():
        trial.witnessed = witnessed(trial.server)
        return list(judge.only_the_active_process_commits(trial))

    with closing(Trial(tmp_path, 0, speed=4, pause=0, sabotage="commit_without_a_term")) as trial:
        trial.begin()
        trial.strike("partition")
        eventually(has_been_seen, pause=0.1)
