"""Boards that run for long. Each function is for a process of its own, which imports no peer."""

import asyncio
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

from harness import expect

from callboard import AsyncRuntime, AsyncSession, Message, Runtime, Session

BATCH = 50  # jobs
CONVERSATION_BYTES = 20_000
TURN_BYTES = 2000
WINDOW = 20  # turns


@contextmanager
def new_log() -> Iterator[Path]:
    """Alone in its folder."""
    with TemporaryDirectory() as folder:
        yield Path(folder, "bench.db")


def log_megabytes(log: Path) -> float:
    """Of all its files."""
    return sum(file.stat().st_size for file in log.parent.iterdir()) / 1e6


def resident_megabytes() -> float:
    """Linux only."""
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6


async def answer(session: AsyncSession, message: Message) -> str:
    return f"did {message.body}"


async def run_job(board: AsyncRuntime, number: int) -> None:
    """A small one for `answer`, with a key."""
    job = await board.operator.start("worker", f"task {number}", key=f"order {number}")
    expect("the answer", (await job.result()).body, f"did task {number}")


async def run_batch(board: AsyncRuntime, first: int) -> None:
    for number in range(first, first + BATCH):
        await run_job(board, number)


def small_jobs(count: int, log: Path) -> tuple[float, list[float]]:
    """The memory after them in MB, and the milliseconds of each batch."""

    async def run() -> tuple[float, list[float]]:
        async with AsyncRuntime(log=log, durability="process") as board:
            await board.join("worker", on_message=answer)
            times = []
            for first in range(0, count, BATCH):
                start = perf_counter()
                await run_batch(board, first)
                times.append((perf_counter() - start) * 1e3)
            return resident_megabytes(), times

    return asyncio.run(run())


def seconds_to_open(count: int, log: Path) -> float:
    """CPU time, for a log of `small_jobs`."""
    start = process_time()
    with Runtime(log=log, durability="process") as board:
        seconds = process_time() - start
        last = count - 1
        job = board.operator.start("worker", f"task {last}", key=f"order {last}")
        expect("the answer under the last key", job.result(10).body, f"did task {last}")
    return seconds


def idle_conversations(count: int, log: Path) -> float:
    """The memory in MB after each has had one turn."""

    def notes_of(name: str) -> str:
        return random.Random(name).randbytes(CONVERSATION_BYTES // 2).hex()

    async def chat(session: AsyncSession, message: Message) -> str:
        if message.body == "hello":
            session.conversation["notes"] = notes_of(message.conversation or "")
        return session.conversation["notes"][-20:]

    async def say(board: AsyncRuntime, body: str, number: int) -> None:
        job = await board.operator.start("chat", body, conversation=(name := f"customer {number}"))
        expect("what it remembers", (await job.result()).body, notes_of(name)[-20:])

    async def run() -> float:
        async with AsyncRuntime(log=log, durability="process") as board:
            await board.join("chat", on_message=chat)
            for number in range(count):
                await say(board, "hello", number)
            megabytes = resident_megabytes()
            for number in (0, count // 2, count - 1):
                await say(board, "again", number)
            return megabytes

    return asyncio.run(run())


def log_of_turns(count: int, window: int | None) -> float:
    """In MB, for turns that each add to a history and to a counter beside it."""
    noise = random.Random(0)
    turns = [noise.randbytes(TURN_BYTES // 2).hex() for _ in range(count)]
    latest = slice(-window if window else 0, None)

    def chat(session: Session, message: Message) -> str:
        kept = session.state.setdefault("chat", {"count": 0, "history": []})
        kept["history"] = [*kept["history"], turns[kept["count"]]][latest]
        kept["count"] += 1
        return "noted"

    with new_log() as log:
        with Runtime(log=log, durability="process") as board:
            board.join("chat", on_message=chat)
            for number in range(count):
                board.operator.start("chat", f"turn {number}").result()
        megabytes = log_megabytes(log)
        with Runtime(log=log) as board:
            kept = board.join("chat").state["chat"]
            expect("the history is whole", kept == {"count": count, "history": turns[latest]}, True)
    return megabytes


def quick_job_beside(waiting: int, count: int) -> float:
    """Its CPU time in ms, beside that many calls of its own handler that wait for the operator."""

    async def desk(session: AsyncSession, message: Message) -> str:
        if message.body.startswith("task"):
            return await answer(session, message)
        return (await session.ask("operator", message.body, timeout=None)).body

    async def run() -> float:
        async with AsyncRuntime() as board:
            await board.join("worker", on_message=desk, concurrency=1000)
            jobs = [await board.operator.start("worker", f"may I {n}?") for n in range(waiting)]
            await board.settle(allow_waiting=True)
            await run_batch(board, -BATCH)  # to warm up
            start = process_time()
            for first in range(0, count, BATCH):
                await run_batch(board, first)
            seconds = process_time() - start
            expect("the jobs that still wait", len(await board.jobs("running")), waiting)
            for job in jobs:
                await job.cancel()
        return seconds / count * 1e3

    return asyncio.run(run())


def soak(count: int, intervals: int, config: dict[str, Any], report: Callable[..., object]) -> None:
    """After each interval, it reports the jobs so far, and its most memory and log in MB."""

    async def run(log: Path) -> None:
        async with AsyncRuntime(config, log=log, durability="process") as board:
            await board.join("worker", on_message=answer, concurrency=BATCH)
            for end in range(step := count // intervals, count + 1, step):
                memory = size = 0.0
                for first in range(end - step, end, BATCH):
                    await asyncio.gather(*(run_job(board, first + n) for n in range(BATCH)))
                    memory, size = max(memory, resident_megabytes()), max(size, log_megabytes(log))
                report((end, memory, size))

    with new_log() as log:
        asyncio.run(run(log))
