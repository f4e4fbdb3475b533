"""What a person does to `callboard up`, with the pinned programs and a scripted model."""

import re
import shlex
import signal

import pytest
from model_api import Call, Say
from real_teams import STAR, Held, bodies_in, is_running, shell

import callboard
from callboard import events

pytestmark = pytest.mark.timeout(300)


def test_ctrl_c_keeps_the_job_and_a_permission_is_answered_from_another_shell(team):
    team.add("lead", "codex", groups=["team"])
    team.add("api", "claude", groups=["team"])
    team.configure(groups=STAR)
    team.script("lead", Call("peer_send", to="api", message="make a"), held := Held())
    team.callback(held.release)
    team.script("api", shell("claude", "touch a"))
    up = team.up("--task", "go", "--json")
    held.await_request()
    up.await_text("api asks permission")
    family = up.family()
    up.process.send_signal(signal.SIGINT)
    stopped = up.ending(1)
    assert (stopped["state"], stopped["reason"]) == ("running", "interrupted")
    assert not any(map(is_running, family))

    team.script("lead", then=lambda request: Say(bodies_in(request)[-1]))
    team.script("api", shell("claude", "touch a"), Say("a is made"))
    up = team.up("--task", "go", "--json")
    command = up.until(lambda: re.search(r"To allow it: callboard (.*?)  \(", up.progress))
    up.command(*shlex.split(command[1]))
    ending = up.ending()
    assert (ending["job"], ending["result"]) == (stopped["job"], "a is made")
    assert (team.folder / "a").exists()
    assert ending["tokens"] == team.model.tokens("lead") + team.model.tokens("api")
    assert not team.events(events.DeadLettered)
    assert callboard.replay(team.log).ok


def test_a_cost_budget_ends_a_job_whose_worker_never_stops(team):
    team.add("lead", "claude", groups=["team"])
    team.add("db", "codex", groups=["team"], model="gpt-5")
    team.configure(groups=STAR)
    team.script("lead", Call("peer_send", to="db", message="look"), Say("waiting"))
    team.script("db", then=shell("codex", "ls"))
    ending = team.up("--task", "go", "--budget", "0.02", "--json").ending(1)
    assert (ending["state"], ending["reason"]) == ("failed", "budget")
    costs = [each.cost for each in team.events(events.Charged)]
    assert sum(costs[:-3]) < 0.02 <= sum(costs)
    assert ending["tokens"] == team.model.tokens("lead") + team.model.tokens("db")
    assert not team.processes()


@pytest.mark.parametrize("run", ["claude", "codex"])
def test_a_cost_budget_refuses_a_model_with_no_price_until_it_is_given_one(team, run):
    team.add("lead", run, model="home-made")
    team.configure()
    up = team.up("--task", "go", "--budget", "0.01", "--json")
    ending = up.ending(1)
    assert (ending["state"], ending["reason"], team.model.requests) == ("failed", "unpriced", [])
    assert "`prices`" in up.progress

    team.configure(prices={"home-made": {"input": 2, "output": 2}})
    ending = team.up("--task", "go on", "--budget", "0.01", "--json").ending()
    assert ending["cost"] == pytest.approx(team.model.tokens("lead") * 2e-6)
