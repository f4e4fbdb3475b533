"""`callboard up` waits and goes on: questions, `--continue`, a second `up` and `notify`."""

import os
import re
import shlex
import signal
from contextlib import closing
from pathlib import Path

import pytest
import scripted_driver
from archiving import archive_now
from serving import eventually
from up_runs import Project

import callboard
from callboard.server.project.home import FOLDER, Home

pytestmark = [pytest.mark.integration, pytest.mark.timeout(300)]  # each starts several processes

HANDLERS = f"""
import asyncio
import json
import sys
import time
from pathlib import Path
from callboard.actors.outcomes import FinalText

def note(line):
    with open("calls", "a") as calls:
        calls.write(line + "\\n")

async def use_tools(program, prompt):
    from callboard.agents.driver import ToolUse
    mail = prompt["messages"]
    note(json.dumps(prompt))
    told = []
    for command in mail[-1]["body"].split(", "):
        use = ToolUse(name="Bash", summary=command, leaves_sandbox="curl" in command)
        if command.endswith(".py"):
            use = ToolUse(name="Edit", summary=command, diff="-old\\n+new\\n")
        permission = await program.listener.ask_permission(use)
        told.append(permission.reason or "granted")
        note(f"told {{command}}: {{told[-1]}}")
    return "; ".join(told)

def __getattr__(name):
    if name != "coder":
        raise AttributeError(name)
    sys.path.append({str(Path(scripted_driver.__file__).parent)!r})
    from scripted_driver import ScriptedAgent
    return ScriptedAgent(use_tools, permission_timeout=0.01)

def pays(session, message):
    for step in range(3):
        session.check()
        session.once("model", lambda step: (note(f"paid {{step}}"), session.charge(10, 1))[0], step)
    return f"did {{message.body}}"

def works(session, message):
    session.once("model", lambda: (session.charge(10, 0.5), note(message.body))[0])
    if message.body.startswith("ask"):
        return session.ask("operator", "Which colour?", timeout=None).body
    while message.body.startswith("slow") and not Path(message.body).exists():
        session.check()
        time.sleep(0.02)
    return f"did {{message.body}}"

async def awaits(session, message):
    return (await session.ask("operator", "Which colour?", timeout=None)).body

def model_asks(session, message):
    if message.id != message.job:
        return FinalText(f"{{message.sender}} said: {{message.body}}")
    session.send("operator", "Which colour?", question=True)
    return FinalText("I have asked")
"""


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path, HANDLERS)) as project:
        yield project


def agent(handler, **keys):
    return {"run": "python", "handler": f"crew:{handler}", "permission_timeout": 0.3, **keys}


def go_on(project, up, **words):
    """Runs the command that `up` has printed, with these words in place of those in capitals."""
    command = shlex.split(up.sees(r"To go on: callboard up (.*)")[1])
    return project.up(*(words.get(word, word) for word in command), "--json")


def told(project):
    return [line for line in project.calls if line.startswith("told")]


def has_begun(project, *bodies):
    eventually(lambda: set(bodies) <= set(project.calls), f"the start of {bodies}")


def finish(project, body):
    (project.folder / body).touch()


def test_an_unanswered_permission_keeps_the_job_and_yes_grants_that_use_once(project):
    project.write(api=agent("coder"))
    first = project.up("--task", "rm a, rm a, curl x", "--json").ends(1)
    assert (first.json["state"], first.json["reason"], told(project)) == ("running", "question", [])

    second = go_on(project, first).ends(1)
    assert (second.json["reason"], told(project)) == ("question", ["told rm a: granted"])
    assert "make exactly the same call again" in project.calls[1]

    third = project.up("--continue", "--task", "yes, always").ends(1)
    assert "This leaves the sandbox" in third.shown
    last = project.up("--continue", "--task", "not from here").ends(0)
    assert last.output == "granted; granted; The operator refused, saying: not from here\n"
    assert len(project.calls) - len(told(project)) == 4  # one turn in each run

    again = project.up("--continue").ends(0)
    refused = again.sees(r"(?s)Permissions that were refused:\n(.*)")[1].splitlines()
    assert refused == ["  api: Bash: curl x (The operator refused, saying: not from here)"]
    assert callboard.replay(Home(project.folder / FOLDER).log).ok


def test_outside_a_task_an_unanswered_permission_is_refused(project):
    project.write(api=agent("coder"))
    project.up().sees("Running api")
    assert "did not answer" in project.command("start", "api", "rm a", "--wait")


