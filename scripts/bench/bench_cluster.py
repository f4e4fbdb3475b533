"""Deliveries from one node to another, beside bare JetStream publish-and-consume.

Each side has a sending process, a receiving process and the same `nats-server` on loopback, which
must be on PATH or in /usr/sbin. Both nodes keep a log with fsync, and a send waits for its verdict.
"""

import asyncio
import multiprocessing
import os
import secrets
import shutil
import socket
import subprocess
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import nats
import workload
from harness import Plan, Result, WrongResult, expect
from nats.aio.msg import Msg

from callboard import AsyncRuntime, AsyncSession, Cluster

SENDERS = 64
Side = Callable[..., Coroutine[Any, Any, Any]]


@contextmanager
def broker() -> Iterator[str]:
    program = shutil.which("nats-server", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        raise WrongResult("this needs nats-server: apt-get install nats-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:
        command = [program, "-js", "-a", "127.0.0.1", "-p", str(port), "-sd", folder]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                if not any("Server is ready" in line for line in server.stderr):
                    raise WrongResult("nats-server did not start")
                yield f"nats://127.0.0.1:{port}"
            finally:
                server.kill()


async def concurrently(send: Callable[[str], Coroutine[Any, Any, object]], sends: int) -> None:
    async def one_sender(bodies: list[str]) -> None:
        for body in bodies:
            await send(body)

    sent = workload.bodies(sends)
    await asyncio.gather(*(one_sender(sent[n::SENDERS]) for n in range(SENDERS)))


def open_node(url: str, name: str, folder: str, node: str) -> AsyncRuntime:
    log, cluster = Path(folder, f"{node}.db"), Cluster(url, board=name, wait=60)
    return AsyncRuntime(workload.CONFIG, log=log, cluster=cluster, node=node)


async def node_receives(pipe: Connection, sends: int, width: int, *place: str) -> None:
    async def read(member: AsyncSession) -> int:
        heard: set[str] = set()
        while len(heard) < sends and (mail := await member.inbox(wait=30)):
            heard.update(message.body for message in mail)
            await member.ack(*mail)
        return len(heard)

    async with open_node(*place, node="b") as board:
        members = [await board.join(alias, groups=["team"]) for alias in workload.MEMBERS[:width]]
        pipe.send("ready")
        pipe.send(sum(await asyncio.gather(*map(read, members))))
        await asyncio.to_thread(pipe.recv)


async def node_sends(pipe: Connection, sends: int, width: int, *place: str) -> float:
    async with open_node(*place, node="a") as board:
        lead = await board.join("lead", groups=["team"])

        async def send(body: str) -> None:
            outcome = await lead.send("#team" if width > 1 else workload.MEMBERS[0], body)
            expect("turns", outcome.turns, width)

        return await timed(pipe, send, sends, width)


async def bare_receives(
    pipe: Connection, sends: int, width: int, url: str, name: str, _: str
) -> None:
    client, heard, done = await nats.connect(url), set[bytes](), asyncio.Event()

    async def hear(message: Msg) -> None:
        heard.add(message.data)
        await message.ack()
        if len(heard) == sends:
            done.set()

    await client.jetstream().add_stream(name=name, subjects=[name])
    await client.jetstream().subscribe(name, cb=hear, durable=name, manual_ack=True)
    pipe.send("ready")
    await done.wait()
    pipe.send(len(heard))
    await asyncio.to_thread(pipe.recv)
    await client.close()


async def bare_sends(
    pipe: Connection, sends: int, width: int, url: str, name: str, _: str
) -> float:
    client = await nats.connect(url)
    stream = client.jetstream()
    rate = await timed(pipe, lambda body: stream.publish(name, body.encode()), sends, width)
    await client.close()
    return rate


async def timed(pipe: Connection, send: Callable[[str], Any], sends: int, width: int) -> float:
    start = perf_counter()
    await concurrently(send, sends)
    expect("deliveries heard", await asyncio.to_thread(pipe.recv), sends * width)
    return sends * width / (perf_counter() - start)


def run(side: Side, *arguments: Any) -> Any:
    return asyncio.run(side(*arguments))


def trial(sender: Side, receiver: Side, url: str, sends: int, width: int) -> float:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with TemporaryDirectory() as folder:
        arguments = sends, width, url, f"b{secrets.token_hex(4)}", folder
        process = context.Process(target=run, args=(receiver, theirs, *arguments), daemon=True)
        process.start()
        theirs.close()
        ours.recv()
        rate: float = run(sender, ours, *arguments)
        ours.send("done")
        process.join()
    return rate


def measure(plan: Plan) -> Iterator[Result]:
    nodes, bare = (
        partial(trial, node_sends, node_receives),
        partial(trial, bare_sends, bare_receives),
    )
    with broker() as url:
        broadcast, direct, peer = plan.interleaved(
            {
                "callboard, to 8 members": partial(nodes, url, plan.size(2000), 8),
                "callboard, to one alias": partial(nodes, url, plan.size(4000), 1),
                "bare JetStream": partial(bare, url, plan.size(20_000), 1),
            }
        )
    for figure in broadcast, direct:
        title = f"200 bytes from {SENDERS} concurrent senders to another node"
        yield Result(
            title=title,
            settings=f"{workload.CONFIG_TEXT}; wait=60",
            unit="deliveries/s",
            figure=figure,
            baseline=peer,
        )
