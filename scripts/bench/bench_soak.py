"""A million small jobs under `keep_seconds`: whether memory and the log's files level off."""

from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import get_context
from typing import Any

import long_runs
from harness import Figure, Plan, Result, expect

INTERVALS = 20
LEVEL = 1.1  # the last quarter's peak may be this many times the second's


def _samples(count: int, config: dict[str, Any]) -> Iterator[tuple[int, float, float]]:
    """From a process of its own, as they come."""
    context = get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    args = count, INTERVALS, config, theirs.send
    (process := context.Process(target=long_runs.soak, args=args, daemon=True)).start()
    theirs.close()
    with ours, suppress(EOFError):
        while True:
            yield ours.recv()
    process.join()
    expect("the soak's exit code", process.exitcode, 0)


def measure(plan: Plan) -> Iterator[Result]:
    count, seconds = plan.size(1_000_000), plan.size(60)
    settings = f'limits.keep_seconds {seconds}; concurrency={long_runs.BATCH}; durability="process"'
    memory, files = [], []
    for done, resident, size in _samples(count, {"limits": {"keep_seconds": seconds}}):
        memory.append(resident)
        files.append(size)
        for what, megabytes in ("memory", resident), ("the log's files", size):
            yield Result(
                title=f"The peak in the {count // INTERVALS:,} jobs up to {done:,}",
                settings=settings,
                unit="MB",
                figure=Figure(what, (megabytes,)),
            )
    quarter = INTERVALS // 4
    for what, peaks in ("Memory", memory), ("The log's size", files):
        early, late = max(peaks[quarter : 2 * quarter]), max(peaks[-quarter:])
        yield Result(
            title=f"{what} {'levels off' if late <= LEVEL * early else 'still grows'}",
            settings=settings,
            unit="MB",
            figure=Figure("peak in the last quarter", (late,)),
            baseline=Figure("peak in the second", (early,)),
        )
