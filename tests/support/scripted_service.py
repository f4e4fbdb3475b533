"""Runs scripts/examples/service.py with a clock and a pace that a test controls.

    python scripted_service.py LISTENING_SOCKET_FD

While the file `hold-WORD` exists, the model waits before that word. Refunds go to `refunds.txt`.
"""

import asyncio
import functools
import socket
import sys
from pathlib import Path

import service
import stand_in
import uvicorn

from callboard.core.base.clock import ManualClock

clock, real_refund = ManualClock(), service.refund


async def pause(word):
    while Path(f"hold-{word}").exists():
        await asyncio.sleep(0.01)


@functools.wraps(real_refund)
def refund(**arguments):
    with open("refunds.txt", "a", encoding="utf-8") as refunds:
        print(text := real_refund(**arguments), file=refunds)
    return text


@service.app.post("/clock")
async def advance(seconds: float):
    clock.advance(seconds)


stand_in.pause, service.refund = pause, refund
service.CONFIG["accounts"]["poor"] = {"budget": {"cost": 0.0001, "per_seconds": 86_400}}
service.AsyncRuntime = functools.partial(service.AsyncRuntime, clock=clock)
server = uvicorn.Server(uvicorn.Config(service.app, log_level="warning"))
server.run([socket.socket(fileno=int(sys.argv[1]))])
