"""An asyncio planner: 40 tasks go to a pool of 5, and each result is reviewed, within a budget.

Every limit is at its default. The "models" are scripted functions, so this needs no key and no
network. To use real ones, call them in `scripted_model`.

    python scripts/examples/planner.py [BUDGET]

With a budget under 1.00, the money runs out and the remaining tasks are reported as unfinished.
"""

import argparse
import asyncio

from callboard import AskFailed, AsyncRuntime, AsyncSession, Message

TASKS = [f"summarise chapter {n}" for n in range(1, 41)]
WORKERS = 5
# A spent budget pauses waiting mail, and an ask waits out a pause, so it needs a deadline.
# Real models need a longer one.
ASK_SECONDS = 10


async def scripted_model(session: AsyncSession, answer: str, *, tokens: int) -> str:
    await asyncio.sleep(0.005)  # stands in for the network
    await session.charge(tokens=tokens, cost=tokens / 100_000, model="scripted")
    return answer


async def work(session: AsyncSession, message: Message) -> str:
    return await scripted_model(session, f"a draft for: {message.body}", tokens=2000)


async def review(session: AsyncSession, message: Message) -> str:
    return await scripted_model(session, "approved", tokens=500)


async def finish(planner: AsyncSession, task: str, slots: asyncio.Semaphore) -> bool:
    async with slots:
        try:
            draft = await planner.ask("#workers", task, timeout=ASK_SECONDS)
            verdict = await planner.ask(
                "reviewer", draft.body, data={"task": task}, timeout=ASK_SECONDS
            )
        except (AskFailed, TimeoutError) as failure:
            print(f"{task}: unfinished ({failure})")
            return False
    print(f"{task}: drafted by {draft.sender}, {verdict.body}")
    return True


async def main(budget: float) -> None:
    config = {"budget": {"cost": budget}, "groups": {"workers": {"topology": "pool"}}}
    async with AsyncRuntime(config) as board:
        planner = await board.join("planner")
        await board.join("reviewer", on_message=review, retries=2, timeout=60)
        for n in range(1, WORKERS + 1):
            await board.join(
                f"worker-{n}", groups=["workers"], on_message=work, retries=2, timeout=60
            )

        # A few tasks at a time, so that the money goes on finishing tasks, not on starting them.
        slots = asyncio.Semaphore(WORKERS)
        finished = await asyncio.gather(*(finish(planner, task, slots) for task in TASKS))

        usage = await board.usage()
        print(
            f"{sum(finished)} of {len(TASKS)} tasks reviewed in {usage.turns} turns, "
            f"for {usage.cost:.2f} of a budget of {budget:.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run 40 scripted tasks through a pool.")
    parser.add_argument("budget", nargs="?", type=float, default=1.5)
    asyncio.run(main(parser.parse_args().budget))
