"""A support service for many tenants, with a chat page at http://localhost:8000.

Each tenant has a daily budget, and each customer a conversation. Answers are streamed, a refund
waits for approval, and a nightly job gives a typed digest. The log is its only store: kill it and
start it again, and all goes on. Nobody has to sign in, so keep it on loopback.

    pip install '.[pydantic-ai]' fastapi uvicorn
    uvicorn service:app --app-dir scripts/examples --timeout-graceful-shutdown 5

Without that timeout, uvicorn would not stop while a page follows a job that waits for approval.
The model is a stand-in that needs no key. For a real one, and for several workers, set these:

    SERVICE_MODEL=anthropic:claude-sonnet-4-5 SERVICE_LOG=postgresql://app@db/app
"""

import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import asdict
from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel
from pydantic_ai import Agent
from stand_in import PRICES, stand_in

from callboard import AsyncRuntime, CallboardError, Message, NotFound, Views
from callboard.adapters.pydantic_ai import handler


class Said(BaseModel):
    text: str
    key: str | None = None  # a request that is sent again with the same key gets the same job


class Digest(BaseModel):
    busiest_tenant: str
    summary: str


MODEL = os.environ.get("SERVICE_MODEL") or stand_in()
support = Agent(MODEL, instructions="Help the customer with their order. Be brief.")
clerk = Agent(MODEL, instructions="Sum up what the tenants have spent.", output_type=Digest)


# All of the callboard code is from here to the app's page.
DAILY = {"budget": {"cost": 5, "per_seconds": 86_400}}
NIGHTLY = {"cron": "0 3 * * *", "timezone": "Europe/Oslo", "to": "clerk", "body": "digest"}
CONFIG = {"accounts": {"*": DAILY}, "schedules": {"nightly": NIGHTLY}, "prices": PRICES}


def refund(order: str, dollars: float, message: Message) -> str:
    """Pay an order back."""
    return f"{message.account} has refunded ${dollars:.2f} for {order}."  # your payment call


@asynccontextmanager
async def lifespan(app: FastAPI):
    async def spending(message: Message):
        accounts = (await board.usage()).accounts
        return {"prompt": json.dumps({name: counts.cost for name, counts in accounts.items()})}

    (views := Views()).add(refund, approve=True)
    async with AsyncRuntime(CONFIG, log=os.environ.get("SERVICE_LOG", "service.db")) as board:
        await board.mount(views)
        await board.join("support", on_message=handler(support, stream=True), concurrency=16)
        await board.join("clerk", on_message=handler(clerk, prepare=spending))
        yield {"board": board}


app = FastAPI(lifespan=lifespan)


@app.post("/chats/{tenant}/{customer}")
async def say(tenant: str, customer: str, said: Said, request: Request):
    names = {"account": tenant, "conversation": customer, "key": said.key}
    return (await request.state.board.operator.start("support", said.text, **names)).id


@app.get("/jobs/{id}")
async def follow(id: str, request: Request):
    async def lines(job):
        async for update in job.stream():
            yield json.dumps(asdict(update)) + "\n"
        yield json.dumps({"kind": "end", "text": (await job.status()).detail}) + "\n"

    return StreamingResponse(lines(await request.state.board.job(id)), media_type="text/plain")


@app.post("/approvals/{id}")
async def approve(id: str, said: Said, request: Request):
    return (await request.state.board.operator.send("support", said.text, reply_to=id)).answered


@app.get("/digests")
async def digests(request: Request):
    board = request.state.board
    ids = [job.id for job in await board.jobs("done") if job.schedule == "nightly"]
    return [(await (await board.job(id)).result()).data for id in ids]


@app.get("/")
async def page():
    return FileResponse(Path(__file__).with_name("chat.html"))


@app.exception_handler(CallboardError)
async def refuse(request: Request, error: Exception):
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 400)
