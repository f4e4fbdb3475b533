"""How memory, the log and a job's cost follow a board's age. Each figure has its own process.

Memory and sizes are measured once, since they hardly vary.
"""

import statistics
from collections.abc import Iterator
from functools import partial

import long_runs
from harness import Figure, Plan, Result, in_a_new_process
from long_runs import BATCH, CONVERSATION_BYTES, TURN_BYTES, WINDOW, new_log

NO_FSYNC = 'durability="process"'


def _many_jobs(plan: Plan) -> Iterator[Result]:
    many, few = plan.size(110_000), plan.size(10_000)
    with new_log() as long, new_log() as short:
        most, times = in_a_new_process(long_runs.small_jobs, many, long)
        least, _ = in_a_new_process(long_runs.small_jobs, few, short)
        yield Result(
            title="Memory after small jobs with a log, each with a key",
            settings=NO_FSYNC,
            unit="MB",
            figure=Figure(f"{many:,} jobs", (most,)),
            baseline=Figure(f"{few:,} jobs", (least,)),
        )
        figure, baseline = plan.interleaved(
            {
                f"{count:,} jobs": partial(in_a_new_process, long_runs.seconds_to_open, count, log)
                for count, log in ((many, long), (few, short))
            }
        )
    yield Result(
        title="CPU time to open those logs",
        settings=NO_FSYNC,
        unit="s",
        figure=figure,
        baseline=baseline,
    )
    yield Result(
        title=f"The time of a batch of {BATCH} among those {many:,} jobs",
        settings=NO_FSYNC,
        unit="ms",
        figure=Figure("the slowest", (max(times),)),
        baseline=Figure("the median", (statistics.median(times),)),
    )


def _idle_conversations(plan: Plan) -> Result:
    count = plan.size(100_000)
    with new_log() as log:
        megabytes = in_a_new_process(long_runs.idle_conversations, count, log)
    return Result(
        title=f"Memory with idle conversations of {CONVERSATION_BYTES // 1000} kB each",
        settings=NO_FSYNC,
        unit="MB",
        figure=Figure(f"{count:,} conversations", (megabytes,)),
    )


def _logs_of_turns() -> Iterator[Result]:
    """Whole even in a quick run, since they are short."""
    size = partial(in_a_new_process, long_runs.log_of_turns)
    yield Result(
        title=f"The log of turns of {TURN_BYTES // 1000} kB, with a counter beside the history",
        settings=NO_FSYNC,
        unit="MB",
        figure=Figure("300 turns", (size(300, None),)),
        baseline=Figure("30 turns", (size(30, None),)),
    )
    yield Result(
        title=f"The log of one turn, with a sliding window of {WINDOW} and a counter",
        settings=NO_FSYNC,
        unit="kB",
        figure=Figure("with its job", ((size(300, WINDOW) - size(30, WINDOW)) / 270 * 1e3,)),
        baseline=Figure("the new text alone", (TURN_BYTES / 1e3,)),
    )


def _beside_waiting_handlers(plan: Plan) -> Result:
    trial = partial(in_a_new_process, long_runs.quick_job_beside)
    figure, baseline = plan.interleaved(
        {f"{waiting} handlers": partial(trial, waiting, plan.size(2000)) for waiting in (990, 9)}
    )
    return Result(
        title="CPU time of a quick job in memory, beside handlers that wait for a person",
        settings="concurrency=1000",
        unit="ms",
        figure=figure,
        baseline=baseline,
    )


def measure(plan: Plan) -> Iterator[Result]:
    yield from _many_jobs(plan)
    yield _idle_conversations(plan)
    yield from _logs_of_turns()
    yield _beside_waiting_handlers(plan)
