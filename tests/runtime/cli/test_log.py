import json
import signal
import subprocess
import sys

import pytest
from recordings import HOUR, START, cli, exported, record_team

from callboard import Runtime

CAFE = "café \x1b[2J"


@pytest.fixture
def log(tmp_path):
    record_team(tmp_path / "team.db")
    return tmp_path / "team.db"


def bodies(*args):
    return [entry["body"] for entry in cli("log", *args, "--json").objects if "body" in entry]


def test_each_line_has_its_time_and_cannot_drive_the_terminal(log):
    out = cli("log", log).out
    assert '2026-01-01T00:00:00Z  m6 lead -> #backend "plan": delivered to api' in out
    assert "\x1b" not in out
    assert cli("log", exported(log)).out == out


def test_acks_are_shown_only_when_asked_for(log):
    assert "api acks m6" not in cli("log", log).out
    assert "api acks m6" in cli("log", log, "-v").out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["plan", "done", CAFE, "hello"]),
        (["--alias", "API"], ["plan", "done"]),
        (["--alias", "db", "--alias", "intern"], ["plan", CAFE]),
        (["--group", "#Backend"], ["plan"]),
        (["--thread", "m6"], ["plan", "done"]),
        (["--status", "refused"], ["plan", "hello"]),
        (["--status", "held,unknown_recipient"], [CAFE, "hello"]),
        (["--status", "refused", "--alias", "db"], ["plan"]),
        (["--status", "refused", "--alias", "api"], []),
        (["--since", "2026-01-01T01:00", "--until", START + 2 * HOUR], ["done"]),
    ],
)
def test_filters_keep_only_what_they_name(log, options, expected):
    assert bodies(log, *options) == expected


def test_no_match_is_said_on_standard_error(log):
    ran = cli("log", log, "--alias", "ghost")
    assert (ran.code, ran.out, ran.err) == (0, "", "nothing matches\n")


def test_several_logs_are_merged_by_time(log, tmp_path):
    record_team(tmp_path / "later.db", START + 60)
    entries = cli("log", tmp_path / "later.db", log, "--thread", "m6", "--json").objects
    sends = [(entry["log"], entry["body"]) for entry in entries if entry["kind"] == "send"]
    paths = [str(log), str(tmp_path / "later.db")]
    assert sends == [(path, body) for body in ("plan", "done") for path in paths]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--status", "hold"], "Did you mean held?"),
        (["--since", "1d", "--until", "2d"], "must be before"),
        (["--follow", "--until", "now"], "choose one"),
    ],
)
def test_bad_options_exit_2_with_the_cause(log, options, cause):
    ran = cli("log", log, *options)
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err


def test_only_a_log_can_be_followed(log):
    assert "needs a runtime's own log" in cli("log", exported(log), "--follow").err


def test_follow_prints_each_new_send_once_until_interrupted(tmp_path):
    log = tmp_path / "live.db"
    command = [sys.executable, "-m", "callboard", "log", log, "-f", "--json", "--status=delivered"]
    with Runtime(log=log) as board:
        sender, _ = board.join("a"), board.join("b")
        sender.send("b", "0")
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as child:
            try:
                assert json.loads(child.stdout.readline())["body"] == "0"
                for body in "12":
                    sender.send("b", body)
                    assert json.loads(child.stdout.readline())["body"] == body
                child.send_signal(signal.SIGINT)
                assert (child.stdout.read(), child.wait()) == (b"", 0)
            finally:
                child.kill()
