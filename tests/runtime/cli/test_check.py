import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from callboard.cli import main
from callboard.cli.output import print_table, safe


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*args, config=""):
        (tmp_path / "team.yaml").write_text(config)
        with pytest.raises(SystemExit) as stop:
            main(list(args))
        return stop.value.code, *capsys.readouterr()

    return run


def sends(out, group="team"):
    rows = json.loads(out)["groups"][group]["sends"]
    return {row["sender"]: (row["reaches"], row["turns"]) for row in rows}


def test_a_star_shows_each_senders_reach_and_cost(run):
    status, out, _ = run("check", "star", "--members", "api, DB", "--json")
    assert status == 0
    assert sends(out) == {
        "api": (["lead"], 1),
        "db": (["lead"], 1),
        "lead": (["api", "db"], 2),
        "(outsider)": (["lead"], 1),
    }


def test_a_pool_costs_one_turn_however_wide(run):
    _, out, _ = run("check", "pool", "--members", ",".join("abcdefghijk"), "--json")
    assert {turns for _, turns in sends(out).values()} == {1}
    assert json.loads(out)["warnings"] == []


def test_a_closed_group_has_no_outsider(run):
    config = "groups: {team: {members: [a, b], open: false}}"
    _, out, _ = run("check", "team.yaml", "--json", config=config)
    assert sends(out) == {"a": (["b"], 1), "b": (["a"], 1)}


def test_unknown_members_are_said_to_be_unknown(run):
    assert "only known at run time" in run("check", "mesh")[1]
    assert "only known at run time" not in run("check", "mesh", "--members", "a,b")[1]


def test_an_empty_config_is_pointed_out(run):
    assert "changes none of the defaults" in run("check", "team.yaml")[1]
    assert "changes none of the defaults" not in run("check", "star")[1]


def test_members_can_be_tried_in_a_group_that_is_not_configured(run):
    _, out, _ = run("check", "star", "--members", "#ops=a,b", "--json")
    assert sends(out, "ops")["a"] == (["b"], 1)
    assert json.loads(out)["groups"]["team"]["members"] == ["lead"]


def test_a_send_past_the_bound_is_a_warning(run):
    assert "warning" not in run("check", "star", "--members", ",".join("abcdefgh"))[1]
    status, out, _ = run("check", "star", "--members", ",".join("abcdefghi"))
    assert status == 0
    assert "warning: a send from lead would wake up to 9 sessions" in out


def test_aliases_that_hear_nothing_are_a_warning(run):
    config = "groups: {team: {topology: graph, members: [a, b], edges: {a: [b, typo]}}}"
    assert json.loads(run("check", "team.yaml", "--json", config=config)[1])["warnings"] == [
        "#team: `members` leaves out typo, who will be skipped",
        "#team: no group send reaches a",
    ]


def test_a_diagram_draws_each_link_once(run):
    assert run("check", "star", "--members", "end", "--mermaid")[1].splitlines() == [
        "flowchart LR",
        '  subgraph g0["#35;team (star)"]',
        '    g0n0["end"]',
        '    g0n1(["lead"])',
        "    g0n0 <--> g0n1",
        "  end",
    ]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["missing.yaml"], "cannot read"),
        (["star", "--members", "a,b!"], "not an alias"),
        (["star", "--json", "--mermaid"], "choose one"),
        (["team.yaml", "--members", "team=z"], "does not admit z"),
        (["team.yaml", "--members", "other=z"], "needs a group that exists"),
    ],
)
def test_bad_input_exits_2_with_its_cause(run, args, cause):
    config = "default_topology: null\ngroups: {team: {members: a}}"
    status, out, err = run("check", *args, config=config)
    assert (status, out) == (2, "")
    assert cause in err


def test_a_files_text_cannot_drive_the_terminal(run):
    status, _, err = run("check", "\x1b[2J\u202e.yaml")
    assert status == 2
    assert err.startswith("\\x1b[2J\\u202e.yaml: ")
    assert safe("é\r\n\x9b") == "é\\r\\n\\x9b"


def test_a_table_aligns_wide_text_and_keeps_markup_as_text(capsys):
    print_table(("who", "turns"), [("日本", 1), ("[red]x", 20)])
    assert capsys.readouterr().out == "who     turns\n日本        1\n[red]x     20\n"


def test_version(run):
    assert run("--version")[:2] == (0, f"callboard {version('callboard')}\n")


def test_a_broken_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        command = [sys.executable, "-m", "callboard", "check", "star"]
        result = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE)
    assert result.stderr == b""


@pytest.mark.parametrize("config", ["star", "team.yaml"])
def test_a_diagram_with_members_missing_says_how_to_add_them(run, config):
    status, out, err = run("check", config, "--mermaid", config="{}")
    assert (status, "--members" in out, "--members" in err) == (0, False, True)
    assert run("check", config, "--mermaid", "--members", "a,b", config="{}")[2] == ""


def test_the_budget_that_each_job_gets_is_shown(run):
    config = "job_budget: {cost: 5, tokens: 2000000}"
    assert "job_budget (tokens: 2000000, cost: 5)." in run("check", "team.yaml", config=config)[1]
    shown = json.loads(run("check", "team.yaml", "--json", config=config)[1])
    assert shown["job_budget"]["cost"] == 5


def test_prices_are_shown_with_their_defaults(run):
    config = "prices: {homemade: {input: 3, output: 15, cache_write: 3.75}}"
    lines = run("check", "team.yaml", config=config)[1].splitlines()
    assert ["homemade", "3", "3", "3.75", "3.75", "15"] in [line.split() for line in lines]
    shown = json.loads(run("check", "team.yaml", "--json", config=config)[1])
    assert shown["prices"]["homemade"]["output"] == 15
