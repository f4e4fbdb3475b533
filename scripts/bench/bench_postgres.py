"""Jobs on a log in PostgreSQL beside DBOS on the same server, and what an idle board costs.

It starts a server of its own in the temporary folder, so point TMPDIR at a real disk.
"""

import asyncio
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

from bench_jobs import AT_ONCE, DBOS, WORKERS, check_answers, lead, worker, workflow
from harness import Figure, Plan, Result, expect

from callboard import AsyncRuntime

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "support"))

from databases import Postgres

IDLE_SECONDS = 10
_databases = count(1)


async def join_handlers(board: AsyncRuntime) -> None:
    await board.join("lead", on_message=lead, concurrency=AT_ONCE)
    for alias in WORKERS:
        await board.join(alias, on_message=worker, concurrency=AT_ONCE)


def _serve(url: str, parent: Connection) -> None:
    async def run() -> None:
        async with AsyncRuntime(log=url) as board:
            await join_handlers(board)
            parent.send(board.active)
            await asyncio.to_thread(parent.recv)

    asyncio.run(run())


@contextmanager
def active_process(url: str) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=_serve, args=(url, theirs))).start()
    theirs.close()
    try:
        expect("the other process is active", ours.recv(), True)
        yield
    finally:
        ours.send("close")
        process.join()


def callboard_jobs(tasks: list[str], url: str, *, active: bool = True) -> float:
    answers: dict[str, str] = {}
    waiting = iter(tasks)

    async def run() -> float:
        async def client() -> None:
            for task in waiting:
                job = await session.start("lead", task)
                answers[task] = (await job.result()).body

        async with AsyncRuntime(log=url) as board:
            await join_handlers(board)
            session = await board.join("client")
            start = perf_counter()
            await asyncio.gather(*(client() for _ in range(AT_ONCE)))
            await board.settle()
            seconds = perf_counter() - start
            expect("jobs done", len(await board.jobs("done")), len(tasks))
            expect("this process is active", board.active, active)
        return seconds

    seconds = asyncio.run(run())
    check_answers(answers, tasks)
    return len(tasks) / seconds


def standby_jobs(tasks: list[str], url: str) -> float:
    with active_process(url):
        return callboard_jobs(tasks, url, active=False)


def dbos_workflows(tasks: list[str], url: str) -> float:
    """Each thread calls the workflow directly, so no time goes on a queue or on polling."""
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(workflow, ["warm"] * AT_ONCE))  # opens its connections
            start = perf_counter()
            answers = dict(zip(tasks, pool.map(workflow, tasks), strict=True))
            seconds = perf_counter() - start
        done = DBOS.list_workflows(status="SUCCESS")
        expect("workflows done", len(done), len(tasks) + AT_ONCE)
    finally:
        DBOS.destroy()
    check_answers(answers, tasks)
    return len(tasks) / seconds


def new_database(server: Postgres) -> str:
    server.sql(f"CREATE DATABASE {(name := f'bench_{next(_databases)}')}")
    return server.url(database=name)


def _jobs_a_second(plan: Plan, server: Postgres) -> Iterator[Result]:
    def trial(run: Callable[[list[str], str], float], jobs: int) -> float:
        return run([f"task {n}" for n in range(jobs)], new_database(server))

    jobs = plan.size(2000)
    *ours, peer = plan.interleaved(
        {
            "from the active process": partial(trial, callboard_jobs, jobs),
            "from a standby": partial(trial, standby_jobs, jobs),
            f"dbos {version('dbos')}": partial(trial, dbos_workflows, jobs // 2),
        }
    )
    for figure in ours:
        yield Result(
            title=f"{jobs:,} jobs in PostgreSQL, {AT_ONCE} at a time: a lead gathers three workers",
            settings=f"concurrency={AT_ONCE}",
            unit="jobs/s",
            figure=figure,
            baseline=peer,
        )


def _statements_a_second(server: Postgres) -> float:
    """By the server's own log, which has every statement of every connection."""

    def log_statements(which: str) -> int:
        server.sql(f"ALTER SYSTEM SET log_statement = '{which}'")
        server.sql("SELECT pg_reload_conf()")
        lines = (server.folder / "server.log").read_text().splitlines()
        ours = ("ALTER SYSTEM", "pg_reload_conf")
        is_statement = lambda line: "LOG:  execute" in line or "LOG:  statement" in line  # noqa: E731
        return sum(is_statement(line) and not any(w in line for w in ours) for line in lines)

    before = log_statements("all")
    time.sleep(IDLE_SECONDS)
    return (log_statements("none") - before) / IDLE_SECONDS


def _while_idle(plan: Plan, server: Postgres) -> Iterator[Result]:
    async def run() -> tuple[list[float], float]:
        async with AsyncRuntime(log=url) as board:
            await join_handlers(board)
            session, times = await board.join("client"), []
            for n in range(plan.size(100)):
                await asyncio.sleep(0.23)  # out of step with the beats
                start = perf_counter()
                answer = await (await session.start("db", f"task {n}")).result()
                times.append((perf_counter() - start) * 1000)
                expect("the answer", (answer.body, board.active), (f"db did task {n}", False))
            await asyncio.sleep(1)
            return times, await asyncio.to_thread(_statements_a_second, server)

    with active_process(url := new_database(server)):
        times, statements = asyncio.run(run())
    yield Result(
        title=f"A job with one quick handler, from an idle standby, {len(times)} times",
        settings="none",
        unit="ms",
        figure=Figure("until its answer", tuple(times)),
    )
    yield Result(
        title="Statements of an idle board: the active process and one standby",
        settings="none",
        unit="a second",
        figure=Figure("both together", (statements,)),
    )


def measure(plan: Plan) -> Iterator[Result]:
    with closing(Postgres(fsync=True)) as server:
        for setting in ("fsync", "synchronous_commit"):
            expect(setting, server.sql(f"SHOW {setting}"), [("on",)])
        yield from _jobs_a_second(plan, server)
        yield from _while_idle(plan, server)
