"""Jobs: their rate with fsync beside DBOS on SQLite, the log that `state` takes, and look-ups.

Logs go to the temporary folder, so point TMPDIR at a real disk: on a tmpfs an fsync costs nothing.
"""

import asyncio
import os
import random
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

from harness import Figure, Plan, Result, expect

from callboard import AsyncRuntime, AsyncSession, Job, Message, Runtime, Session

# DBOS goes online only if one of its variables, read on import, or its config tells it to.
for variable in [name for name in os.environ if name.startswith("DBOS")]:
    del os.environ[variable]

from dbos import DBOS  # noqa: E402

AT_ONCE = 16
WORKERS = ("api", "db", "docs")
CALLS = 2000  # of `status` or `check`, in one trial


def work(worker: str, task: str) -> str:
    return f"{worker} did {task}"


def check_answers(answers: dict[str, str], tasks: list[str]) -> None:
    expected = {task: ", ".join(work(worker, task) for worker in WORKERS) for task in tasks}
    expect("every answer is right", answers == expected, True)


async def lead(session: AsyncSession, message: Message) -> str:
    answers = await session.ask_all(WORKERS, message.body)
    return ", ".join(answers.replies[alias].body for alias in WORKERS)


async def worker(session: AsyncSession, message: Message) -> str:
    return work(session.alias, message.body)


def callboard_jobs(tasks: list[str], log: Path) -> float:
    answers: dict[str, str] = {}
    waiting = iter(tasks)

    async def client(session: AsyncSession) -> None:
        for task in waiting:
            job = await session.start("lead", task)
            answers[task] = (await job.result()).body

    async def run() -> float:
        async with AsyncRuntime(log=log) as board:
            await board.join("lead", on_message=lead, concurrency=AT_ONCE)
            for alias in WORKERS:
                await board.join(alias, on_message=worker, concurrency=AT_ONCE)
            session = await board.join("client")
            start = perf_counter()
            await asyncio.gather(*(client(session) for _ in range(AT_ONCE)))
            await board.settle()
            seconds = perf_counter() - start
            expect("jobs done", len(await board.jobs("done")), len(tasks))
        return seconds

    seconds = asyncio.run(run())
    check_answers(answers, tasks)
    return len(tasks) / seconds


step = DBOS.step()(work)


@DBOS.workflow()
def workflow(task: str) -> str:
    return ", ".join(step(worker, task) for worker in WORKERS)


def dbos_workflows(tasks: list[str], log: Path, *, wal: bool = False) -> float:
    """Each thread calls the workflow directly, so no time goes on a queue or on polling."""
    if wal:
        with closing(sqlite3.connect(log)) as db:
            db.execute("PRAGMA journal_mode=WAL")
    url = f"sqlite:///{log}"
    dbos = DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        with dbos._sys_db.engine.connect() as connection:
            synchronous = connection.exec_driver_sql("PRAGMA synchronous").scalar()
        expect("the peer's synchronous", synchronous, 2)
        with ThreadPoolExecutor(AT_ONCE) as pool:
            start = perf_counter()
            answers = dict(zip(tasks, pool.map(workflow, tasks), strict=True))
            seconds = perf_counter() - start
        expect("workflows done", len(DBOS.list_workflows(status="SUCCESS")), len(tasks))
    finally:
        DBOS.destroy()
    check_answers(answers, tasks)
    return len(tasks) / seconds


def on_a_new_log(trial: Callable[[list[str], Path], float], count: int) -> float:
    with TemporaryDirectory() as folder:
        return trial([f"task {n}" for n in range(count)], Path(folder, "bench.db"))


def _jobs_a_second(plan: Plan) -> Iterator[Result]:
    jobs, workflows, peer = plan.size(2000), plan.size(400), f"dbos {version('dbos')}"
    ours, default, wal = plan.interleaved(
        {
            "callboard": partial(on_a_new_log, callboard_jobs, jobs),
            peer: partial(on_a_new_log, dbos_workflows, workflows),
            f"{peer}, WAL": partial(on_a_new_log, partial(dbos_workflows, wal=True), workflows),
        }
    )
    for baseline in default, wal:
        yield Result(
            title=f"{jobs:,} jobs with fsync, {AT_ONCE} at a time: a lead gathers three workers",
            settings=f"concurrency={AT_ONCE}",
            unit="jobs/s",
            figure=ours,
            baseline=baseline,
        )


def _log_of_appends() -> Result:
    """It runs once, and whole even in a quick run, since a size does not vary."""
    noise = random.Random(0)
    notes = [noise.randbytes(500).hex() for _ in range(1000)]

    def append(session: Session, message: Message) -> str:
        session.state.setdefault("notes", []).append(notes[int(message.body)])
        return "noted"

    with TemporaryDirectory() as folder:
        log = Path(folder, "state.db")
        with Runtime(log=log) as board:
            board.join("agent", on_message=append)
            client = board.join("client")
            for n in range(len(notes)):
                client.start("agent", str(n)).result()
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        with Runtime(log=log) as board:
            expect("every note is kept", board.join("agent").state["notes"] == notes, True)
    return Result(
        title=f"The log of {len(notes):,} turns that each append 1 kB to a list in state",
        settings="none",
        unit="MB",
        figure=Figure("callboard", (size / 1e6,)),
    )


def microseconds(call: Callable[[], object]) -> float:
    start = process_time()
    for _ in range(CALLS):
        call()
    return (process_time() - start) / CALLS * 1e6


def fill(board: Runtime, jobs: int) -> Job:
    """Leave half of the jobs running and half done, and give one that is running."""
    client, done, idle = board.join("client"), board.join("done"), board.join("idle")
    for n in range(jobs // 2):
        job = client.start(done.alias, f"task {n}")
        done.send(client.alias, "done", reply_to=job.id)
        done.ack(job.id)
        job = client.start(idle.alias, f"task {n}", budget={"cost": 1})
    expect("jobs done", len(board.jobs("done")), jobs // 2)
    expect("jobs running", len(board.jobs("running")), jobs // 2)
    board.join("checker", on_message=lambda session, _: str(microseconds(session.check)))
    return job


def time_check(board: Runtime) -> float:
    return float(board.operator.start("checker", "go", budget={"cost": 1}).result().body)


def _look_ups(plan: Plan) -> Iterator[Result]:
    config, many, few = {"limits": {"mailbox": 10**9}}, plan.size(100_000), 100
    with Runtime(config) as large, Runtime(config) as small:
        boards = {f"{many:,} jobs": large, f"{few} jobs": small}
        jobs = dict(zip(boards, (fill(large, many), fill(small, few)), strict=True))
        for title, trials in (
            ("job.status()", {n: partial(microseconds, job.status) for n, job in jobs.items()}),
            ("check() in a handler", {n: partial(time_check, each) for n, each in boards.items()}),
        ):
            figure, baseline = plan.interleaved(trials)
            yield Result(
                title=f"CPU time of {title}, in memory, with half of the jobs running",
                settings="limits.mailbox 10^9; each running job has a budget",
                unit="µs",
                figure=figure,
                baseline=baseline,
            )


def measure(plan: Plan) -> Iterator[Result]:
    yield from _jobs_a_second(plan)
    yield _log_of_appends()
    yield from _look_ups(plan)
