"""The durable log: deliveries with fsync beside two peers, then replay and opening of long logs.

CALLBOARD_BENCH_SENDS lists the lengths of the long logs (default: 100000,1000000). Logs go to the
temporary folder, so point TMPDIR at a real disk: on a tmpfs an fsync costs nothing.
"""

import asyncio
import operator
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Annotated, TypedDict

import long_logs
import workload
from bench_delivery import publish
from harness import Figure, Plan, Result, expect, in_a_new_process
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from callboard import AsyncRuntime, AsyncSession, Message

SENDERS = 64


class Broadcast(TypedDict):
    body: str
    heard_by: Annotated[list[str], operator.add]


def checkpointed_graph(sends: int, *, log: Path) -> float:
    """Each send is a thread of its own, so that no checkpoint grows with the history."""
    sent = workload.bodies(sends)
    heard: dict[str, list[str]] = {alias: [] for alias in workload.MEMBERS}

    def hear(alias: str, state: Broadcast) -> dict[str, list[str]]:
        heard[alias].append(state["body"])
        return {"heard_by": [alias]}

    graph = StateGraph(Broadcast)
    for alias in heard:
        graph.add_node(alias, partial(hear, alias)).add_edge(START, alias)
    with closing(sqlite3.connect(log, check_same_thread=False)) as db:
        saver = SqliteSaver(db)
        saver.setup()
        expect("the peer's synchronous", db.execute("PRAGMA synchronous").fetchone(), (2,))
        app = graph.compile(checkpointer=saver)
        start = perf_counter()
        for n, body in enumerate(sent):
            app.invoke({"body": body, "heard_by": []}, {"configurable": {"thread_id": str(n)}})
        seconds = perf_counter() - start
    workload.check_heard(list(heard.values()), sent)
    return sends * len(heard) / seconds


def senders_to_handlers(sends: int, *, log: Path) -> float:
    """64 tasks send for the lead, each waiting for its commit, to `async def` handlers."""
    sent = workload.bodies(sends)
    heard: dict[str, list[str]] = {alias: [] for alias in workload.MEMBERS}

    async def hear(session: AsyncSession, message: Message) -> None:
        heard[session.alias].append(message.body)

    async def broadcast() -> float:
        async with AsyncRuntime(workload.CONFIG, log=log) as board:
            lead = await board.join("lead", groups=["team"])
            for alias in heard:
                await board.join(alias, groups=["team"], on_message=hear)
            start = perf_counter()
            await _send_concurrently(lead, sent)
            await board.settle()
            return perf_counter() - start

    seconds = asyncio.run(broadcast())
    workload.check_heard([sorted(own) for own in heard.values()], sent)
    return sends * len(heard) / seconds


def senders_to_readers(sends: int, *, log: Path) -> float:
    """The same senders, while each member reads and acknowledges in a task of its own."""
    sent = workload.bodies(sends)

    async def read(member: AsyncSession) -> list[str]:
        heard: list[str] = []
        while len(heard) < sends and (mail := await member.inbox(wait=10)):
            heard += [message.body for message in mail]
            await member.ack(*mail)
        return sorted(heard)

    async def broadcast() -> float:
        async with AsyncRuntime(workload.CONFIG, log=log) as board:
            lead = await board.join("lead", groups=["team"])
            members = [await board.join(alias, groups=["team"]) for alias in workload.MEMBERS]
            start = perf_counter()
            heard, _ = await asyncio.gather(
                asyncio.gather(*map(read, members)), _send_concurrently(lead, sent)
            )
            seconds = perf_counter() - start
        workload.check_heard(heard, sent)
        return seconds

    return sends * len(workload.MEMBERS) / asyncio.run(broadcast())


async def _send_concurrently(lead: AsyncSession, sent: list[str]) -> None:
    async def send(bodies: list[str]) -> None:
        for body in bodies:
            await lead.send("#team", body)

    await asyncio.gather(*(send(sent[n::SENDERS]) for n in range(SENDERS)))


def on_a_new_log(trial: Callable[..., float], sends: int) -> float:
    with TemporaryDirectory() as folder:
        return trial(sends, log=Path(folder, "bench.db"))


def _with_fsync(plan: Plan) -> Iterator[Result]:
    sends, few = plan.size(5000), plan.size(200)
    graph_name = f"langgraph {version('langgraph')} SqliteSaver"
    blocking, graph, readers, handlers, autogen = plan.interleaved(
        {
            "callboard, inbox and ack": partial(on_a_new_log, workload.read_and_acknowledge, sends),
            graph_name: partial(on_a_new_log, checkpointed_graph, few),
            "callboard, async readers": partial(on_a_new_log, senders_to_readers, sends),
            "callboard, async handlers": partial(on_a_new_log, senders_to_handlers, sends),
            f"autogen-core {version('autogen-core')}": lambda: asyncio.run(publish(sends)),
        }
    )
    for who, figure, peer in (
        ("one blocking sender", blocking, graph),
        (f"{SENDERS} asyncio senders (the peer is in memory)", readers, autogen),
        (f"{SENDERS} asyncio senders (the peer is in memory)", handlers, autogen),
    ):
        title = f"{sends:,} broadcasts with fsync, from {who}"
        yield Result(
            title=title,
            settings=workload.CONFIG_TEXT,
            unit="deliveries/s",
            figure=figure,
            baseline=peer,
        )


def _long_log(
    plan: Plan, sends: int, write: Callable[[int, Path], None], to: str
) -> Iterator[Result]:
    peaks: list[float] = []
    live_sends = min(sends, 100_000)  # by then its tables are full, and its rate is steady
    with TemporaryDirectory() as folder:
        log = Path(folder, "long.db")
        in_a_new_process(write, sends, log)

        def replay() -> float:
            rate, peak = in_a_new_process(long_logs.replay, sends, log)
            peaks.append(peak)
            return float(rate)

        replayed, live = plan.interleaved(
            {
                "replay": replay,
                "live, async handlers": partial(
                    in_a_new_process, workload.async_handlers, live_sends
                ),
            }
        )
        (opening,) = plan.interleaved(
            {"Runtime(log=...)": lambda: in_a_new_process(long_logs.reopen, sends, log)}
        )
        size = Figure("the closed log", (log.stat().st_size / sends / 1000,))
    title = f"a log of {sends:,} settled broadcasts to {to}"
    result = partial(Result, settings=f'{workload.CONFIG_TEXT}; written with durability="process"')
    yield result(title=f"Replay of {title}", unit="deliveries/s", figure=replayed, baseline=live)
    yield result(title=f"Size of {title}", unit="kB a send", figure=size)
    yield result(title=f"Peak memory for {title}", unit="MB", figure=Figure("replay", tuple(peaks)))
    yield result(title=f"Opening {title}", unit="s", figure=opening)


def measure(plan: Plan) -> Iterator[Result]:
    yield from _with_fsync(plan)
    lengths = os.environ.get("CALLBOARD_BENCH_SENDS", "100000,1000000").split(",")
    sizes = [plan.size(int(length)) for length in lengths]
    yield from _long_log(plan, min(sizes), long_logs.write_with_handlers, "handlers")
    for sends in sizes:
        yield from _long_log(plan, sends, long_logs.write_with_readers, "readers")
