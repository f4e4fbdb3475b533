"""`init`, and what `check` says of agents."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from repositories import make_repository

from callboard.cli import main
from callboard.core.config.board import load_agents, load_config

TEAM = Path("team.yaml")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """With only git on PATH."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir(tmp_path)

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main(list(args))
        return stop.value.code, "".join(capsys.readouterr())

    return run


def install(program):
    Path("bin", program).write_text("#!/bin/sh\n: > started\n")
    Path("bin", program).chmod(0o755)


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize("programs", [{"claude"}, {"codex"}, {"claude", "codex"}])
def test_init_writes_a_team_that_checks_with_no_warning(run, tmp_path, programs, in_git):
    for program in programs:
        install(program)
    if in_git:
        make_repository(tmp_path)
    status, out = run("init")
    assert status == 0
    assert "callboard up team.yaml --task" in out
    agents = load_agents(TEAM).values()
    assert {agent.run for agent in agents} == programs
    assert [agent.worktree for agent in agents] == [in_git] * 3
    assert not any(agent.allow or re.search("(?i)git|commit", agent.prompt) for agent in agents)
    config = load_config(TEAM)
    assert (config.job_budget.cost, config.budget) == (5, None)
    assert json.loads(run("check", "team.yaml", "--json")[1])["warnings"] == []
    assert not Path("started").exists()


def test_with_no_program_both_commands_say_how_to_get_one(run):
    assert "npm install -g @openai/codex" in run("init")[1]
    status, out = run("check", "team.yaml")
    assert status == 0
    assert "warning: lead, coder-1, coder-2: claude is not on PATH: install it with" in out


def test_the_keys_that_are_commented_out_are_valid(run):
    run("init")
    TEAM.write_text(re.sub(r"(?m)^( +)# ([a-z]+: )", r"\1\2", TEAM.read_text()))
    agents = load_agents(TEAM)
    assert (agents["lint"].handler, agents["coder-1"].worktree) == ("checks:lint", True)
    assert load_config(TEAM).workspace.test == "make test"


def test_init_never_overwrites(run):
    TEAM.write_text("mine")
    status, out = run("init")
    assert (status, TEAM.read_text()) == (2, "mine")
    assert "callboard init other.yaml" in out
    assert "callboard check 'my team.yaml'" in run("init", "my team.yaml")[1]
    assert run("init", "team.json")[0] == run("init", "gone/team.yaml")[0] == 2


def test_check_counts_agents_as_members(run):
    TEAM.write_text("""
groups: {team: {topology: star, lead: lead}}
agents:
  lead: {run: claude, groups: [team], env: {KEY: hunter2}}
  api: {run: acp, command: agent --key hunter2, groups: [team, chat]}
""")
    out = run("check", "team.yaml", "--json", "--members", "team=me")[1]
    report = json.loads(out)
    assert report["groups"]["team"]["members"] == ["api", "lead", "me"]
    assert report["groups"]["chat"]["members"] == ["api"]
    assert report["agents"]["api"]["program"] == "agent"
    assert "hunter2" not in out + run("check", "team.yaml")[1]


def test_check_warns_of_what_is_missing_and_imports_nothing(run):
    install("codex")
    Path("checks.py").write_text("raise SystemExit(9)")
    TEAM.write_text("""
agents:
  fine: {run: python, handler: "checks:lint"}
  module: {run: python, handler: "cheks.all:lint"}
  file: {run: acp, command: ./agent}
  path: {run: codex, env: {PATH: /nowhere}}
  folder: {run: codex, cwd: gone}
  repository: {run: codex, worktree: true}
""")
    warnings = json.loads(run("check", "team.yaml", "--json")[1])["warnings"]
    assert [each.partition(":")[0] for each in warnings] == list(load_agents(TEAM))[1:]


@pytest.mark.parametrize("command", ["init new.yaml", "check team.yaml"])
def test_neither_command_imports_an_extra(run, command):
    TEAM.write_text("agents: {a: {run: claude, worktree: true}}")
    arguments = [sys.executable, "-X", "importtime", "-m", "callboard", *command.split()]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "callboard.server.project.git" in imports
    assert not re.search(r"\| +(mcp|starlette|genai_prices|callboard\.agents)\b", imports)
