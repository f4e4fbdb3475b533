"""Handlers that wait for a person add nothing to the work that another job takes."""

import asyncio
import sys
import threading
from contextlib import contextmanager

import pytest
from hosting import PATIENCE, eventually

from callboard import AsyncRuntime, Runtime

FEW, MANY, JOBS = 3, 200, 10


@contextmanager
def lines_run():
    """A list that grows with each line of callboard's own that any thread runs."""
    lines = []

    def trace(frame, event, arg):
        if not frame.f_globals.get("__name__", "").startswith("callboard"):
            return None
        lines.append(event)
        return trace

    previous = sys.gettrace(), threading.gettrace()
    sys.settrace(trace)
    threading.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(previous[0])
        threading.settrace(previous[1])


async def desk(session, message):
    if message.body == "asks":
        return (await session.ask("helper", message.id)).body
    if message.body == "quick":
        return "ok"
    return (await session.ask("operator", f"may I {message.body}?", timeout=None)).body


async def answer(session, message):
    return "ok"


async def lead(session, message):
    child = await session.start("desk", "quick", data="as a child")
    await child.result()
    return (await session.ask("desk", "quick")).body


async def quick(board):
    await (await board.operator.start("desk", "quick")).result(PATIENCE)


async def asks_another(board):
    await (await board.operator.start("desk", "asks")).result(PATIENCE)


async def comes_through_a_lead(board):
    await (await board.operator.start("lead", "go")).result(PATIENCE)


async def is_approved(board):
    job = await board.operator.start("desk", "refund", account="acme")
    await until(lambda: board._operations.engine.view.asks_of("desk", job.id))
    (question,) = board._operations.engine.view.asks_of("desk", job.id)
    await board.operator.send("desk", "yes", reply_to=question)
    await job.result(PATIENCE)


async def is_cancelled(board):
    job = await board.operator.start("desk", "refund")
    await until(lambda: board._operations.engine.view.asks_of("desk", job.id))
    assert (await job.status()).waiting_on == ("operator",)
    await job.cancel()


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0)


@pytest.mark.parametrize(
    "job", [quick, asks_another, comes_through_a_lead, is_approved, is_cancelled]
)
def test_a_job_beside_many_async_handlers_runs_no_more_lines(job):
    async def work(waiting):
        board = AsyncRuntime({"limits": {"rate_per_minute": None}})
        await board.join("desk", on_message=desk, concurrency=1000)
        await board.join("helper", on_message=answer)
        await board.join("lead", on_message=lead)
        for n in range(waiting):
            await board.operator.start("desk", str(n))
        await board.settle(PATIENCE, allow_waiting=True)
        await job(board)
        with lines_run() as lines:
            for _ in range(JOBS):
                await job(board)
        await board.close(0)
        return len(lines)

    assert asyncio.run(work(MANY)) < 1.05 * asyncio.run(work(FEW))


def test_a_job_beside_many_handlers_on_threads_runs_no_more_lines():
    def desk(session, message):
        return "ok" if message.body == "quick" else session.ask("operator", message.body).body

    def work(waiting):
        with lines_run() as lines:  # from the start, since only new threads are traced
            board = Runtime({"limits": {"rate_per_minute": None}})
            board.join("desk", on_message=desk, concurrency=1000)
            for n in range(waiting):
                board.operator.start("desk", str(n))
            eventually(lambda: len(board.operator.inbox(limit=waiting)) == waiting)
            counts = []
            for _ in range(JOBS):
                lines.clear()
                board.operator.start("desk", "quick").result(PATIENCE)
                counts.append(len(lines))
        board.close(0)
        return sorted(counts)[JOBS // 2]

    assert work(MANY) < 1.3 * work(FEW)
