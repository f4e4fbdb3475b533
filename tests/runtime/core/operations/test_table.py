"""What is derived from a row of the table: its route, its command and its scenario step."""

import json
import subprocess
import sys

import pytest
from serving import Served

from callboard import AsyncRuntime, Runtime, events
from callboard.actors import events as all_events
from callboard.cli import main
from callboard.core.operations.table import TABLE, Row
from callboard.testing import run_scenario

CONFIG = {"sessions": {"db": {"inbound": "hold"}}}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CALLBOARD_HOME", str(tmp_path / ".callboard"))

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        output = capsys.readouterr()
        assert stop.value.code == status, output
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


@pytest.fixture
def log(tmp_path):
    with Runtime(CONFIG, log=tmp_path / "team.db") as board:
        board.join("db")
        api = board.join("api")
        api.send("db", "may I?")
        board.operator.send("api", "never read")
        api.leave()
    return tmp_path / "team.db"


@pytest.mark.parametrize("row", TABLE.values(), ids=TABLE)
def test_each_row_is_a_method_of_both_runtimes(row):
    for runtime in Runtime, AsyncRuntime:
        assert getattr(runtime, row.method.__name__).__wrapped__ is row.method


def test_the_events_module_has_every_event_and_nothing_else():
    defined = {
        name
        for name, value in vars(all_events).items()
        if isinstance(value, type) and value.__module__ == all_events.__name__
    }
    assert set(events.__all__) == defined
    assert events.Sent is all_events.Sent


@pytest.mark.parametrize("exported", [False, True])
def test_read_only_commands_read_a_file_with_no_server(run, log, exported):
    if exported:
        log.with_suffix(".jsonl").write_text(run("export", log))
        log = log.with_suffix(".jsonl")
    assert [peer["alias"] for peer in run("peers", log, "--json")["peers"]] == ["db"]
    assert "may I?" in run("held", "--log", log)
    [dead] = run("dead", "--log", log, "--json")["dead"]
    assert (dead["alias"], dead["message"]["body"]) == ("api", "never read")


def test_a_file_cannot_be_changed_and_a_transcript_has_no_board(run, log, tmp_path):
    [held] = run("held", "--log", log, "--json")["held"]
    assert "needs the running server" in run("held", "release", held["id"], "--log", log, status=2)
    transcript = tmp_path / "chat.jsonl"
    transcript.write_text('{"from": "a", "to": "b", "body": "hi"}\n')
    assert "plain transcript" in run("peers", transcript, status=2)
    assert "give a LOG" in run("usage", status=2)


def test_a_plain_call_is_a_scenario_step():
    steps = [
        {"evict": "db", "expect": {"error": "AliasTaken"}},
        {"close": "db"},
        {"evict": {"alias": "db"}},
        {"expect": {"peers": ["api"]}},
    ]
    result = run_scenario({"sessions": {"api": None, "db": None}, "steps": steps})
    assert (result.failures, result.checked) == ([], 2)


def test_a_command_for_the_server_does_not_import_the_engine():
    code = (
        "import sys, callboard.cli.operations, callboard.server.project.boards;"
        "print({'pykka', 'callboard.actors.board'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.integration
def test_the_running_server_and_its_log_give_the_same_answers(run, log, tmp_path):
    with Served(tmp_path, "--log", log.name):
        for command in ["peers"], ["usage"], ["held", "--log"], ["dead", "--log"]:
            assert run(command[0], "--json") == run(*command, log, "--json")
        assert run("usage", "--json")["sends"] == 2


def test_a_new_listing_gets_its_option_and_its_table_from_the_row(run, log, monkeypatch):
    def mail(self, alias: str | None = None):
        return (yield from self.query(lambda view: [m for m in view.held() if m.alias == alias]))

    monkeypatch.setitem(TABLE, "mail", Row(mail, "mail", read_only=True, help="List mail."))
    heading, row = run("mail", log, "--alias", "db").splitlines()
    assert (heading.split(), row.split()[1]) == (["id", "alias", "message"], "db")
    assert run("mail", log) == "No mail.\n"
