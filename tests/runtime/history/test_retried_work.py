"""What the readers of a log make of jobs that end more than once, questions and waiting sends."""

import json

import pytest
from hosting import PATIENCE
from recordings import cli
from retried_work import CASES, delegate, failing, record, settle

from callboard import Runtime, audit, read_log, replay
from callboard.history import open_history
from callboard.history.describe import lines_of

each_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "team.db"


def lines(log, *kinds):
    with open_history(log) as history:
        found = [line for record in history.records() for line in lines_of(record)]
    return [line.text for line in found if line.kind in kinds]


@each_case
def test_a_log_and_its_export_replay_alike_and_hold_the_same_events(log, name):
    record(log, name)
    (export := log.with_suffix(".jsonl")).write_text(cli("export", log).out)
    assert list(map(repr, read_log(export))) == list(map(repr, read_log(log)))
    assert cli("export", export).out == export.read_text()
    result = replay(export)
    assert (result.differences, result.applied, result.checked) == ([], 0, result.commands)


@each_case
def test_usage_and_the_audit_count_each_try_once(log, name):
    _, job, usage = record(log, name)
    rows = json.loads(cli("usage", log, "--by", "job", "--json").out)["jobs"]
    own = usage.jobs[job]
    assert list(rows) == [job]
    assert [rows[job][key] for key in ("turns", "tokens", "cost")] == [
        own.turns,
        own.tokens,
        own.cost,
    ]
    result = audit(log)
    assert (result.turns, list(result.findings)) == (usage.turns, [])


@each_case
def test_a_what_if_under_the_same_config_finds_no_change(log, name):
    config, _, _ = record(log, name)
    exact, same = replay(log, until=10**9), replay(log, config, until=10**9)
    assert (same.differences, same.what_if.verdict) == ([], "no_change")
    assert (same.sessions, same.state) == (exact.sessions, exact.state)


@each_case
def test_a_what_if_with_wider_limits_loses_no_answer_and_does_the_same_work(log, name):
    record(log, name)
    result = replay(log, {"job_budget": {"turns": 100}})
    assert (result.what_if.lost, result.what_if.unheard) == ((), ())
    assert result.tokens.replayed == result.tokens.recorded


@pytest.mark.parametrize("name", ["failed_ask_and_child", "redone", "lost_work", "cancelled"])
def test_a_what_if_whose_job_budget_stops_a_retried_job_loses_its_answer(log, name):
    _, job, _ = record(log, name)
    what_if = replay(log, {"job_budget": {"turns": 1}}).what_if
    assert what_if.verdict == "loses_answers"
    assert [each.body for each in what_if.lost if each.id == job] == ["go"]


def test_a_retry_has_lines_for_the_job_its_steps_and_its_mail(log):
    record(log, "redone")
    assert lines(log, "job_end", "steps", "job_retry", "retry")[1:] == [
        'lead is to keep the result of "work#1" and redo "plan#1" for m4',
        "job m4 is retried",
        'm4 "go" is put back: delivered to lead [1 turn]',
        "job m4 is done",
    ]
    assert "is to keep" in cli("log", log, "--job", "m4").out


def test_the_dead_letter_that_the_operator_named_is_told_as_the_operators_retry(log):
    record(log, "dead_letter")
    assert lines(log, "retry") == ['operator retries m3 "go": delivered to coder [1 turn]']


def test_a_question_is_marked_as_one(log):
    record(log, "question")
    assert 'lead -> operator (question) "which one"' in cli("log", log).out


def test_a_send_that_waits_in_line_says_for_what(log):
    record(log, "in_line")
    assert lines(log, "wait")[0].endswith("from api is due, and waits in line at coder for room")


def test_a_withdrawn_provisional_reply_says_what_was_lost(log):
    with Runtime(log=log) as board:
        board.join("lead", on_message=lambda s, m: delegate(s, m) if m.body == "go" else None)
        board.join("coder", on_message=failing(1))
        board.operator.send("lead", "go")
        board.settle(PATIENCE)
    (line,) = lines(log, "drop")
    assert line.startswith("lead's provisional reply ")
    assert "is withdrawn (failed)" in line
    assert "OSError: down" in line


def test_a_question_that_was_reworded_is_told_as_withdrawn(log):
    for words in ("may I?", "shall I?"):
        board = Runtime(log=log)
        board.join("lead", on_message=lambda s, m, words=words: s.ask("operator", words).body)
        board.operator.start("lead", "go", key="go")
        settle(board)
        board.close(0)
    (line,) = lines(log, "ask_ended")
    assert line.startswith("lead withdraws its question m5 to operator: ")
