"""`callboard up` with a workspace: its first test run, and SIGKILL at each stage of a job."""

import fcntl
import os
import subprocess
import sys

import pytest
from model_api import Call, Fail, Say
from real_agents import eventually
from real_teams import Held, is_running, new_file, prompts_in
from repositories import commit, git

import callboard
from callboard import events

pytestmark = pytest.mark.timeout(300)

TASK = ("--task", "build it", "--json")


def configure(team, run="claude", **workspace):
    team.add("api", run, worktree=True, allow=["Edit"])
    team.configure(workspace=workspace)
    team.script("api", new_file(run, "built"))


def kill(up):
    family = up.family()
    up.kill()
    eventually(lambda: not any(map(is_running, family)), "the end of every process")


def waiting_for_go(team):
    """A command that shows that it has begun. The sandbox lets it read the git folder."""
    return f"touch waiting; until test -e {team.folder}/.git/go; do sleep 0.1; done"


def in_worktrees(team, name):
    return list(team.folder.glob(f".callboard-worktrees/*/*/{name}"))


def assert_delivered(team, **variables):
    assert team.up(*TASK, **variables).ending()["state"] == "done"
    [opened], [tested] = team.events(events.BranchOpened), team.events(events.TestsEnded)
    assert (tested.result, tested.commit) == ("passed", git(team.folder, "rev-parse", opened.name))
    assert git(team.folder, "show", f"{opened.name}:built") == "new"
    assert git(team.folder, "branch", "--format=%(refname:short)").split() == [opened.name, "main"]
    assert os.listdir(team.folder / ".callboard-worktrees") == []
    assert callboard.replay(team.log).ok


@pytest.mark.parametrize("run", ["claude", "codex"])
def test_killed_in_a_turn(team, run, tmp_path_factory):
    configure(team, run, test="true")
    team.script("api", new_file(run, "built"), held := Held())
    team.callback(held.release)
    temporary = tmp_path_factory.mktemp("temporary")
    up = team.up(*TASK, TMPDIR=str(temporary))
    held.await_request()
    kill(up)
    assert len(list(temporary.glob("callboard-*"))) == (run == "codex")
    assert_delivered(team, TMPDIR=str(temporary))
    assert not list(temporary.glob("callboard-*"))


def test_killed_between_its_commit_and_its_merge(team):
    configure(team, test="true")
    team.script("api", new_file("claude", "built"), held := Held(Say("built")))
    up = team.up(*TASK)
    held.await_request()
    with (team.folder / ".git/callboard-worktrees.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        held.release()
        up.until(lambda: "api: built" in git(team.folder, "log", "--all"))
        kill(up)
    assert "api: built" not in git(team.folder, "log", "--branches")
    assert_delivered(team)


def test_killed_in_a_test_run_it_asks_the_model_nothing_more(team):
    configure(team, test=f"test ! -e built || {{ {waiting_for_go(team)}; }}")
    up = team.up(*TASK)
    up.until(lambda: in_worktrees(team, "waiting"))
    kill(up)
    requests = len(team.model.requests)
    (team.folder / ".git/go").touch()
    assert_delivered(team)
    assert len(team.model.requests) == requests


def test_killed_in_the_first_run_it_leaves_no_branch_or_copy(team):
    (team.folder / ".env").write_text("A=1")
    configure(team, copy=[".env"], test=waiting_for_go(team))
    up = team.up(*TASK)
    up.until(lambda: in_worktrees(team, "waiting"))
    kill(up)
    assert not team.model.requests
    (team.folder / ".git/go").touch()
    assert_delivered(team)


def test_it_says_so_if_the_lead_concludes_without_the_work_of_a_failed_turn(team):
    team.add("lead", "claude", worktree=True)
    configure(team, test="true")
    team.script("lead", Call("peer_send", to="api", message="build"), Say("waiting"))
    team.script("api", new_file("claude", "built"), then=Fail())
    up = team.up(*TASK, "--to", "lead")
    [kept] = up.ending()["not_merged"]
    assert git(team.folder, "show", f"{kept}:built") == "new"
    assert prompts_in(team.model.requests_of("lead")[-1])[-1]["job"]["not_merged"] == [kept]
    assert "warning: some work is not on the branch" in up.progress
    assert "To merge it" not in up.progress


def test_tests_that_cannot_run_stop_it_before_any_request(team):
    configure(team, test=".venv/bin/pytest")
    up = team.up("--task", "build it")
    up.ending(2)
    assert "install it in `workspace.setup`" in " ".join(up.progress.split())
    assert (team.model.requests, git(team.folder, "branch")) == ([], "* main")


def test_a_setup_that_installs_into_the_users_python_stops_it(team, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    packages = next(venv.glob("lib/*/site-packages"))
    configure(team, setup=f"pwd > {packages}/app.pth", test=f"{venv}/bin/python -c ''")
    up = team.up("--task", "build it")
    up.ending(2)
    assert "into your own Python" in " ".join(up.progress.split())
    assert not team.model.requests


@pytest.mark.parametrize("editable", ["false", "true"])
def test_a_setup_that_installs_a_copy_of_the_project_stops_it(team, editable):
    about = ".venv/lib/python3/site-packages/app-1.dist-info"
    origin = f'{{"url": "file://%s", "dir_info": {{"editable": {editable}}}}}'
    setup = f"mkdir -p {about}; printf '{origin}' $PWD > {about}/direct_url.json"
    configure(team, setup=setup, test="no-such-program")
    up = team.up("--task", "build it")
    up.ending(2)
    assert ("a copy of the project" in " ".join(up.progress.split())) == (editable == "false")


def test_it_tells_of_red_tests_uncommitted_work_and_filters_and_goes_on(team):
    configure(team, test="cat built")
    commit(team.folder, ".gitattributes")
    (team.folder / ".gitattributes").write_text("# * filter=old\n*.bin filter=vault -text\n")
    git(team.folder, "commit", "-am", "Use a filter that no machine has")
    (team.folder / "draft").touch()
    up = team.up(*TASK)
    assert up.ending()["state"] == "done"
    for words in ("uncommitted work: draft\n", "the tests already fail", "the git filter vault,"):
        assert words in up.progress
    [note] = prompts_in(team.model.requests_of("api")[0])[0]["job"]["notes"]
    assert "cat: built: No such file" in note
