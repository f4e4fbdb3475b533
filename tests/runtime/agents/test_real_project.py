"""From `callboard init` to a tested branch, on a package from PyPI, with the pinned programs.

The model is scripted. It runs no git, and nobody answers unless a test says so.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from threading import Barrier

import pytest
from model_api import Call, Say
from real_agents import PATIENCE, eventually
from real_projects import InitTeam, unpack_package
from real_teams import Held, bodies_in, concluding, is_running, prompts_in, shell
from repositories import git
from sandboxes import write

import callboard
from callboard import events

pytestmark = pytest.mark.timeout(900)

SOURCE = "inflection/__init__.py"
DOCTEST = f"python3 -m doctest {SOURCE}"
PYTEST = ".venv/bin/python -m pytest -q"
BREAK = f"""sed -i "s/replace('_', '-')/replace('_', '+')/" {SOURCE}"""
MEND = f"""sed -i "s/replace('_', '+')/replace('_', '-')/" {SOURCE}"""
KEEP_YOURS = f"sed -i '/^<<<<<<</d; /^=======$/,/^>>>>>>>/d' {SOURCE}"
CONSTANT = """\
from inflection import underscore


def constant(word):
    return underscore(word).upper()
"""
ADD_VARIABLE = """apply_patch <<'E'
*** Begin Patch
*** Add File: test_variable.py
+from inflection.variable import variable
+
+
+def test_variable():
+    assert variable("DeviceType") == "$DEVICE_TYPE"
*** Add File: inflection/variable.py
+from inflection.constant import constant
+
+
+def variable(word):
+    return "$" + constant(word)
*** End Patch
E"""


@pytest.fixture
def team(tmp_path):
    with InitTeam(unpack_package(tmp_path)) as team:
        team.init()
        yield team


def send(to, message):
    return Call("peer_send", to=to, message=message)


def set_version(version):
    return f"""sed -i "s/^__version__ = .*/__version__ = '{version}'/" {SOURCE}"""


def results(team, alias):
    return [request.result for request in team.model.requests_of(alias) if request.calls]


def when(condition, answer):
    def step(request):
        eventually(condition)
        return answer

    return step


def together(barrier, answer):
    def step(request):
        barrier.wait(PATIENCE)
        return answer

    return step


def has_heard(team, alias, body):
    return lambda: any(body in bodies_in(each) for each in team.model.requests_of(alias))


def assert_tidy(team, checkout="?? team.yaml"):
    assert git(team.folder, "status", "--porcelain") == checkout
    assert git(team.folder, "log", "--format=%s", "HEAD") == "Start"
    assert os.listdir(team.folder / ".callboard-worktrees") == []
    assert callboard.replay(team.log).ok


def test_the_file_that_init_writes_gives_a_tested_branch_with_no_question(team):
    team.script(
        "lead",
        send("coder-1", "add constant()"),
        Say("waiting"),
        send("coder-2", "add variable(), with constant()"),
        Say("waiting"),
        shell("claude", f"cat inflection/variable.py && {PYTEST}"),
        Say("both are added"),
    )
    team.script(
        "coder-1",
        Call("Write", file_path="inflection/constant.py", content=CONSTANT),
        shell("claude", PYTEST),
    )
    run_tests = Call("exec_command", cmd=PYTEST, yield_time_ms=30_000)
    team.script("coder-2", shell("codex", ADD_VARIABLE), run_tests)
    write(team.folder, {"draft.py": "mine"})
    up = team.up("--task", "add constant() and variable()", "--json")
    ending = up.ending(patience=800)  # pip fills five worktrees

    assert (ending["result"], ending["tests"]) == ("both are added", "passed")
    added = ["inflection/constant.py", "inflection/variable.py", "test_variable.py"]
    assert team.changed(ending) == added
    assert "455 passed" in results(team, "coder-1")[-1]
    assert "456 passed" in results(team, "coder-2")[-1]
    assert re.search(r"(?s)def variable.*456 passed", results(team, "lead")[-1])
    assert "456 passed" in team.events(events.TestsEnded)[0].detail
    sent = (each.message for each in team.events(events.Sent))
    assert {each.body for each in sent if each.to == "operator"} <= {"waiting", "both are added"}
    assert ending["tokens"] == sum(request.tokens for request in team.model.requests)
    job = prompts_in(team.model.requests_of("lead")[-1])[-1]["job"]
    assert (job["branch"], 0 < job["budget_left"]["cost"] < 5) == (ending["branch"], True)
    for words in ("uncommitted work: draft.py\n", "Tests: passed", "3 files changed"):
        assert words in up.progress
    assert_tidy(team, "?? draft.py\n?? team.yaml")
    assert not team.processes()

    git(team.folder, *shlex.split(re.search(r"To merge it: git (.*)", up.progress)[1]))
    merged = subprocess.run([sys.executable, "-m", "pytest"], cwd=team.folder, capture_output=True)
    assert b"456 passed" in merged.stdout


def test_a_conflict_and_a_broken_test_go_back_and_are_mended(team):
    def lead(request):
        if "dasherize" not in request.prompt:
            return concluding("minor", "merged")(request)
        return Say("mended") if request.calls else shell("claude", MEND)

    team.edit(DOCTEST)
    both = Barrier(2)
    team.script("lead", send("#team", "raise the version"), then=lead)
    team.script("coder-1", together(both, shell("claude", set_version("0.6.1"))), Say("minor"))
    team.script(
        "coder-2",
        together(both, shell("codex", f"{set_version('1.5.1')} && {BREAK}")),
        when(has_heard(team, "lead", "minor"), Say("major")),
        shell("codex", KEEP_YOURS),
        shell("codex", set_version("1.6.1")),
        Say("merged"),
    )
    ending = team.up("--task", "release it", "--json").ending()

    assert (ending["result"], team.test_results(ending)) == ("mended", ["failed", "passed"])
    assert f'["{SOURCE}"]' in bodies_in(team.model.requests_of("coder-2")[2])[-1]
    assert not has_heard(team, "lead", "major")()
    diff = git(team.folder, "diff", "-U0", "main", ending["branch"])
    assert re.findall(r"(?m)^\+(?!\+).*", diff) == ["+__version__ = '1.6.1'"]
    assert "<<<<<<<" not in git(team.folder, "log", "-p", "-m", ending["branch"])
    assert_tidy(team)


def test_red_tests_and_markers_that_stay_never_exit_0(team):
    team.edit(DOCTEST)
    team.script("coder-2", shell("codex", BREAK), then=Say("all tests pass"))
    red = team.up("--task", "use a plus", "--to", "coder-2", "--json")
    ending = red.ending(1)
    assert (ending["reason"], team.test_results(ending)) == ("tests_failed", ["failed"] * 3)
    assert ("Tests: failed" in red.progress, "To merge" in red.progress) == (True, False)
    assert red.progress.count(f"{ending['job']}: tests failed in") == 3
    assert "'+'" in team.show(ending, SOURCE)
    team.script("coder-2", then=lambda r: Say("mended") if r.calls else shell("codex", MEND))
    hinted = team.up("--continue", "--task", "keep the dash", "--json").ending()
    assert (hinted["job"], hinted["result"], team.changed(hinted)) == (ending["job"], "mended", [])

    both = Barrier(2)
    team.script("lead", send("#team", "raise the version"), then=Say("it is all merged"))
    team.script("coder-2", together(both, shell("codex", set_version("1.5.1"))), Say("major"))
    team.script(
        "coder-1",
        together(both, shell("claude", set_version("0.6.1"))),
        then=when(has_heard(team, "lead", "major"), Say("there is no conflict")),
    )
    marked = team.up("--task", "release it", "--json")
    ending = marked.ending(1)
    assert (ending["reason"], "To merge" in marked.progress) == ("conflict", False)
    assert "<<<<<<<" not in git(team.folder, "log", "-p", "-m", "--branches")
    kept = re.search(r"Not merged, and kept: (\S+)", marked.progress)[1]
    assert "0.6.1" in git(team.folder, "show", f"{kept}:{SOURCE}")
    team.script("coder-1", shell("claude", KEEP_YOURS))
    mended = team.go_on(marked, ALIAS="coder-1", TEXT="keep yours").ending()
    assert (mended["job"], mended["tests"]) == (ending["job"], "passed")
    assert "__version__ = '0.6.1'" in team.show(mended, SOURCE)
    assert_tidy(team)


def test_two_jobs_run_at_once_and_share_nothing(team):
    def lead(request):
        if len(bodies := bodies_in(request)) == 1 and not request.calls:
            return send("#team", bodies[0])
        return concluding("claude is done", "codex is done")(request)

    def coder(run):
        def step(request):
            [name] = bodies_in(request)
            if not request.calls:
                return shell(run, f"echo new > {name}-{run}")
            return together(all_four, Say(f"{run} is done"))(request)

        return step

    team.edit(DOCTEST)
    all_four = Barrier(4)
    team.script("lead", then=lead)
    team.script("coder-1", then=coder("claude"))
    team.script("coder-2", then=coder("codex"))
    host = team.up("--task", "one", "--json")
    host.await_text("Started")
    write(team.folder, {"draft.py": "mine"})
    guest = team.up("--task", "two", "--json")

    endings = {"two": guest.ending(patience=2 * PATIENCE), "one": host.ending()}
    for name, ending in endings.items():
        assert ending["tests"] == "passed"
        assert team.changed(ending) == [f"{name}-claude", f"{name}-codex"]
        own = (each for each in team.model.requests if bodies_in(each)[0] == name)
        assert ending["tokens"] == sum(request.tokens for request in own)
    assert "uncommitted work: draft.py" in guest.progress
    assert ("Trying" in host.progress, "Trying" in guest.progress) == (True, False)
    assert f"To merge it: git merge {endings['two']['branch']}" in guest.progress
    assert_tidy(team, "?? draft.py\n?? team.yaml")


def test_continue_answers_a_question_adds_a_dollar_and_takes_a_follow_up(team):
    def lead(request):
        if bodies_in(request)[-1] == "1.0.0" and not request.calls:
            return send("coder-2", "make it 1.0.0")
        return concluding("it is 1.0.0")(request)

    def dear(request):
        request.padding = 200_000  # $0.25
        return shell("codex", "true")

    team.edit(DOCTEST, permission_timeout=1)
    team.script("lead", send("operator", "Which version?"), then=Say("I have asked"))
    asked = team.up("--task", "release it", "--budget", "0.2", "--json")
    first = asked.ending(1)
    assert (first["reason"], "| Which version?" in asked.progress) == ("question", True)

    team.script("lead", then=lead)
    team.callback((held := Held()).release)
    team.script("coder-2", shell("codex", set_version("1.0.0")), dear, then=held)
    spent = team.go_on(asked, ANSWER="1.0.0")
    assert (spent.ending(1)["reason"], "Not merged, and kept" in spent.progress) == ("budget", True)

    team.script("coder-2", shell("codex", "echo written >> notes"), Say("it is 1.0.0"))
    done = team.go_on(spent, COST="1.2").ending()
    assert (done["job"], done["result"], done["tests"]) == (first["job"], "it is 1.0.0", "passed")
    assert done["tokens"] == sum(request.tokens for request in team.model.requests)
    assert "__version__ = '1.0.0'" in team.show(done, SOURCE)
    assert "sed -i" in str(team.model.requests_of("coder-2")[-1].body["input"])

    team.script("lead", shell("claude", "echo signed >> notes"), Say("signed"))
    later = team.up("--continue", "--task", "sign the notes", "--json").ending()
    assert (later["branch"], later["tests"]) == (done["branch"], "passed")
    assert team.show(later, "notes") == "written\nsigned"
    heard = bodies_in(team.model.requests_of("lead")[-1])
    assert (heard[0], heard[-1]) == ("release it", "sign the notes")
    assert_tidy(team)


def test_continue_grants_a_command_and_a_second_setup_that_nobody_was_there_for(team, tmp_path):
    def lead(request):
        if "is granted" in request.prompt and len(request.calls) < 2 and not outside.exists():
            return leave
        return Say("it needs six")

    outside = tmp_path / "outside"
    leave = Call("Bash", command=f"echo once >> {outside}", dangerouslyDisableSandbox=True)
    team.edit("tail -1 installed", setup="cp setup.cfg installed", permission_timeout=1)
    team.script("lead", shell("claude", "echo '# six' >> setup.cfg"), leave, then=lead)
    command = team.up("--task", "depend on six", "--json")
    assert (command.ending(1)["reason"], outside.exists()) == ("question", False)
    assert "This leaves the sandbox" in command.progress

    setup = team.go_on(command)
    assert (setup.ending(1)["reason"], outside.read_text()) == ("question", "once\n")
    assert "| +# six" in setup.progress

    requests = len(team.model.requests)
    ending = team.go_on(setup).ending()
    assert (ending["result"], team.changed(ending)) == ("it needs six", ["setup.cfg"])
    assert team.events(events.TestsEnded)[-1].detail.endswith("\n# six")
    assert len(team.model.requests) == requests
    assert_tidy(team)


def test_after_sigkill_in_a_turn_a_merge_and_a_test_run_the_next_up_finishes(team):
    def killed(when):
        up = team.up("--task", "add two files", "--json")
        up.until(when)
        family = up.family()
        up.kill()
        (flags / "hold-merge").unlink(missing_ok=True)
        eventually(lambda: not any(map(is_running, family)), "the end of every process")

    flags = team.folder / ".git"  # which the sandbox can read
    team.edit(f"{DOCTEST} && touch testing && while test -e {flags}/hold-tests; do sleep 0.1; done")
    slow_git = f"""#!/bin/sh
        case "$*" in *merge-tree*)
            while test -e {flags}/hold-merge; do touch {flags}/merging; sleep 0.1; done
        esac
        exec {shutil.which("git")} "$@"
    """
    write(team.user.home, {"bin/git": slow_git})

    team.callback((held := Held()).release)
    team.script("lead", send("#team", "add your file"), then=concluding("one", "two"))
    team.script("coder-1", shell("claude", "echo one >> one"), held)
    team.script("coder-2", shell("codex", "echo two >> two"), held)
    killed(lambda: results(team, "coder-1") and results(team, "coder-2"))

    both = Barrier(2)
    team.script("coder-1", together(both, Say("one")), then=Say("one"))
    team.script("coder-2", together(both, Say("two")), then=Say("two"))
    (flags / "hold-merge").touch()
    killed((flags / "merging").exists)

    (flags / "hold-tests").touch()
    killed(lambda: list(team.folder.glob(".callboard-worktrees/*/*/testing")))

    (flags / "hold-tests").unlink()
    requests = len(team.model.requests)
    ending = team.up("--task", "add two files", "--json").ending()
    assert (ending["result"], team.test_results(ending)) == ("one and two", ["passed"])
    assert team.changed(ending) == ["one", "two"]
    assert (team.show(ending, "one"), team.show(ending, "two")) == ("one", "two")
    assert (len(team.model.requests), len(team.events(events.JobEnded))) == (requests, 1)
    assert_tidy(team)
