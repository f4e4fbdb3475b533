"""`callboard up`, as a process of its own, with agents that are Python functions."""

import os
import re
import signal
import subprocess
import sys
import termios
from contextlib import closing

import psutil
import pytest
from serving import environment, eventually
from up_runs import Project

from callboard.server.project.home import FOLDER

pytestmark = [pytest.mark.integration, pytest.mark.timeout(300)]  # each starts several processes

HANDLERS = """
import os
import signal
import time
from pathlib import Path
from callboard.actors.outcomes import FinalText

def note(session, message):
    with open("calls", "a") as calls:
        calls.write(f"{session.alias} {message.body}\\n")

def lead(session, message):
    note(session, message)
    print("chatter")
    session.once("model", lambda: session.charge(10, 0.5))
    return "led " + session.ask("worker", message.body).body

async def worker(session, message):
    note(session, message)
    await session.charge(5, 0.25)
    if message.body == "fail":
        raise ValueError("no model is called gpt-0")
    return message.body.upper()

def slow(session, message):
    session.once("model", lambda: session.charge(10, 0.5))
    note(session, message)
    while message.body.startswith("slow") and not Path("go").exists():
        if message.body != "slow and deaf":
            session.check()
        time.sleep(0.02)
    return f"did {message.body}"

def dies(session, message):
    def reach(point):
        if point == message.body and not message.redelivered:
            os.kill(os.getpid(), signal.SIGKILL)

    def model():
        reach("before the request")
        note(session, message)
        session.charge(10, 0.5)
        reach("after the charge")

    session.once("model", model)
    reach("after the step")
    return "did it"

def answers_early(session, message):
    session.send("worker", "afterwards", delay=0.3)
    return "early" if message.sender == "operator" else None

def quiet(session, message):
    note(session, message)

def asks(session, message):
    answers = []
    for command, timeout in (("rm \\x1b[2J[red]x", 60), ("late", 0.5), ("elsewhere", 60)):
        data = {"permission": {"tool": "Bash", "summary": command, "arguments": {}}}
        try:
            answers.append(session.ask("operator", command, data=data, timeout=timeout).body)
        except TimeoutError:
            answers.append("unanswered")
    answers.append(session.ask("operator", "Which colour?").body)
    return ",".join(answers)

def model_asks(session, message):
    if message.id != message.job:
        return FinalText(f"{message.sender} said: {message.body}")
    session.send("operator", "Half way.")
    session.send("operator", "Which colour?", question=True)
    return FinalText("I have asked")
"""
STAR = {"groups": {"team": {"topology": "star", "lead": "lead"}}}


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path, HANDLERS)) as project:
        yield project


def test_a_task_goes_to_the_lead_and_runs_anew_once_it_is_done(project):
    project.write(STAR, lead="lead", worker="worker")
    first = project.up("--task", "ship\tit").ends(0)
    assert first.output == "led SHIP\tIT\n"
    assert re.search(r"Console: http://127\.0\.0\.1:\d+/console \(", first.shown)
    assert f"{first.job} done: turns 3, tokens 15, cost 0.75." in first.shown
    second = project.up("--task", "ship\tit", "--json").ends(0).json
    assert second.pop("job") != first.job
    assert second == {
        "state": "done",
        "reason": None,
        "result": "led SHIP\tIT",
        "branch": None,
        "tests": None,
        "turns": 3,
        "tokens": 15,
        "cost": 0.75,
    }


def test_it_ends_with_the_job_and_not_with_its_answer(project):
    project.write(lead="answers_early", worker="quiet")
    assert project.up("--task", "x", "--to", "lead").ends(0).output == "early\n"
    assert project.calls == ["worker afterwards"]


def test_a_failed_job_says_why(project):
    project.write(worker="worker")
    up = project.up("--task", "fail", "--json").ends(1)
    assert (up.json["state"], up.json["reason"], up.json["result"]) == ("failed", "failed", None)
    assert "no model is called gpt-0" in up.shown.splitlines()[-2]


@pytest.mark.parametrize(("flag", "reason"), [("--budget", "budget"), ("--deadline", "deadline")])
def test_the_tasks_own_limit_ends_it(project, flag, reason):
    project.write(solo="slow")
    ended = project.up("--task", "slow", flag, "0.4", "--json").ends(1).json
    assert (ended["state"], ended["reason"]) == ("failed", reason)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_same_task_resumes_its_job(project, how):
    project.write(solo="slow")
    first = project.interrupted("--task", "slow", "--budget", "2", how=how)
    assert how == signal.SIGKILL or f"--continue --job {first.job}\n" in first.shown
    (project.folder / "go").touch()
    second = project.up("--task", "slow", "--budget", "9", "--json").ends(0)
    assert (second.json["job"], second.json["cost"]) == (first.job, 0.5)
    assert "is now cost 9 in all" in second.shown


