import asyncio
import gc

from callboard import AsyncRuntime

JOBS = 50


async def lead(session, message):
    answers = await session.ask_all(["api", "db"], message.body)
    return (await session.ask("api", answers.replies["db"].body)).body


async def worker(session, message):
    return f"{session.alias} did {message.body}"


def test_a_job_leaves_no_cycles_for_the_garbage_collector():
    async def garbage_of_jobs():
        async with AsyncRuntime() as board:
            for alias, handler in {"lead": lead, "api": worker, "db": worker}.items():
                await board.join(alias, on_message=handler)
            await (await board.operator.start("lead", "first")).result()
            gc.collect()
            gc.disable()
            try:
                for n in range(JOBS):
                    await (await board.operator.start("lead", f"task {n}")).result()
                return gc.collect()
            finally:
                gc.enable()

    assert asyncio.run(garbage_of_jobs()) < JOBS
