"""Runs scripts/examples/review.py with a model and a clock that a test controls.

    python scripted_review.py LISTENING_SOCKET_FD SECONDS_SO_FAR

Each model call is written to `calls.jsonl` when it starts, and again when it ends.
"""

import asyncio
import json
import socket
import sys
from functools import partial
from pathlib import Path

import review
import uvicorn

from callboard.core.base.clock import ManualClock

clock = ManualClock()
clock.advance(float(sys.argv[2]))


def note(event, agent, prompt):
    with open("calls.jsonl", "a", encoding="utf-8") as calls:
        print(json.dumps([event, agent, prompt]), file=calls)


def is_set(fault, agent, prompt):
    """A file named `hang-legal-apples` makes that agent's calls about apples hang."""
    return any(path.name.split("-")[2] in prompt for path in Path().glob(f"{fault}-{agent}-*"))


async def call_model(agent, prompt):
    note("started", agent, prompt)
    if is_set("limit", agent, prompt):
        note("limited", agent, prompt)
        raise review.RateLimitError
    while is_set("hang", agent, prompt):
        await asyncio.sleep(0.01)
    note("finished", agent, prompt)
    return f"{agent}({prompt})", 0.01


@review.app.post("/clock")
async def advance(seconds: float):
    clock.advance(seconds)


review.call_model = call_model
review.AsyncRuntime = partial(review.AsyncRuntime, clock=clock)
server = uvicorn.Server(uvicorn.Config(review.app, log_level="warning"))
server.run([socket.socket(fileno=int(sys.argv[1]))])
