from pathlib import Path

import pytest

from callboard import ConfigError, LogError, Runtime
from callboard.testing import ManualClock, run_scenario

SCENARIOS = sorted((Path(__file__).parents[4] / "scripts" / "scenarios").glob("*.yaml"))
PAIR = "sessions: {a: {groups: g}, b: {groups: g}}\nsteps:\n"
HELLO = PAIR + "- send: {from: a, to: b, body: hello}\n"


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_a_shipped_scenario_passes_and_logs_the_same_bytes_each_time(path, tmp_path):
    first, second = (run_scenario(path, log=tmp_path / name) for name in "12")
    assert first.ok, first.failures
    assert first.checked
    assert first.transcript == second.transcript == run_scenario(path).transcript
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
    with Runtime(log=tmp_path / "1", clock=ManualClock(first.entries[-1].at)) as board:
        assert board.usage().turns == first.usage.turns


@pytest.mark.parametrize(
    ("line", "expected", "actual"),
    [
        ("  expect: {delivered: [a]}", ["a"], ["b"]),
        ("  expect: {refused: {b: rate}}", {"b": "rate"}, {}),
        ("  expect: {refusal: fanout}", "fanout", None),
        ("  expect: {detail: star}", "star", ""),
        ("  expect: {error: AskFailed}", "AskFailed", None),
        ("- expect: {turns: 2}", 2, 1),
        ("- expect: {refusals: {rate: 1}}", {"rate": 1}, {}),
        ("- expect: {inbox: {b: []}}", [], ["hello"]),
        ("- expect: {inbox: {}}", {}, {"b": ["hello"]}),
        ("- expect: {inbox: {b: [hello, hello]}}", ["hello", "hello"], ["hello"]),
        ("- expect: {heard: {b: {match: bye}}}", [{"match": "bye"}], [{"match": "hello"}]),
        ("- expect: {held: {b: hello}}", ["hello"], []),
        ("- expect: {peers: [a]}", ["a"], ["a", "b"]),
        ("- expect: {peers: {b: {online: false}}}", False, True),
        ("- expect: {usage: {sessions: {a: {turns: 1}}}}", 1, 0),
    ],
)
def test_a_failed_expectation_has_its_line_expected_and_actual(play, line, expected, actual):
    result = play(HELLO + line)
    assert not result.ok
    assert [(f.line, f.expected, f.actual) for f in result.failures] == [(4, expected, actual)]


def test_the_run_goes_on_after_a_failed_expectation(play):
    result = play(HELLO + "- expect: {turns: 5}\n- expect: {sends: 5}")
    assert [failure.line for failure in result.failures] == [4, 5]


def test_an_error_that_was_not_expected_ends_the_run(play):
    result = play(PAIR + "- release: b\n- send: {from: a, to: b, body: hello}")
    (failure,) = result.failures
    assert (failure.line, result.usage.sends) == (3, 0)
    assert "NotFound: there is no held mail for b" in str(failure)


def test_another_error_than_the_one_expected_fails(play):
    (failure,) = play(PAIR + "- join: a\n  expect: {error: NotFound}").failures
    assert (failure.expected, failure.actual) == ("NotFound", "AliasTaken")


def test_another_config_skips_expectations_unless_asked(play):
    text, hold = HELLO + "  expect: {delivered: b}", {"sessions": {"b": {"inbound": "hold"}}}
    skipped = play(text, hold)
    assert (skipped.ok, skipped.checked, skipped.usage.turns) == (True, 0, 0)
    assert not play(text, hold, check=True).ok


def test_expectations_leave_no_trace_in_the_log(play, tmp_path):
    play(HELLO, log=tmp_path / "1")
    play(HELLO + "- expect: {inbox: {b: hello}, turns: 1}", log=tmp_path / "2")
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


@pytest.mark.parametrize(
    "rule", ["{on_message: {reply: thanks}}", "{retries: 1000000000, on_message: {fail: true}}"]
)
def test_a_scenario_that_never_ends_is_stopped(play, monkeypatch, rule):
    monkeypatch.setattr("callboard.api.virtual_board.MOST_EVENTS", 500)
    result = play(f"""
        config: {{limits: {{hops: null, thread_turns: null, rate_per_minute: null}}}}
        sessions: {{a: {rule}, b: {rule}}}
        steps:
          - send: {{from: a, to: b, body: hello}}
          - settle:
    """)
    assert "stopped after 500 events" in str(*result.failures)


def test_a_wait_that_nothing_can_end_fails(play):
    result = play(PAIR + "- ask: {from: a, to: b, body: hello, timeout: null}")
    assert "can never happen" in str(*result.failures)


def test_work_left_unfinished_is_pointed_out(play):
    result = play(HELLO.replace("b: {", "b: {on_message: {after: 5}, "))
    assert "still at work: b" in result.transcript


def test_an_existing_log_is_refused_and_left_alone(play, tmp_path):
    (log := tmp_path / "old.db").write_text("mine")
    with pytest.raises(LogError, match="already exists"):
        play(HELLO, log=log)
    assert log.read_text() == "mine"


def test_a_session_that_the_config_bars_is_bad_input_and_leaves_no_log(play, tmp_path):
    with pytest.raises(ConfigError, match=r"scenario.yaml:1: sessions\.b: "):
        play(HELLO, {"groups": {"g": {"members": ["a"]}}}, log=tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()
