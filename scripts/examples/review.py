"""A FastAPI service: a lead drafts a text, three reviewers comment, and a person approves it.

The log, `review.db`, is its only store. Kill it and start it again, and every job goes on from
where it was. The model is a stand-in, so this needs no key: call a real one in `call_model`.
Nobody has to sign in, so keep it on loopback.

    pip install fastapi uvicorn
    uvicorn review:app --app-dir scripts/examples

With its log in PostgreSQL, it can have several workers, and be deployed with no downtime:

    REVIEW_LOG=postgresql://app@db/app uvicorn review:app --app-dir scripts/examples --workers 3

Either way:

    curl localhost:8000/jobs --json '{"task": "announce version 2", "budget": 0.5}'
    curl localhost:8000/jobs/ID
    curl -X POST localhost:8000/jobs/ID/approve
    curl -X POST localhost:8000/jobs/ID/cancel
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from callboard import (
    AskFailed,
    AsyncRuntime,
    AsyncSession,
    BadArgument,
    JobFailed,
    Message,
    NotFound,
    RetryLater,
)

REVIEWERS = ["facts", "legal", "style"]
REVIEW_SECONDS = 60
board: AsyncRuntime


class RateLimitError(Exception):
    """What your model's client raises for HTTP 429."""


async def call_model(agent: str, prompt: str) -> tuple[str, float]:
    """The model's text, and what it cost."""
    await asyncio.sleep(1)
    return f"{agent}({prompt})", 0.01


async def think(session: AsyncSession, prompt: str) -> str:
    async def call() -> str:
        await session.check()  # stop here if the job is cancelled or its budget is spent
        try:
            text, cost = await call_model(session.alias, prompt)
        except RateLimitError:
            raise RetryLater(30) from None
        await session.charge(cost=cost)
        return text

    # After a crash or RetryLater the handler runs again, and `once` gives the logged text.
    return await session.once("model", call)


async def lead(session: AsyncSession, message: Message) -> str:
    draft = await think(session, f"Draft: {message.body}")
    reviews = await session.ask_all(REVIEWERS, draft, timeout=REVIEW_SECONDS)
    comments = "; ".join(sorted(reply.body for reply in reviews.replies.values()))
    text = await think(session, f"Revise: {draft} Comments: {comments}")
    await session.ask("operator", text, timeout=None)
    return text


async def reviewer(session: AsyncSession, message: Message) -> str:
    return await think(session, f"Review: {message.body}")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    global board
    async with AsyncRuntime(log=os.environ.get("REVIEW_LOG", "review.db")) as board:
        for alias in REVIEWERS:
            await board.join(alias, on_message=reviewer, concurrency=16)
        # A job that awaits approval takes one of the lead's places.
        await board.join("lead", on_message=lead, concurrency=1000)
        yield


app = FastAPI(lifespan=lifespan)


class NewJob(BaseModel):
    task: str
    budget: float = 1
    key: str | None = None  # a request that is sent again with the same key gets the same job


@app.post("/jobs")
async def start(new: NewJob) -> dict[str, Any]:
    job = await board.operator.start("lead", new.task, key=new.key, budget={"cost": new.budget})
    return await status(job.id)


@app.get("/jobs/{id}")
async def status(id: str) -> dict[str, Any]:
    job = await board.job(id)
    now, question = await job.status(), await open_question(id)
    try:
        result = (await job.result(timeout=0)).body
    except (TimeoutError, JobFailed):
        result = None
    return {
        "id": id,
        "state": now.state,
        "reason": now.reason,
        "cost": now.usage.cost,
        "waiting_on": now.waiting_on,
        "to_approve": question.body if question else None,
        "result": result,
    }


@app.post("/jobs/{id}/approve")
async def approve(id: str) -> dict[str, Any]:
    if (question := await open_question(id)) is None:
        raise HTTPException(409, f"the job {id} is not waiting for approval")
    await board.operator.send("lead", "approved", reply_to=question)
    return await status(id)


@app.post("/jobs/{id}/cancel")
async def cancel(id: str) -> dict[str, Any]:
    job = await board.job(id)
    await job.cancel()
    return await status(id)


async def open_question(id: str) -> Message | None:
    inbox = await board.operator.inbox()
    return next((each for each in inbox if each.job == id and each.sender == "lead"), None)


@app.exception_handler(NotFound)
@app.exception_handler(BadArgument)
@app.exception_handler(AskFailed)
async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 400)