@pytest.mark.parametrize(
    ("point", "requests"),
    [("before the request", 1), ("after the charge", 2), ("after the step", 1)],
)
def test_a_killed_job_costs_what_its_requests_did(project, point, requests):
    project.write(solo="dies")
    project.up("--task", point).ends(-signal.SIGKILL)
    ended = project.up("--task", point, "--json").ends(0).json
    assert (len(project.calls), ended["cost"]) == (requests, 0.5 * requests)


def test_an_agent_that_is_interrupted_while_it_asks_has_not_failed(project):
    project.write(STAR, lead="lead", worker="slow")
    first = project.up("--task", "slow")
    first.sees("worker: tokens")
    project.command("down")
    assert "dead letter" not in first.ends(1).shown
    (project.folder / "go").touch()
    ended = project.up("--task", "slow", "--json").ends(0).json
    assert (ended["job"], ended["result"], ended["cost"]) == (first.job, "led did slow", 1)


def test_a_total_that_is_already_spent_keeps_the_job_and_runs_nothing(project):
    project.write(solo="slow")
    project.interrupted("--task", "slow")
    ended = project.up("--task", "slow", "--budget", "0.5", "--json").ends(1).json
    assert (ended["state"], ended["reason"], len(project.calls)) == ("running", "budget", 1)


def test_a_second_signal_exits_at_once(project):
    project.write(solo="slow")
    up = project.up("--task", "slow and deaf")
    up.sees("so far")
    up.process.send_signal(signal.SIGINT)
    up.sees("Stopping")
    up.process.send_signal(signal.SIGINT)
    assert "Stopped at once" in up.ends(1).shown


def test_other_jobs_wait_for_a_plain_up_which_serves_the_operators_commands(project):
    project.write(solo="slow", second="quiet", third="quiet")
    first = project.interrupted("--task", "slow", "--to", "solo", how=signal.SIGTERM)
    (project.folder / "go").touch()
    other = project.up("--task", "other", "--to", "solo").ends(0)
    assert f'not run beside this task: {first.job} (to solo: "slow")' in other.shown
    assert project.calls == ["solo slow", "solo other"]

    plain = project.up()
    plain.sees(f"{first.job} has ended: done")
    assert project.command("start", "solo", "more", "--wait") == "did more\n"
    assert "callboard down" in project.up().ends(2).shown
    assert psutil.Process(plain.process.pid).memory_info().rss < 150e6
    project.command("down")
    assert plain.ends(0).output == ""


@pytest.mark.parametrize("whose", ["board", "worker"])
def test_a_spent_budget_keeps_the_job_for_a_higher_one(project, whose):
    def write(cost):
        budget = {"budget": {"cost": cost}}
        limit = budget if whose == "board" else {"sessions": {"worker": budget}}
        project.write(STAR | limit, lead="lead", worker="worker")

    write(0.5 if whose == "board" else 0)
    first = project.up("--task", "x", "--json").ends(1)
    spent_at_the_start = project.up("--task", "x", "--json").ends(1)
    for ended in (first.json, spent_at_the_start.json):
        assert (ended["job"], ended["state"], ended["reason"]) == (first.job, "running", "budget")
    write(5)
    ended = project.up("--task", "x", "--json").ends(0).json
    assert (ended["job"], ended["result"], ended["cost"]) == (first.job, "led X", 0.75)


def test_a_task_is_not_started_on_a_spent_budget(project):
    project.write({"budget": {"cost": 0}}, worker="worker")
    up = project.up("--task", "x", "--json").ends(1)
    assert (up.json["job"], up.json["reason"]) == (None, "budget")
    assert "Raise that in the file" in up.shown


def test_a_rolling_budget_is_waited_for(project):
    project.write(STAR | {"budget": {"cost": 0.5, "per_seconds": 2}}, lead="lead", worker="worker")
    up = project.up("--task", "x").ends(0)
    assert up.output == "led X\n"
    assert "s for it to free" in up.shown


def test_plain_lines_say_how_to_answer_from_another_shell(project):
    project.write(solo="asks")
    up = project.up("--task", "x", "--home", "elsewhere")
    for text in (r"rm \\x1b.*", "elsewhere", r"Which colour\?"):
        project.command(*up.sees(rf"\| .*{text}\n.*: callboard (send .*? --home \S+)\s")[1].split())
    assert up.ends(0).output == "yes,unanswered,yes,TEXT\n"
    assert "\x1b" not in up.shown


