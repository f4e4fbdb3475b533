import json

import pytest
from recordings import write_lines
from replaying import recording, rewrite

import callboard
from callboard.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with recording("team.db") as team:
        sent = team.api.send("#team", "frozen \x1b[2J")
        team.db.send("api", "agreed", reply_to=sent.id)

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main(["replay", *args])
        return stop.value.code, *capsys.readouterr()

    return run


def rows(out):
    return [line.split() for line in out.splitlines()]


def test_a_faithful_log_exits_0(run):
    assert run("team.db")[:2] == (
        0,
        "ok: no differences in 7 commands; turns: 3 recorded, 3 replayed\n",
    )
    report = json.loads(run("team.db", "--json")[1])
    assert (report["turns"], report["differences"]) == ({"recorded": 3, "replayed": 3}, [])
    assert report == callboard.replay("team.db").to_json()


def test_a_difference_is_shown_with_its_position_and_exits_1(run):
    rewrite("team.db", lambda entry: entry["events"][-1].update(status="held"), n=6)
    status, out, _ = run("team.db")
    assert status == 1
    assert out.startswith("command 6: send by db\n")
    assert 'recorded: decided api id="m6" status="held"' in out
    assert 'replayed: decided api id="m6" status="delivered"' in out
    status, out, _ = run("team.db", "--json")
    assert (status, json.loads(out)["differences"][0]["position"]) == (1, 6)


def test_a_what_if_exits_0_and_says_who_would_not_have_heard_what(run):
    status, out, _ = run("team.db", "--config", "star")
    assert status == 0
    assert ["db", "not_routed", "m5", "api", "to", "#team:"] in [row[:6] for row in rows(out)]
    assert "\x1b" not in out


def test_several_configs_share_one_table(run):
    args = ("team.db", "--config", "star", "--config", "mesh")
    table = rows(run(*args)[1])
    top = table.index(["recorded", "star", "mesh"])
    assert table[top : top + 3] == [
        ["recorded", "star", "mesh"],
        ["turns", "3", "1", "3"],
        ["#team", "2", "1", "2"],
    ]
    report = json.loads(run(*args, "--json")[1])
    assert report["turns"] == {"recorded": 3, "replayed": {"star": 1, "mesh": 3}}
    assert report["runs"]["star"]["what_if"]["unheard_count"] == 2


def test_a_what_if_leads_with_the_answers_that_it_loses(run, tmp_path):
    with recording("asks.db", db=lambda session, message: "yes") as team:
        team.lead.ask("db", "ready?")
    (tmp_path / "shut.yaml").write_text("sessions: {db: {inbound: refuse}}")
    args = ("asks.db", "--config", "shut.yaml")
    out = run(*args)[1]
    assert out.startswith("shut.yaml: Loses 1 of 1 answer: 1 ask.\n")
    assert 'lead to db: "ready?"' in out.splitlines()[2]
    assert ["answers", "lost", "1"] in rows(out)
    assert ["turns,", "high", "estimate", "2"] in rows(out)
    report = json.loads(run(*args, "--json")[1])
    assert list(report)[:2] == ["ok", "what_if"]
    assert list(report["what_if"].items())[:2] == [
        ("answers_lost", 1),
        ("verdict", "loses_answers"),
    ]
    assert report["what_if"]["ranges"]["turns"] == {"low": 0, "high": 2}
    both = json.loads(run(*args, "--config", "mesh", "--json")[1])
    assert both["answers_lost"] == {"shut.yaml": 1, "mesh": 0}
    assert both["verdicts"] == {"shut.yaml": "loses_answers", "mesh": "no_change"}


def test_a_what_if_says_why_a_log_cannot_tell(run):
    first, why = run("team.db", "--config", "star")[1].splitlines()[:2]
    assert first == "star: This log cannot tell what the config would do."
    assert "No ask or job was answered" in why


def test_until_shows_who_was_online_and_their_mail(run):
    table = rows(run("team.db", "--until", "5")[1])
    assert ["db", "online", "1", "1", "0", "0.0"] in table
    assert ["lead", "m5", "api"] in [row[:3] for row in table]


def test_a_config_that_shapes_another_group_is_pointed_out(run, tmp_path):
    (tmp_path / "other.yaml").write_text("groups: {backend: {topology: ring}}")
    assert "Nothing was sent to #backend" in run("team.db", "--config", "other.yaml")[1]


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["missing.db"], "missing.db"),
        (["team.db", "--config", "stra"], "star"),
        (["team.db", "--until", "-1"], "--until"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(run, args, named):
    status, out, err = run(*args)
    assert (status, out) == (2, "")
    assert named in err


def test_several_configs_share_a_transcripts_cast(run, tmp_path):
    write_lines(tmp_path / "chat.jsonl", {"from": "api", "to": "#team", "body": "hi"})
    (tmp_path / "cast.yaml").write_text("groups: {team: {members: [lead, api, db]}}")
    report = json.loads(run("chat.jsonl", "--config=star", "--config=cast.yaml", "--json")[1])
    assert report["turns"] == {"recorded": 2, "replayed": {"star": 1, "cast.yaml": 2}}


def test_refusals_that_rounded_times_may_have_caused_are_pointed_out(run, tmp_path):
    write_lines(
        tmp_path / "chat.jsonl", *[{"from": "a", "to": "b", "body": "hi", "at": "2026-01-01"}] * 2
    )
    assert run("chat.jsonl")[1].count("have the same time") == 1


def test_an_export_replays_and_a_torn_one_is_one_plain_warning(run, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["export", "team.db"])
    export = tmp_path / "team.jsonl"
    export.write_text(capsys.readouterr().out)
    assert run("team.jsonl") == run("team.db")
    export.write_bytes(export.read_bytes()[:-5])
    status, _, errors = run("team.jsonl", "--config=star", "--config=mesh")
    assert (status, errors.count("\n")) == (0, 1)
    assert errors.startswith("warning: team.jsonl, line 8: the last line is torn")


@pytest.fixture
def chat(tmp_path):
    lines = [{"name": name, "role": "user", "content": "hi"} for name in ("Łukasz", "研究员", "Bo")]
    return write_lines(tmp_path / "chat.jsonl", *lines)


def test_a_transcript_has_its_notes_and_its_names_as_written(run, chat):
    result = callboard.replay(chat, "ring", 99, format="chat")
    assert result.names["ukasz"] == "Łukasz"
    assert any("#team" in note for note in result.notes)
    arguments = ("chat.jsonl", "--config=ring", "--until=99", "--format=chat")
    assert json.loads(run(*arguments, "--json")[1])["names"] == result.names
    out = run(*arguments)[1]
    for note in result.notes:
        assert out.count(note) == 1
        out = out.replace(note, "")
    assert "Łukasz to #team" in out
    assert not result.names.keys() & set(out.replace(",", " ").split())


def test_a_format_that_is_named_is_the_one_read(run, chat):
    status, _, errors = run("chat.jsonl", "--format=plain")
    assert (status, "`from`" in errors) == (2, True)
    with pytest.raises(callboard.LogError, match="`from`"):
        callboard.replay(chat, format="plain")


@pytest.mark.parametrize(
    "command", [("extract", "--thread=m5"), ("rerun", "--handler=bo=os:getenv")]
)
def test_what_needs_handlers_refuses_a_transcript(command, chat, capsys):
    with pytest.raises(SystemExit) as stop:
        main([*command, str(chat)])
    assert stop.value.code == 2
    assert f"is a transcript, and has no handlers' work to {command[0]}" in capsys.readouterr().err
