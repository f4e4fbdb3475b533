"""Claude Code and Codex on one job's branch, in their sandboxes, with a scripted model."""

from threading import Barrier

import pytest
from model_api import Call, Say
from real_agents import PATIENCE
from real_teams import STAR, Held, bodies_in, shell
from repositories import git

from callboard import events

pytestmark = pytest.mark.timeout(300)


def changed_in(team, branch):
    return git(team.folder, "diff", "--name-only", "main", branch).split()


def test_a_conflict_and_a_broken_test_are_mended_with_no_question_and_no_git(team):
    team.add("lead", "claude", groups=["team"], worktree=True)
    team.add("api", "codex", groups=["team"], worktree=True)
    team.configure(groups=STAR, workspace={"test": "test ! -e plan || test -e mended"})
    held = Held(shell("codex", "cat plan > built; echo api > shared"))

    def once_api_has_begun(request):
        held.await_request()
        return shell("claude", "echo lead > shared")

    team.script(
        "lead",
        shell("claude", "echo the plan > plan"),
        Call("peer_send", to="api", message="build it"),
        once_api_has_begun,
        Say("asked"),
        Say("all built"),
        shell("claude", "cp built mended"),
        Say("all mended"),
    )
    team.script("api", held, Say("too soon"), shell("codex", "echo both > shared"), Say("built"))
    up = team.up("--task", "build it", "--json")
    up.until(lambda: "lead: asked" in git(team.folder, "log", "--branches"))
    held.release()
    assert up.ending()["result"] == "all mended"

    [opened] = team.events(events.BranchOpened)
    assert changed_in(team, opened.name) == ["built", "mended", "plan", "shared"]
    shown = [git(team.folder, "show", f"{opened.name}:{path}") for path in ("mended", "shared")]
    assert shown == ["the plan", "both"]
    assert [each.result for each in team.events(events.TestsEnded)] == ["failed", "passed"]
    assert '["shared"]' in bodies_in(team.model.requests_of("api")[-1])[-1]
    assert "too soon" not in bodies_in(team.model.requests_of("lead")[-1])


@pytest.mark.parametrize("run", ["claude", "codex"])
def test_two_jobs_run_at_once_in_one_agents_worktrees(team, run):
    def step(request):
        [name] = bodies_in(request)
        if name in begun:
            return Say("done")
        begun.add(name)
        both.wait()
        return shell(run, f"echo x > {name}")

    begun, both = set(), Barrier(2, timeout=PATIENCE)
    team.add("api", run, worktree=True)
    team.configure()
    team.script("api", then=step)
    up = team.up()
    up.await_text("Running api")
    up.command("start", "api", "one"), up.command("start", "api", "two")
    up.until(lambda: len(team.events(events.BranchClosed)) == 2)
    names = [each.name for each in team.events(events.BranchOpened)]
    assert [changed_in(team, name) for name in names] == [["one"], ["two"]]
    assert team.charged("api") == team.model.tokens("api")


@pytest.mark.parametrize("run", ["claude", "codex"])
def test_a_retry_has_the_work_and_the_conversation_after_the_worktrees_have_gone(team, run):
    team.add("api", run, worktree=True)
    team.configure()
    team.script("api", shell(run, "echo x > half"), held := Held())
    team.callback(held.release)
    up = team.up()
    up.await_text("Running api")
    up.command("start", "api", "build it")
    held.await_request()
    [opened] = team.events(events.BranchOpened)
    up.command("cancel", opened.job)
    up.until(lambda: team.events(events.BranchClosed))
    assert not any((team.folder / ".callboard-worktrees").iterdir())
    team.script("api", shell(run, "cp half whole"))
    up.command("retry", opened.job)
    up.until(lambda: len(team.events(events.BranchClosed)) == 2)
    assert changed_in(team, opened.name) == ["half", "whole"]
    assert bodies_in(team.model.requests[-1]) == ["build it", "build it"]
