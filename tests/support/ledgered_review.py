"""scripts/examples/review.py for uvicorn to load, with a quick model that keeps a ledger."""

import asyncio
import os

import review
from faults.ledger import Ledger

ledger = Ledger("ledger.jsonl", os.getpid())
app = review.app


async def call_model(agent, prompt):
    ledger.note("called", agent=agent, prompt=prompt, release=os.environ["RELEASE"])
    await asyncio.sleep(0.2)
    return f"{agent}({prompt})", 0.01


@app.middleware("http")
async def name_the_worker(request, respond):
    response = await respond(request)
    response.headers["Worker"] = f"{os.getpid()} {review.board.active}"
    return response


review.call_model = call_model