def test_a_terminal_shows_the_diff_and_the_rule_and_outwaits_every_timeout(project):
    project.write(api=agent("coder", permission_timeout=0.01, timeout=3), other=agent("works"))
    up = project.up("--task", "a.py, a.py, curl x", "--to", "api", terminal=True)
    up.sees(r'(?s)\| -old\s.*\| \+new\s.*"always" allows api any edit of a.py, for this job')
    up.sees(r"Allow it\? y, always, n")
    # A later job's deadline shows that the turn's own time would have run out.
    project.up("--task", "slow", "--to", "other", "--deadline", "3").ends(1)
    os.write(up.keys, b"always\n")
    up.sees(r"Allow it outside the sandbox\?")
    os.write(up.keys, b"yes but later\n")
    assert up.ends(0).output == "granted; granted; The operator refused, saying: yes but later\n"


@pytest.mark.parametrize(
    ("handler", "result"),
    [("works", "green"), ("awaits", "green"), ("model_asks", "operator said: green")],
)
def test_continue_answers_the_open_question(project, handler, result):
    project.write(solo=agent(handler))
    first = project.up("--task", "ask").ends(1)
    assert re.search(r"stopped \(question\).*\n +\| Which colour\?", first.shown)
    ended = go_on(project, first, ANSWER="green").ends(0).json
    assert (ended["job"], ended["result"]) == (first.job, result)


def test_a_spent_budget_goes_on_with_a_larger_total_and_pays_for_nothing_twice(project):
    project.write(solo="pays")
    first = project.up("--task", "x", "--budget", "1").ends(1)
    same = project.up("--task", "x", "--budget", "1", "--json").ends(1).json
    assert (same["job"], same["reason"], same["cost"]) == (first.job, "budget", 1)
    more = project.up("--task", "x", "--budget", "2", "--json").ends(1)
    assert (more.json["job"], more.json["cost"]) == (first.job, 2)
    ended = go_on(project, more, COST="4").ends(0).json
    assert (ended["job"], ended["result"], ended["cost"]) == (first.job, "did x", 3)
    assert project.calls == ["paid 0", "paid 1", "paid 2"]


def test_continue_finds_a_job_that_is_in_the_archive(project):
    project.write(solo="pays")
    first = project.up("--task", "x").ends(0)
    project.up("--task", "y").ends(0)
    with callboard.Runtime(log=Home(project.folder / FOLDER).log) as board:
        archive_now(board)
    ended = project.up("--continue", "--job", first.job, "--json").ends(0).json
    assert (ended["job"], ended["result"], ended["cost"]) == (first.job, "did x", 3)


def test_the_same_command_keeps_a_raised_budget_and_another_lowers_it(project):
    def stop_at_its_question(*options):
        return project.up("--task", "ask", *options).ends(1)

    project.write(solo=agent("works"))
    first = stop_at_its_question("--budget", "5")
    project.up("--continue", "--budget", "10").ends(1)
    again = stop_at_its_question("--budget", "5")
    assert f"{first.job} was raised to cost 10, and stays so" in again.shown
    assert "is now cost" not in again.shown
    assert "is now cost 3 in all" in stop_at_its_question("--budget", "3").shown


@pytest.mark.parametrize("whose", ["job_budget", "budget"])
def test_a_terminal_takes_a_new_total(project, whose):
    project.write({whose: {"cost": 1}}, solo="pays")
    up = project.up("--task", "x", "--json", terminal=True)
    up.sees(r"is spent: cost 1 so far\.\s+.*A new total")
    os.write(up.keys, b"1\n")
    up.sees(r"(?s)Give a number above 1.*A new total")
    eventually(lambda: os.write(up.keys, b"$2\n") and "answered: $2" in up.shown, "the answer")
    up.sees(r"is spent: cost 2 so far\.\s+.*A new total")
    os.write(up.keys, b"n\n")
    assert (up.ends(1).json["reason"], up.json["cost"]) == ("budget", 2)
    assert project.calls == ["paid 0", "paid 1"]


def test_a_follow_up_joins_an_unfinished_job_and_follows_one_that_is_done(project):
    project.write(solo="works", other="works")
    first = project.up("--task", "slow", "--to", "solo")
    has_begun(project, "slow")
    project.command("cancel", first.job)
    first.ends(1)
    finish(project, "slow")
    ended = project.up("--continue", "--task", "and docs", "--json").ends(0).json
    assert (ended["job"], ended["cost"]) == (first.job, 1)
    later = project.up("--continue", "--job", first.job, "--task", "more", "--json").ends(0)
    assert f"at solo. It follows up {first.job}" in later.shown
    assert (later.json["result"], later.json["cost"]) == ("did more", 0.5)
    assert project.calls == ["slow", "and docs", "more"]
    assert "no job 'm999'" in project.up("--continue", "--job", "m999").ends(2).shown


