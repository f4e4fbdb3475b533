"""Writing, replaying and reopening a long log. Each runs in a process that imports no peer."""

import asyncio
from pathlib import Path
from time import perf_counter

import workload
from harness import expect

import callboard
from callboard import AsyncRuntime, AsyncSession, Message, Runtime


def write_with_readers(sends: int, log: Path) -> None:
    workload.read_and_acknowledge(sends, log=log, durability="process")


def write_with_handlers(sends: int, log: Path) -> None:
    """The broadcast of `workload.async_handlers`, so the log has each handler's start and end."""

    async def hear(session: AsyncSession, message: Message) -> None:
        pass

    async def broadcast() -> None:
        async with AsyncRuntime(workload.CONFIG, log=log, durability="process") as board:
            lead = await board.join("lead", groups=["team"])
            for alias in workload.MEMBERS:
                await board.join(alias, groups=["team"], on_message=hear)
            sent = workload.bodies(sends)
            for first in range(0, sends, workload.SENDS_PER_READ):
                batch = sent[first : first + workload.SENDS_PER_READ]
                await asyncio.gather(*(lead.send("#team", body) for body in batch))
                await board.settle()

    asyncio.run(broadcast())


def replay(sends: int, log: Path) -> tuple[float, float]:
    """Deliveries a second, and the process's peak resident memory in MB."""
    start = perf_counter()
    result = callboard.replay(log)
    seconds = perf_counter() - start
    expect("differences", len(result.differences), 0)
    expect("replayed turns", result.turns.replayed, sends * len(workload.MEMBERS))
    return sends * len(workload.MEMBERS) / seconds, _peak_megabytes()


def reopen(sends: int, log: Path) -> float:
    start = perf_counter()
    with Runtime(log=log) as board:
        seconds = perf_counter() - start
        expect("recovered turns", board.usage().turns, sends * len(workload.MEMBERS))
        expect("unacknowledged mail", sum(peer.waiting for peer in board.peers()), 0)
    return seconds


def _peak_megabytes() -> float:
    """Linux only. `ru_maxrss` would count the parent too, since it survives an exec."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
