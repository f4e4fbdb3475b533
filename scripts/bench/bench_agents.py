"""What `callboard up` adds to Claude Code and Codex: time before the model is called, and memory.

It runs the tests' pinned programs against their scripted model, so it needs them installed, and
CALLBOARD_TEST_AGENTS set, as in .ci/run.
"""

import json
import os
import queue
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from harness import Figure, Plan, Result, WrongResult, expect

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "support"))

from model_api import Say
from real_agents import PATIENCE
from real_teams import Team, Up

from callboard.server.project.tokens import Kind

RUN = {"claude-1": "claude", "claude-2": "claude", "codex-1": "codex"}
NAMES = {"claude": "Claude Code", "codex": "Codex"}
SETTINGS = "limits.rate_per_minute 10^6"


class BareProgram:
    """A program on two pipes, with no callboard and no MCP server."""

    def __init__(self, team: Team, alias: str, *arguments: str) -> None:
        program = team.programs[alias]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = team.enter_context(
            subprocess.Popen(
                [program.path, *arguments], env=program.environment, cwd=team.folder, **pipes
            )
        )

    def write(self, **frame: object) -> None:
        self._process.stdin.write(json.dumps(frame).encode() + b"\n")
        self._process.stdin.flush()

    def read_until(self, key: str, value: object) -> dict:
        for line in self._process.stdout:
            if (frame := json.loads(line)).get(key) == value:
                return frame
        raise WrongResult(f"{self._process.args[0]} ended early")


def bare_claude(team: Team, alias: str) -> Callable[[str], None]:
    formats = "--input-format=stream-json", "--output-format=stream-json"
    program = BareProgram(team, alias, "--print", "--verbose", *formats)

    def turn(text: str) -> None:
        program.write(type="user", message={"role": "user", "content": text})
        program.read_until("type", "result")

    return turn


def bare_codex(team: Team, alias: str) -> Callable[[str], None]:
    program = BareProgram(team, alias, "app-server")
    program.write(id=1, method="initialize", params={"clientInfo": {"name": "b", "version": "1"}})
    program.read_until("id", 1)
    program.write(method="initialized")
    program.write(id=2, method="thread/start", params={})
    thread = program.read_until("id", 2)["result"]["thread"]["id"]

    def turn(text: str) -> None:
        input = [{"type": "text", "text": text}]
        program.write(id=text, method="turn/start", params={"threadId": thread, "input": input})
        program.read_until("method", "turn/completed")

    return turn


def through_up(up: Up, token: str, alias: str, text: str) -> None:
    up.call(token, "peer_send", to=alias, message=text, new_thread=True)
    page = up.call(token, "peer_inbox", wait=30)
    expect("the answer", [each["body"] for each in page["messages"]], ["done"])
    up.call(token, "peer_inbox", ack=page["cursor"])


def milliseconds(turn: Callable[[str], None], arrivals: queue.Queue, turns: int) -> float:
    samples = []
    for _ in range(turns):
        text, sent = f"mail {time.time_ns()}", time.perf_counter()
        turn(text)
        arrived, request = arrivals.get(timeout=PATIENCE)
        expect("the mail is in the request", text in request.prompt, True)
        samples.append(1000 * (arrived - sent))
    return statistics.median(samples)


def megabytes(up: Up) -> float:
    own = psutil.Process(up.process.pid)
    watchdogs = [each for each in own.children() if "callboard-watchdog" in each.cmdline()]
    expect("watchdogs", len(watchdogs), len(RUN))
    return sum(each.memory_info().rss for each in (own, *watchdogs)) / 1e6


def measure(plan: Plan) -> Iterator[Result]:
    if not os.environ.get("CALLBOARD_TEST_AGENTS"):
        raise WrongResult("install the programs and set CALLBOARD_TEST_AGENTS, as .ci/run does")
    arrivals: queue.Queue = queue.Queue()

    def answer(request: object) -> Say:
        arrivals.put((time.perf_counter(), request))
        return Say("done")

    with TemporaryDirectory() as folder, Team(Path(folder).resolve()) as team:
        team.model.script = answer
        for alias, run in RUN.items():
            team.add(alias, run, groups=["team"], model="gpt-5" if run == "codex" else "sonnet")
        team.configure(limits={"rate_per_minute": 10**6})
        up = team.up()
        up.await_text("Running")
        token = up.tokens.issue("sender", Kind.AGENT, groups=["team"])
        turns = {alias: partial(through_up, up, token, alias) for alias in RUN}
        for run, start in (("claude", bare_claude), ("codex", bare_codex)):
            team.add(run, run)
            turns[run] = start(team, run)
        for turn in turns.values():  # which starts each program
            milliseconds(turn, arrivals, 1)

        for run, name in NAMES.items():
            sides = {"callboard up": turns[f"{run}-1"], f"{name} alone": turns[run]}
            ours, bare = plan.interleaved(
                {
                    label: partial(milliseconds, turn, arrivals, plan.size(10))
                    for label, turn in sides.items()
                }
            )
            title = f"From mail to the model's request, for a running {name}"
            yield Result(title=title, settings=SETTINGS, unit="ms", figure=ours, baseline=bare)
        yield Result(
            title="The resident memory of `up`, with three running agents",
            settings=SETTINGS,
            unit="MB",
            figure=Figure("up and its watchdogs", (megabytes(up),)),
        )
        up.command("down")
        up.ending()
