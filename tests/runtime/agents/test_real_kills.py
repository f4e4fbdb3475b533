"""SIGKILL in mid-turn under `callboard up`, with the pinned programs and a scripted model."""

import psutil
import pytest
from model_api import Call, Say
from real_agents import eventually
from real_teams import Held, bodies_in, changing, is_running

import callboard
from callboard import events

pytestmark = [pytest.mark.timeout(300), pytest.mark.parametrize("run", ["claude", "codex"])]

TASK = ("--task", "build it", "--json")


def start_a_long_command(team, run):
    """Returns `up` while its agent's shell command runs."""
    (script := team.folder / "build").write_text("#!/bin/sh\ntouch building\nexec sleep 600\n")
    script.chmod(0o755)
    team.add("api", run, allow=["Bash(./build)"])
    team.configure()
    team.script("api", Call("peer_list"), changing(run, "./build"), then=(held := Held()))
    team.callback(held.release)
    up = team.up(*TASK)
    up.until((team.folder / "building").exists)
    up.until(lambda: team.charged("api") == team.model.tokens("api"))
    team.script("api", Say("built"))
    return up


def assert_it_went_on_and_was_charged_once(team, ending):
    assert (ending["state"], ending["result"]) == ("done", "built")
    assert (ending["turns"], ending["tokens"]) == (1, team.model.tokens("api"))
    assert bodies_in(team.model.requests[-1]) == ["build it", "build it"]
    assert sum(text.startswith("resumed") for text in team.notes("api", "program")) == 1
    assert len(team.events(events.JobEnded)) == 1
    assert callboard.replay(team.log).ok
    assert not team.processes()


def test_a_killed_agent_leaves_no_process_and_is_restarted(team, run):
    up = start_a_long_command(team, run)
    processes = team.processes()
    [program] = set(processes) & set(psutil.Process(up.process.pid).children())
    program.kill()
    assert_it_went_on_and_was_charged_once(team, up.ending())
    assert not any(map(is_running, processes))


def test_a_killed_up_leaves_no_process_and_the_next_finishes_the_job(team, run):
    up = start_a_long_command(team, run)
    family = up.family() + team.processes()
    up.kill()
    eventually(lambda: not any(map(is_running, family)), "the end of every process")
    assert not team.processes()
    assert_it_went_on_and_was_charged_once(team, team.up(*TASK).ending())
