"""Reading long transcripts: CPU time beside a bare `json.loads` of each line, and peak memory."""

import json
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from attrs import frozen
from harness import Figure, Plan, Result, expect
from program_runs import Run, run_program

MEGABYTES = 100
SPEAKERS = [f"Agent {n}" for n in range(8)]
INPUT, OUTPUT = 1000, 50  # the least of a call; each has its own amounts, as in a real file
MODEL = "claude-sonnet-4-5"
_PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"

Line = Callable[[int, str, dict[str, int]], dict[str, Any]]


def plain_line(n: int, text: str, usage: dict[str, int]) -> dict[str, Any]:
    sender, to = SPEAKERS[n % len(SPEAKERS)], SPEAKERS[(n - 1) % len(SPEAKERS)]
    line = {"from": sender, "to": to, "body": text, "id": n, "at": 1.8e9 + n}
    return line | {"reply_to": n - 1 if n % 10 else None, "usage": usage, "model": MODEL}


def chat_line(n: int, text: str, usage: dict[str, int]) -> dict[str, Any]:
    name = SPEAKERS[n % len(SPEAKERS)]
    return {"type": "ai", "name": name, "content": text, "id": f"r{n}", "usage_metadata": usage}


LINES: dict[str, Line] = {"plain": plain_line, "LangChain": chat_line}


@frozen
class Transcript:
    path: Path
    lines: int
    tokens: int


def measure(plan: Plan) -> Iterator[Result]:
    size = plan.size(MEGABYTES) * 10**6
    with tempfile.TemporaryDirectory() as folder:
        for name, line in LINES.items():
            small = write(Path(folder, "small.jsonl"), line, size // 10)
            large = write(Path(folder, "large.jsonl"), line, size)
            yield from _results(plan, f"Usage of a {name} transcript", small, large)


def _results(plan: Plan, title: str, small: Transcript, large: Transcript) -> Iterator[Result]:
    memory: list[float] = []

    def count_large() -> float:
        run = _usage(large)
        memory.append(run.megabytes)
        return run.seconds

    ours, tenth, peer = plan.interleaved(
        {
            "callboard usage": count_large,
            "a tenth of the file": lambda: _usage(small).seconds,
            "json.loads": lambda: run_program(sys.executable, "-c", _PARSE, large.path).seconds,
        }
    )
    settings = f"{large.path.stat().st_size / 1e6:.0f} MB, {large.lines:,} lines; CPU time"
    title_beside, title_growth = f"{title}: beside parsing alone", f"{title}: ten times the size"
    yield Result(title=title_beside, settings=settings, unit="s", figure=ours, baseline=peer)
    yield Result(title=title_growth, settings=settings, unit="s", figure=ours, baseline=tenth)
    peak = Figure("callboard usage", tuple(memory))
    yield Result(title=f"{title}: memory", settings=settings, unit="MB", figure=peak)


def write(path: Path, line: Line, size: int) -> Transcript:
    """Each line is a model call and a message of 20 to 400 characters."""
    chance, lines, tokens = random.Random(0), 0, 0
    with path.open("w") as file:
        while size > 0:
            text = f"update {lines} ".ljust(chance.randrange(20, 400), ".")
            usage = {
                "input_tokens": INPUT + chance.randrange(100_000),
                "output_tokens": OUTPUT + chance.randrange(1000),
            }
            size -= file.write(json.dumps(line(lines, text, usage)) + "\n")
            lines, tokens = lines + 1, tokens + sum(usage.values())
    return Transcript(path, lines, tokens)


def _usage(transcript: Transcript) -> Run:
    run = run_program(sys.executable, "-m", "callboard", "usage", transcript.path, "--json")
    totals = json.loads(run.output)
    expect("sends", totals["sends"], transcript.lines)
    expect("tokens", totals["tokens"], transcript.tokens)
    return run
