import json
from pathlib import Path

import pytest

from callboard.cli import main

TEAM = str(Path(__file__).parents[3] / "scripts" / "scenarios" / "star-team.yaml")
HELLO = (
    "sessions: {a: {groups: g}, b: {on_message: []}}\nsteps:\n- send: {from: a, to: b, body: hi}\n"
)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*args, text=None):
        if text:
            Path("s.yaml").write_text(text)
        with pytest.raises(SystemExit) as end:
            main(["run", *(["s.yaml"] if text else []), *args])
        return end.value.code, *capsys.readouterr()

    return call


def test_a_passing_scenario_prints_its_transcript_and_totals(run):
    code, out, err = run(TEAM)
    assert (code, err) == (0, "")
    assert 'api -> #team "schema is frozen": delivered to lead [1 turn]' in out
    assert out.endswith("ok: 8 expectations met; 3 turns, 3 sends, 1 refusal\n")


def test_a_failed_expectation_exits_1_with_line_expected_and_actual(run):
    code, out, _ = run(text=HELLO + "- expect: {turns: 7}")
    assert code == 1
    assert "s.yaml:4: steps[1].expect.turns: expected 7, actual 1" in out
    code, out, _ = run("s.yaml", "--json")
    report = json.loads(out)
    assert (code, report["ok"], report["turns"], report["failures"][0]["line"]) == (1, False, 1, 4)


def test_bad_input_exits_2_before_anything_runs(run):
    for args in (["missing.yaml"], [TEAM, "--config", "star", "--config", "strar"]):
        code, out, err = run(*args)
        assert (code, out, len(err.splitlines())) == (2, "", 1)


def test_another_config_skips_expectations(run):
    code, out, _ = run(TEAM, "--config", "mesh", "--json")
    report = json.loads(out)
    assert (code, report["ok"], report["turns"], report["checked"]) == (0, True, 4, 0)


def test_several_configs_compare_turns_and_who_heard_what(run):
    args = TEAM, "--config", "mesh", "--config", "star"
    report = json.loads(run(*args, "--json")[1])
    assert report["turns"] == {"mesh": 4, "star": 3}
    assert [row["differs"] for row in report["messages"]] == [False, True]
    assert report["messages"][1]["heard"] == {"mesh": {"api": 1, "lead": 1}, "star": {"lead": 1}}
    lines = [" ".join(line.split()) for line in run(*args)[1].splitlines()]
    assert "(total) 4 3" in lines
    assert '* db: "migration is done" api, lead lead' in lines


def test_a_config_for_other_groups_is_pointed_out(run):
    assert "star shapes #team, but" in run("--config", "star", text=HELLO)[2]


def test_a_log_is_for_one_run_and_must_be_new(run):
    assert run(TEAM, "--log", "a.db", "--config", "mesh", "--config", "star")[0] == 2
    assert run(TEAM, "--log", "a.db")[0] == 0
    code, _, err = run(TEAM, "--log", "a.db")
    assert code == 2
    assert "a.db already exists" in err


def test_acks_are_shown_only_when_verbose(run):
    assert "b acks m4" not in run(text=HELLO)[1]
    assert "b acks m4" in run("-v", text=HELLO)[1]


def test_message_text_reaches_the_terminal_as_text(run):
    text = HELLO.replace("hi", r'"\e[2J\x9b[red]x"') + "- expect: {heard: {b: []}}"
    out = run(text=text)[1]
    assert out.count("[red]x") == 2
    assert out.replace("\n", "").isprintable()


def test_an_endless_run_prints_only_its_start(run, monkeypatch):
    monkeypatch.setattr("callboard.api.virtual_board.MOST_EVENTS", 1000)
    code, out, _ = run(
        text="config: {limits: {hops: null, thread_turns: null, rate_per_minute: null}}\n"
        "sessions: {a: &polite {on_message: {reply: thanks}}, b: *polite}\n"
        "steps: [send: {from: a, to: b, body: hi}]"
    )
    assert code == 1
    assert len(out.splitlines()) < 50
    assert "no end in sight" in out
