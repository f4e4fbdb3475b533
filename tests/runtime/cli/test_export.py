import json

import pytest
from recordings import HOUR, START, cli, exported, record_team, write_lines

from callboard.history import open_history


@pytest.fixture
def log(tmp_path):
    record_team(tmp_path / "team.db")
    return tmp_path / "team.db"


def contents(path):
    with open_history(path) as history:
        return history.base()._state, list(history.records()), history.total


@pytest.mark.parametrize("before", [0, START + HOUR, START + 9 * HOUR])
def test_an_export_holds_all_that_its_log_does(log, before):
    cli("prune", log, "--before", before)
    export = exported(log)
    assert contents(export) == contents(log)
    assert cli("export", export).out == export.read_text()


def test_an_export_is_a_header_and_ascii_records(log):
    ran = cli("export", log, "--json")
    header, *records = ran.objects
    assert header == {"format": "callboard-export", "version": 3, "records": len(records)}
    assert (records[0]["n"], records[0]["at"]) == (1, START)
    assert ran.out.isascii()
    assert "\x1b" not in ran.out


def test_an_export_saved_by_other_tools_reads_the_same(log):
    export = exported(log)
    lines = [json.dumps(json.loads(x), sort_keys=True) for x in export.read_text().splitlines()]
    export.write_text("\r\n".join(lines), "utf-16")
    assert contents(export) == contents(log)


def test_a_transcripts_export_needs_no_config(tmp_path):
    chat = write_lines(tmp_path / "chat", {"from": "a", "to": "#g", "body": "hi"})
    (tmp_path / "g.yaml").write_text("groups: {g: {members: [a, b, c]}}")
    export = exported(chat, "--config", tmp_path / "g.yaml")
    assert cli("usage", export, "--json").json["turns"] == 2
    assert "has no times" in cli("usage", export, "--since", "7d").err


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace('"version":3', '"version":4'), "line 1: this export has the n"),
        (lambda text: text.replace('"version":3', '"version":"x"'), "line 1: the header is dam"),
        (lambda text: text.split("\n", 1)[1], "line 1: this is an export without its header"),
        (lambda text: text.replace('{"n":3,', '{"n":4,'), "line 4: command 3 should be here"),
        (lambda text: text.replace('"joined"', '"jumped"'), "line 3: command 2 cannot be read"),
        (lambda text: text.replace('{"n":2,"at":', '{"n":2,"at":-'), "line 3: command 2 cannot"),
        (lambda text: text * 2, "a second export starts here"),
    ],
)
def test_a_spoiled_export_is_refused_at_its_line(log, spoil, cause):
    export = exported(log)
    export.write_text(spoil(export.read_text()))
    ran = cli("usage", export)
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err


@pytest.mark.parametrize(("keep", "warning"), [(20, "is torn"), (0, "ends after")])
def test_an_export_cut_short_is_one_warning(log, keep, warning):
    export = exported(log)
    *whole, last = export.read_text().splitlines(keepends=True)
    export.write_text("".join(whole) + last[:keep])
    ran = cli("usage", export, "--json")
    assert ran.json["cost"] == 40
    (line,) = ran.err.splitlines()
    assert line.startswith("warning: ")
    assert warning in line
