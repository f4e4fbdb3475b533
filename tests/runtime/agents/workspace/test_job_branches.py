"""A job's branch, from its first turn to its end, with real git and a scripted program."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path
from threading import Barrier, Event

import pytest
from coders import Coders, said, write
from hosting import PATIENCE
from repositories import commit, git

from callboard import CallboardError, JobFailed, events, read_log, replay
from callboard.agents.driver import ToolUse
from callboard.agents.workspace import due_tests, project
from callboard.api.session import operations_of
from callboard.core.engine.drivers.threads import drive


def failure_of(job):
    with pytest.raises(JobFailed) as failed:
        job.result(PATIENCE)
    return failed.value


def test_a_team_delivers_one_tested_branch_and_leaves_the_checkout_alone(repo, tmp_path):
    async def lead(folder, prompt, program):
        if said(prompt) == "go":
            write(folder, plan="the plan")
            assert (sent := await program.call("peer_send", to="api", message="build it"))["ok"], (
                sent
            )
            await asyncio.to_thread(built.wait, PATIENCE)
            return "asked"
        assert (folder / "api").read_text() == "the plan, built"
        told.update(prompt["job"])
        return "all built"

    def api(folder, prompt):
        write(folder, api=(folder / "plan").read_text() + ", built")
        built.set()

    write(repo, draft="mine")
    told, built, index = {}, Event(), (repo / ".git/index").read_bytes()
    with Coders(repo, tmp_path / "b.db", test="cat api") as team:
        team.add("lead", lead), team.add("api", api)
        job = team.run("lead", budget={"cost": 5})
        status, closed = job.status(), team.closed(job)
        assert (job.result(0).body, status.tests) == ("all built", "passed")
        assert team.files(job) == {"src/app.py", "plan", "api"}
        assert "+the plan, built" in closed.diff
        assert "2 files changed" in closed.diffstat
        assert all(run.closed for agent in team.agents.values() for run in agent.runs)
    assert (told["branch"], told["test"]) == (status.branch, "cat api")
    assert told["budget_left"] == {"cost": 5}
    assert git(repo, *told["see_diff"].split()[1:]) == closed.diff
    assert (repo / ".git/index").read_bytes() == index
    assert git(repo, "status", "--porcelain", "--branch") == "## main\n?? draft"
    assert os.listdir(repo / ".callboard-worktrees") == []
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert replay(tmp_path / "b.db").ok


def test_red_tests_go_back_and_then_fail_the_job(repo):
    def coder(folder, prompt):
        write(folder, code="good" if "wrong: fixable" in said(prompt) else said(prompt)[:7])

    with Coders(repo, test='grep -q good code || { echo "wrong: $(cat code)"; exit 1; }') as team:
        team.add("coder", coder)
        assert team.run("coder", "fixable").status().tests == "passed"
        job = team.board.operator.start("coder", "beyond repair")
        assert (failure_of(job).reason, job.status().tests) == ("tests_failed", "failed")


def test_a_job_that_changed_nothing_runs_no_test(repo):
    with Coders(repo, test="false") as team:
        team.add("coder", lambda *_: "nothing to do")
        job = team.run("coder")
        assert (job.status().tests, team.closed(job).commit) == (None, "")
        assert "changed nothing" in team.watch.wait(events.TestsEnded).detail


def test_work_that_git_ignores_is_kept_and_what_tools_made_is_not(repo):
    def coder(folder, prompt):
        (folder / "out").mkdir()
        write(folder, **{"out/report.md": "findings", "out/a.pyc": "x", ".coverage": "x"})

    write(repo, **{".gitignore": "out\n.coverage\nmade\n"})
    git(repo, "add", "."), git(repo, "commit", "-m", "Ignore")
    with chdir(repo), Coders(repo, setup="touch made") as team:
        team.add("coder", coder)
        diffstat = team.closed(team.run("coder")).diffstat
    kept = Path(diffstat.removeprefix("Ignored by git, and kept: "))
    assert [(p.name, p.read_text()) for p in kept.rglob("*.*")] == [("report.md", "findings")]
    assert os.listdir(kept) == ["out"]


def test_two_jobs_run_at_once_and_share_nothing(repo):
    def coder(folder, prompt):
        write(folder, **{said(prompt): "x"})
        both.wait()

    both = Barrier(2, timeout=PATIENCE)
    with Coders(repo) as team:
        team.add("coder", coder)
        jobs = {name: team.board.operator.start("coder", name) for name in "ab"}
        for name, job in jobs.items():
            job.result(PATIENCE)
            assert team.files(job) == {"src/app.py", name}


def test_a_branch_starts_where_head_was_as_its_job_started(repo):
    def lead(session, message):
        go_on.wait(PATIENCE)
        session.start("coder", "one").result()
        return session.start("coder", "two").result().body

    go_on = Event()
    with Coders(repo) as team:
        coder = team.add("coder", lambda folder, prompt: write(folder, **{said(prompt): "x"}))
        team.board.join("lead", on_message=lead)
        job = team.board.operator.start("lead", "go")
        team.watch.wait(events.StateChanged)
        commit(repo, "later")
        go_on.set()
        job.result(PATIENCE)
        assert (team.files(job), len(coder.runs)) == ({"src/app.py", "one", "two"}, 1)
        assert "test again after a merge" in team.closed(job).diffstat
        assert "later" in team.files(next_job := team.run("coder"))
        assert "test again" not in team.closed(next_job).diffstat


def test_a_retry_and_a_follow_up_have_the_branch_and_the_conversation(repo):
    async def coder(folder, prompt, program):
        if said(prompt) == "go" and not (folder / "half").exists():
            write(folder, half="done")
            begun.set()
            await asyncio.Event().wait()
        write(folder, **{said(prompt): "x"})
        return "ok"

    begun = Event()
    with Coders(repo) as team:
        agent = team.add("coder", coder)
        job = team.board.operator.start("coder", "go")
        assert begun.wait(PATIENCE)
        job.cancel()
        kept = team.closed(job).diffstat.removeprefix("Not merged, and kept: ")
        assert (git(repo, "show", f"{kept}:half"), team.files(job)) == ("done", {"src/app.py"})
        job.retry()
        job.result(PATIENCE)
        operator, branch = operations_of(team.board.operator), job.status().branch
        more = team.board.job(drive(operator.start_on_branch(branch, "coder", "more")).id)
        more.result(PATIENCE)
        assert team.files(more) == {"src/app.py", "half", "go", "more"}
        team.run("coder", "other")
        assert {run.resumed for run in agent.runs[1:-1]} == {"c1"}
        assert agent.runs[-1].resumed is None


def test_a_follow_up_to_a_branch_that_was_merged_starts_from_head(repo):
    with Coders(repo) as team:
        team.add("coder", lambda folder, prompt: write(folder, **{said(prompt): "x"}))
        git(repo, "merge", branch := team.run("coder", "one").status().branch)
        commit(repo, "later")
        start = operations_of(team.board.operator).start_on_branch(branch, "coder", "two")
        more = team.board.job(drive(start).id)
        assert "1 file changed" in team.closed(more).diffstat
        assert team.files(more) == {"src/app.py", "one", "later", "two"}


def test_mail_outside_any_job_has_a_branch_that_outlives_the_board(repo, tmp_path):
    def coder(folder, prompt):
        write(folder, **{said(prompt): "x"})
        return " ".join([prompt["job"]["branch"], *sorted(os.listdir(folder))])

    def ask(body):
        with Coders(repo, tmp_path / "b.db") as team:
            team.add("coder", coder)
            return team.board.operator.ask("coder", body).body.split()

    branch = ask("one")[0]
    assert ask("two") == [branch, ".git", "one", "src", "two"]
    git(repo, "merge", branch)
    commit(repo, "later")
    assert "later" in ask("three")


def test_steer_mail_of_no_job_joins_the_turn_in_a_worktree(repo):
    async def coder(folder, prompt, program):
        return said(await program.steered.get())

    with Coders(repo) as team:
        agent = team.add("coder", coder)
        job = team.board.operator.start("coder", "go")
        agent.next_prompt()
        team.board.operator.send("coder", "use sqlite", mode="steer")
        assert (job.result(PATIENCE).body, len(agent.runs)) == ("use sqlite", 1)


def clashing(team, mend):
    """`late` starts from the same commit as `early`, and ends after it."""

    def early(folder, prompt):
        assert begun.wait(PATIENCE)
        write(folder, shared="early\n")

    def late(folder, prompt):
        if (folder / "shared").exists():
            return mend(folder, prompt)
        begun.set()
        assert merged.wait(PATIENCE)
        write(folder, shared="late\n")
        return "too soon"

    def lead(session, message):
        if message.sender == "operator":
            session.send("late", "go")
            session.ask("early", "go")
            merged.set()
            return "all done"
        heard.append(message.body)
        return None

    begun, merged, heard = Event(), Event(), []
    team.add("early", early), team.add("late", late)
    team.board.join("lead", on_message=lead)
    return team.board.operator.start("lead", "go"), heard


def test_a_conflict_goes_back_before_the_final_text_reaches_anyone(repo):
    def mend(folder, prompt):
        (notice,) = prompt["messages"]
        assert '["shared"]' in notice["body"]
        assert notice["final_text_reaches"] == ["lead"]
        assert (folder / "shared").read_text().startswith("<<<<<<< your-work\nlate\n=======")
        write(folder, shared="both\n")
        return "mended"

    with Coders(repo) as team:
        job, heard = clashing(team, mend)
        team.closed(job)
        assert (job.status().state, heard, team.show(job, "shared")) == ("done", ["mended"], "both")
        assert "<<<" not in git(repo, "log", "-p", "-m", job.status().branch)


def test_markers_that_stay_fail_the_job_and_its_retry(repo):
    with Coders(repo) as team:
        job, heard = clashing(team, lambda *_: "it is fine")
        closed = team.closed(job)
        assert (job.status().reason, team.show(job, "shared")) == ("conflict", "early")
        assert "after 3 tries" in heard[0]
        kept = closed.diffstat.rpartition("kept: ")[2]
        assert kept in job.status().detail
        assert "late" in git(repo, "show", f"{kept}:shared")
        job.retry()
        team.closed(job, times=2)
        assert job.status().reason == "conflict"


def test_a_send_waits_until_the_senders_work_merges(repo):
    async def coder(folder, prompt, program):
        write(folder, code="<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n")
        refused = await program.call("peer_send", to="peer", message="first")
        write(folder, code="a")
        await program.call("peer_send", to="peer", message="second")
        return refused["error"]

    with Coders(repo) as team:
        team.add("coder", coder)
        peer = team.board.join("peer")
        job = team.board.operator.start("coder", "go")
        (message,) = peer.inbox(PATIENCE)
        assert (message.body, team.show(job, "code")) == ("second", "a")
        peer.ack(message)
        assert '["code"]' in job.result(PATIENCE).body


def test_setup_and_copies_serve_each_worktree_and_are_never_committed(repo, tmp_path, monkeypatch):
    def coder(folder, prompt):
        assert (folder / "made").read_text() == "src/app.py\n"
        write(folder, work="x", **{"src/app.py": "changed"})
        git(folder, "add", "-A"), git(folder, "commit", "-m", "everything")

    commit(repo, "uv.lock")
    write(repo, **{".env": "DB_PASSWORD=hunter2hunter2\n"})
    monkeypatch.setenv("VIRTUAL_ENV", str(repo / ".venv"))
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin:{os.environ['PATH']}")
    monkeypatch.chdir(repo)
    setup = (
        'echo "$(cat src/app.py)$VIRTUAL_ENV" > made; mkdir env; echo 1 > env/x; '
        f'echo 2 >> uv.lock; echo "$PATH" >> {tmp_path}/runs'
    )
    test = "grep -q src/app.py made && grep -q changed src/app.py && cat .env env/x"
    with Coders(repo, setup=setup, copy=[".env"], test=test) as team:
        agent = team.add("coder", coder)
        job = team.run("coder")
        assert "DB_PASSWORD=$DB_PASSWORD" in team.watch.wait(events.TestsEnded).detail
        touched = git(repo, "log", "--format=", "--name-only", f"main..{job.status().branch}")
    assert touched.split() == ["src/app.py", "work"]
    runs = (tmp_path / "runs").read_text()
    assert len(runs.splitlines()) == 2
    assert f"{repo}/.venv" not in runs + str(agent.runs[0].settings.env.values())


SECRET = "s3cr3t-4f9a1c77"
COPIES = {
    ".env": f"AUTH_URL=http://localhost:80\nDEV_KEY=src/app.py\nAPI_KEY={SECRET} # mine\n",
    "url.env": f"export DB='postgres://me:{SECRET}@db/app'\n",
    ".npmrc": f"//registry.npmjs.org/:_authToken={SECRET}\n",
    "keys/a.json": f'{{"id": "one", "client_secret": "{SECRET}"}}',
    "secrets.yml": f"db:\n  password: {SECRET}\n",
    "master.key": f"{SECRET}\n",
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copied_secret_goes_back_and_is_in_no_commit_log_or_report(repo, tmp_path, copy):
    async def coder(folder, prompt, program):
        text = (folder / copy).read_text()
        if said(prompt) == "go":
            write(folder, example=f"# Edit this.\n{text}")
            await program.listener.tool_called(ToolUse(name="Bash", summary=f"echo {SECRET}"))
        else:
            assert '"example" has the value of' in said(prompt)
            write(folder, example=text.replace(SECRET, "yours"))
        return f"It was {SECRET}"

    (repo / "keys").mkdir()
    write(repo, **{copy: COPIES[copy]})
    log, report = tmp_path / "b.db", tmp_path / "report.html"
    with chdir(repo), Coders(repo, log, copy=[copy.split("/")[0]], test=f"cat {copy}") as team:
        team.add("coder", coder)
        job = team.run("coder")
        assert "yours" in team.show(job, "example")
    assert SECRET not in git(repo, "log", "--all", "-p")
    assert SECRET not in repr(list(read_log(log)))
    subprocess.run([sys.executable, "-m", "callboard", "report", log, "-o", report], check=True)
    assert "It was $" in report.read_text()
    assert SECRET not in report.read_text()


def test_a_secret_that_stays_fails_the_job_with_its_name(repo, monkeypatch):
    def lead(session, message):
        with suppress(CallboardError):
            session.ask("coder", "go")
        return "all done"

    monkeypatch.setenv("DEPLOY_TOKEN", SECRET)
    with Coders(repo) as team:
        team.add("coder", lambda folder, _: write(folder, code=SECRET))
        team.board.join("lead", on_message=lead)
        job = team.board.operator.start("lead", "go")
        team.closed(job)
        assert "code has the value of DEPLOY_TOKEN" in job.status().detail
        assert team.files(job) == {"src/app.py"}


@pytest.mark.parametrize(("answer", "installed"), [("yes", "new"), ("no", "package.json")])
def test_setup_runs_on_a_changed_manifest_only_if_the_operator_agrees(repo, answer, installed):
    commit(repo, "package.json")
    with Coders(repo, setup="cp package.json installed", test="cat installed") as team:
        team.add("coder", lambda folder, _: write(folder, **{"package.json": "new"}))
        job = team.board.operator.start("coder", "go")
        (question,) = team.board.operator.inbox(PATIENCE)
        assert "+new" in question.data["permission"]["diff"]
        team.board.operator.send("coder", answer, reply_to=question)
        job.result(PATIENCE)
        detail = team.watch.wait(events.TestsEnded).detail
        assert detail.endswith(f"$ cat installed\n{installed}")
        assert ("was not run again" in detail) == (answer == "no")


def test_a_failing_setup_is_the_reason_and_costs_no_request(repo):
    with Coders(repo, setup="seq 1000; echo no such index; exit 3") as team:
        agent = team.add("coder", lambda *_: None)
        detail = failure_of(team.board.operator.start("coder", "go")).detail
        assert "exited 3" in detail
        assert "no such index" in detail
        assert not agent.runs


@pytest.mark.parametrize("answer", ["yes", "no"])
def test_with_no_sandbox_the_operator_is_asked_first(repo, tmp_path, monkeypatch, answer):
    monkeypatch.setattr(due_tests, "why_no_sandbox", lambda: "there is none")
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2hunter2")
    with Coders(repo, test=f"touch {tmp_path}/ran$DEPLOY_TOKEN") as team:
        team.add("coder", lambda folder, _: write(folder, a="x"))
        job = team.board.operator.start("coder", "go")
        team.board.operator.send("coder", answer, reply_to=team.board.operator.inbox(PATIENCE)[0])
        team.closed(job)
        assert (job.status().state == "done") == (tmp_path / "ran").exists() == (answer == "yes")


def test_tests_that_hang_fail(repo, monkeypatch):
    monkeypatch.setattr(project, "MOST_SECONDS", 0.2)
    with Coders(repo, test="sleep 1000") as team:
        team.add("coder", lambda folder, _: write(folder, a="x"))
        assert "stopped after" in failure_of(team.board.operator.start("coder", "go")).detail


def test_a_lead_with_no_worktree_is_told_where_the_work_is(repo):
    async def lead(folder, prompt, program):
        if said(prompt) == "go":
            await program.call("peer_send", to="coder", message="build")
        return "ok"

    with Coders(repo, test="true") as team:
        agent = team.add("lead", lead, worktree=False)
        team.add("coder", lambda folder, _: write(folder, built="x"))
        job = team.run("lead", budget={"turns": 10})
        first, second = (agent.next_prompt()["job"] for _ in range(2))
        assert (first["test"], "branch" in first) == ("true", False)
        assert second["branch"] == job.status().branch
        assert "built" in second["changed"]
        assert second["budget_left"]["turns"] < first["budget_left"]["turns"]


def test_a_branch_that_the_user_has_checked_out_is_not_moved(repo):
    def coder(folder, prompt):
        git(repo, "switch", prompt["job"]["branch"])
        write(folder, a="x")

    with Coders(repo) as team:
        team.add("coder", coder)
        job = team.board.operator.start("coder", "go")
        assert "git switch --detach" in failure_of(job).detail
        assert "Not merged, and kept" in team.closed(job).diffstat
    assert git(repo, "rev-parse", "HEAD") == git(repo, "rev-parse", "main")


def test_a_project_in_a_subfolder_works_and_is_tested_there(repo, monkeypatch):
    def coder(folder, prompt):
        write(folder, built=(folder / ".env").read_text().replace("KEY", "name"))

    write(repo / "src", **{".env": "KEY=1"})
    monkeypatch.chdir(repo / "src")
    workspace = {"setup": "cp app.py made", "copy": [".env"], "test": "cat made built .env"}
    with Coders(repo, **workspace) as team:
        team.add("coder", coder, cwd=repo / "src")
        job = team.run("coder")
        assert (job.status().tests, team.files(job)) == ("passed", {"src/app.py", "src/built"})


@pytest.mark.parametrize("has_sandbox", [True, False])
def test_an_editable_install_of_the_checkout_does_not_stand_in_for_the_branch(
    repo, monkeypatch, has_sandbox
):
    write(repo, **{"src/app.py": "print('the checkout')"})
    git(repo, "commit", "-am", "Print")
    venv = repo / ".git/venv"  # which the sandbox shows, as it does not the rest of /tmp
    subprocess.run(
        [os.path.realpath(sys.executable), "-m", "venv", "--without-pip", venv], check=True
    )
    write(next(venv.glob("lib/*/site-packages")), **{"app.pth": str(repo / "src")})
    if not has_sandbox:
        monkeypatch.setattr(due_tests, "why_no_sandbox", lambda: "there is none")
    monkeypatch.chdir(repo)
    with Coders(repo, test=f"'{venv}/bin/python' -c 'import app'") as team:
        team.add("coder", lambda folder, _: write(folder, **{"src/app.py": "print('the branch')"}))
        team.board.operator.start("coder", "go")
        if not has_sandbox:
            (question,) = team.board.operator.inbox(PATIENCE)
            team.board.operator.send("coder", "yes", reply_to=question)
        assert team.watch.wait(events.TestsEnded).detail.endswith("\nthe branch")


def test_a_retry_after_the_branch_was_deleted_starts_from_head(repo):
    def lead(session, message):
        team.watch.wait(events.StateChanged)  # where HEAD was is noted
        return session.ask("coder", "go").body

    def coder(folder, prompt):
        write(folder, **{"two" if (folder / "later").exists() else "one": "x"})

    with Coders(repo, test="cat two") as team:
        team.add("coder", coder)
        team.board.join("lead", on_message=lead)
        job = team.board.operator.start("lead", "go")
        team.closed(job)
        git(repo, "merge", branch := job.status().branch), git(repo, "branch", "-d", branch)
        commit(repo, "later")
        job.retry()
        team.closed(job, times=2)
        assert {"one", "later"} <= team.files(job)


def test_worktrees_that_are_deleted_between_turns_come_back(repo):
    def lead(session, message):
        session.ask("coder", "one")
        shutil.rmtree(repo / ".callboard-worktrees")
        return session.ask("coder", "two").body

    with Coders(repo, test="cat one two") as team:
        team.add("coder", lambda folder, prompt: write(folder, **{said(prompt): "x"}))
        team.board.join("lead", on_message=lead)
        assert team.run("lead").status().tests == "passed"
