"""`usage`, `log` and `audit` on a folder of Claude Code sessions, beside `ccusage`.

Without `ccusage` on the PATH (npm install ccusage@20.0.24), the peer only parses every line.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from claude_sessions import Written, write_sessions
from harness import Figure, Plan, Result, expect
from program_runs import run_program

MEGABYTES = 300
COMMANDS = ("usage", "log", "audit")
_PARSE = """
import pathlib, sys, pydantic_core
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    for line in path.open("rb"):
        pydantic_core.from_json(line)
"""


def measure(plan: Plan) -> Iterator[Result]:
    size = plan.size(MEGABYTES) * 10**6
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large"), Path(folder, "small")
        written = write_sessions(large / "projects" / "shop", size)
        tenth = write_sessions(small / "projects" / "shop", size // 10)
        peaks: dict[str, list[float]] = {command: [] for command in COMMANDS}
        trials = {"parsing alone": lambda: run_program(sys.executable, "-c", _PARSE, large).seconds}
        if shutil.which("ccusage"):
            trials["ccusage"] = partial(_ccusage, large, written)
        for command in COMMANDS:
            trials[command] = partial(_ours, command, large, written, peaks[command])
            trials[f"{command}, a tenth"] = partial(_ours, command, small, tenth, [])
        figures = {figure.label: figure for figure in plan.interleaved(trials)}
    settings = (
        f"{written.bytes / 1e6:.0f} MB, {written.files:,} files, {written.lines:,} lines, "
        f"{written.calls:,} model calls; CPU time"
    )
    result = partial(Result, settings=settings, unit="s")
    parsing = figures["parsing alone"]
    peer = figures.get("ccusage", parsing)
    if peer is not parsing:
        yield result(title="Sessions: parsing alone", figure=parsing, baseline=peer)
    for command in COMMANDS:
        title, ours = f"Sessions: {command}", figures[command]
        yield result(title=title, figure=ours, baseline=peer)
        smaller = figures[f"{command}, a tenth"]
        yield result(title=f"{title}, at ten times the size", figure=ours, baseline=smaller)
        peak = Figure(command, tuple(peaks[command]))
        yield Result(title=f"{title}, memory", settings=settings, unit="MB", figure=peak)


def _ours(command: str, folder: Path, written: Written, peaks: list[float]) -> float:
    options = () if command == "log" else ("--json",)
    run = run_program(sys.executable, "-m", "callboard", command, folder, *options)
    if command == "log":
        expect("model calls", run.output.count(b" tokens on claude-"), written.calls)
    else:
        expect("tokens", json.loads(run.output)["tokens"], written.tokens)
    peaks.append(run.megabytes)
    return run.seconds


def _ccusage(folder: Path, written: Written) -> float:
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "CLAUDE_CONFIG_DIR": str(folder)}
        run = run_program("ccusage", "claude", "daily", "--offline", "--json", env=env)
    expect("ccusage's tokens", json.loads(run.output)["totals"]["totalTokens"], written.tokens)
    return run.seconds