def test_a_terminal_asks_and_drops_the_questions_that_are_over(project):
    project.write(solo="asks")
    up = project.up("--task", "x", terminal=True)
    up.sees(r"/console#token=")
    up.sees(r"solo +.*waiting on operator")
    up.sees(r"\): Bash: rm \\x1b\[2J\[red\]x\s+.*Allow it")
    os.write(up.keys, b"n\x7fy\n")
    id = up.sees(r"solo \((m\d+)\): Bash: elsewhere")[1]
    os.write(up.keys, b"half typed")
    up.sees("half typed")
    project.command("send", "solo", "not that", "--reply-to", id)
    up.sees(f"no longer waits for an answer to {id}")
    up.sees("Your answer")
    os.write(up.keys, "grün\n".encode())
    assert up.ends(0).output == "yes,unanswered,not that,grün\n"
    assert "\x1b[2J" not in up.shown
    assert termios.tcgetattr(up.keys)[3] & termios.ECHO


def test_a_models_question_outlasts_a_stop_and_is_answered_at_a_terminal(project):
    project.write(solo="model_asks")
    up = project.up("--task", "x")
    up.sees(r"asks you .*\n.*Which colour\?\n.*To answer: .*\n.*--decline")
    up.process.send_signal(signal.SIGINT)
    up.ends(1)
    up = project.up("--task", "x", terminal=True)
    up.sees(r"Which colour\?\s+.*Your answer")
    os.write(up.keys, b"green\n")
    assert up.ends(0).output == "operator said: green\n"


def test_with_no_terminal_a_models_question_can_be_declined(project):
    project.write(solo="model_asks")
    up = project.up("--task", "x")
    project.command(*up.sees(r"with no answer: callboard (.*)\n")[1].split())
    assert "gave no answer" in up.ends(0).output


def test_an_agent_of_an_earlier_file_is_named_and_an_alias_with_a_token_is_refused(project):
    project.write(STAR, lead="lead", worker="worker")
    project.up("--task", "x").ends(0)
    project.write(worker="worker")
    assert "lead was run by an earlier file" in project.up("--task", "y").ends(0).shown
    project.command("token", "worker")
    assert "callboard token --revoke worker" in project.up().ends(2).shown


@pytest.mark.parametrize(
    ("agents", "arguments", "words"),
    [
        ({}, [], "has no agents"),
        ({"a": "quiet"}, ["missing.yaml"], "callboard init"),
        ({"a": "quiet"}, ["--budget", "1"], "give --task too"),
        ({"a": "quiet"}, ["--job", "m1"], "give --continue too"),
        ({"a": "quiet"}, ["--continue"], "no job to continue"),
        ({"a": "quiet"}, ["--task", " "], "--task is empty"),
        ({"a": "quiet"}, ["--task", "x", "--budget", "nan"], "--budget"),
        ({"a": "quiet"}, ["--task", "x", "--to", "b"], "give --to one of a"),
        ({"a": "quiet", "b": "quiet"}, ["--task", "x"], "with --to, one of a, b"),
        ({"a": "absent"}, [], "crew has no function absent"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(project, agents, arguments, words):
    project.write(**agents)
    assert words in project.up(*arguments).ends(2).shown
    assert os.listdir(project.folder / FOLDER) == [".gitignore"]


def test_a_missing_program_is_reported_once_for_all_its_agents(project):
    missing = {"run": "codex", "command": [str(project.folder / "no-codex")]}
    project.write(a=missing, b=missing)
    (line,) = project.up().ends(2).shown.splitlines()
    assert line.startswith("a, b: ")
    assert "no-codex" in line
    assert os.listdir(project.folder / FOLDER) == [".gitignore"]


@pytest.mark.parametrize("module", ["acp", "uvicorn"])
def test_a_missing_extra_is_named(project, module):
    project.write(a={"run": "claude"})
    code = f"import sys, callboard.cli; sys.modules[{module!r}] = None; callboard.cli.main(['up'])"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=project.folder, env=environment(), capture_output=True
    )
    assert done.returncode == 2
    assert b"pip install '.[agents]'" in done.stderr


def test_it_runs_a_schedule_for_as_long_as_it_is_up(project):
    often = {"cron": "* * * * * *", "to": "worker", "body": "tick"}
    project.write({"schedules": {"often": often}}, worker="worker")
    up = project.up()
    eventually(lambda: project.calls.count("worker tick") >= 2, "two of its jobs")
    up.process.terminate()
    up.ends(0)