def test_two_that_start_at_once_share_a_board_and_the_same_text_is_one_job(project):
    project.write(solo=agent("works", concurrency=2))
    a, twin, b = (project.up("--task", text, "--json") for text in ("slow a", "slow a", "slow b"))
    has_begun(project, "slow a", "slow b")
    assert a.job == twin.job != b.job
    finish(project, "slow a"), finish(project, "slow b")
    results = [(up.ends(0).json["result"], up.json["cost"]) for up in (a, twin, b)]
    assert results == [("did slow a", 0.5), ("did slow a", 0.5), ("did slow b", 0.5)]
    assert len(project.calls) == 2


def test_a_job_that_waits_for_a_person_makes_room_and_each_up_has_its_own_result(project):
    project.write(solo=agent("works"), busy=agent("works"))
    host = project.up("--task", "slow", "--to", "busy")
    has_begun(project, "slow")
    asking = project.up("--task", "ask", "--to", "solo", "--json").ends(1)
    assert asking.json["reason"] == "question"
    other = project.up("--task", "slow too", "--to", "solo")
    has_begun(project, "slow too")
    assert "busy: " not in other.shown
    other.process.send_signal(signal.SIGINT)
    assert "stopped (interrupted)" in other.ends(1).shown
    assert go_on(project, asking, ANSWER="red").ends(0).json["result"] == "red"

    (project.folder / "other.yaml").write_text((project.folder / "team.yaml").read_text())
    refused = project.up("other.yaml", "--task", "x", "--to", "solo").ends(2).shown
    assert ("another file" in refused, "--home" in refused) == (True, False)

    killed = go_on(project, other)
    killed.sees("Resuming")
    killed.process.kill()
    finish(project, "slow")
    host.sees(f"Staying for {other.job}")
    finish(project, "slow too")
    assert host.ends(0).output == "did slow\n"
    assert f"{other.job} has ended: done" in host.shown


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL, signal.SIGTERM])
def test_the_second_takes_over_from_the_first_unless_both_are_told_to_stop(project, how):
    project.write(solo=agent("works", concurrency=2))
    host = project.up("--task", "slow a")
    has_begun(project, "slow a")
    guest = project.up("--task", "slow b", "--json")
    has_begun(project, "slow b")
    job = guest.job
    host.process.send_signal(how)
    host.ends(-how if how == signal.SIGKILL else 1)
    finish(project, "slow b")
    ended = guest.ends(1 if how == signal.SIGTERM else 0).json
    state = "running" if how == signal.SIGTERM else "done"
    assert (ended["job"], ended["state"], ended["cost"]) == (job, state, 0.5)


def test_a_second_up_asks_at_its_own_terminal_and_does_not_keep_the_first(project):
    project.write(solo=agent("works", concurrency=3))
    host = project.up("--task", "slow")
    has_begun(project, "slow")
    early = project.up("--task", "ask early", terminal=True)
    early.sees("Your answer")
    os.write(early.keys, b"red\n")
    assert early.ends(0).output == "red\n"
    late = project.up("--task", "ask late", terminal=True)
    late.sees("Your answer")
    finish(project, "slow")
    host.ends(0)
    late.sees(r"(?s)this one goes on with.*asks you.*Your answer")
    os.write(late.keys, b"blue\n")
    assert late.ends(0).output == "blue\n"


def test_notify_gets_one_harmless_line_and_can_neither_hold_nor_fail_the_run(project):
    script = 'printf "%s|%s\\n" "$1" "$2" >> told; while test -d held; do sleep 0.1; done; exit 3'
    (project.folder / "tell.sh").write_text(script)
    (held := project.folder / "held").mkdir()
    project.write({"notify": "sh tell.sh s3cret-topic"}, api=agent("coder"))
    try:
        first = project.up("--task", "$(touch pwned)\n`touch pwned`").ends(1)
        go_on(project, first).ends(0)
    finally:
        held.rmdir()
    path = project.folder / "told"
    eventually(lambda: path.exists() and len(path.read_text().splitlines()) == 2, "both lines")
    assert path.read_text().splitlines() == [
        f"s3cret-topic|{first.job} waits for you. api asks: may I use Bash: "
        "$(touch pwned) `touch pwned`",
        f"s3cret-topic|{first.job} has ended: done, cost 0.0000",
    ]
    assert not (project.folder / "pwned").exists()
    assert not any(b"s3cret" in file.read_bytes() for file in (project.folder / FOLDER).iterdir())
