"""What 10,000 sessions or tools cost: memory, threads, and the time of a send or a scope."""

import gc
import itertools
import threading
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import workload
from harness import Figure, Plan, Result, expect

from callboard import Runtime, Session

FEW, MANY = 10, 10_000
_items = itertools.count()


def join_idle(board: Runtime, count: int) -> list[Session]:
    return [
        board.join(
            f"idle-{n}", title=f"Task {n}", groups=[f"team-{n // 8}"], on_message=lambda s, m: None
        )
        for n in range(count)
    ]


def idle_sessions() -> Iterator[Result]:
    with Runtime(workload.RULES) as board:
        threads = set(threading.enumerate())
        tracemalloc.start()
        sessions = join_idle(board, MANY)
        gc.collect()
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        started = len(set(threading.enumerate()) - threads)
        expect("sessions online", sum(peer.online for peer in board.peers()), len(sessions))
    title = f"{MANY:,} idle sessions, each with a card and a handler"
    memory = Figure("Python heap (tracemalloc)", (size / MANY / 1000,))
    yield Result(title=title, settings=workload.RULES_TEXT, unit="kB each", figure=memory)
    yield Result(
        title=title,
        settings=workload.RULES_TEXT,
        unit="in all",
        figure=Figure("new threads", (started,)),
    )


def send_microseconds(sessions: int, sends: int) -> float:
    sent, seconds = workload.bodies(sends), 0.0
    with Runtime(workload.RULES) as board:
        join_idle(board, sessions - 2)
        lead, member = board.join("lead"), board.join("member", inbound=workload.INBOUND)
        gc.collect()
        for first in range(0, sends, workload.SENDS_PER_READ):
            batch = sent[first : first + workload.SENDS_PER_READ]
            start = perf_counter()
            for body in batch:
                lead.send("member", body)
            seconds += perf_counter() - start
            mail = member.inbox()
            expect("the mail read was the mail sent", [m.body for m in mail] == batch, True)
            member.ack(*mail)
    return seconds / sends * 1e6


def with_tools(count: int) -> Runtime:
    """Five tools a view, and guidance to the next view, so a scope's size does not vary."""
    views = {f"View{n}": f"/area-{n}/**" for n in range(count // 5)}
    tools = [
        {
            "name": f"tool_{n}",
            "ensure_view": f"View{n // 5}",
            "guidance": [{"tool": f"tool_{(n + 5) % count}", "reason": "next"}],
        }
        for n in range(count)
    ]
    return Runtime({"tools": {"views": views, "tools": tools}})


def scope_microseconds(board: Runtime, tools: int, calls: int) -> float:
    """The paths all differ and visit every view, so that no cache of answers can stand in."""
    paths = [f"/area-{n % (tools // 5)}/item-{next(_items)}" for n in range(calls)]
    start = perf_counter()
    shown = sum(len(board.scope(path).tools) for path in paths)
    seconds = perf_counter() - start
    expect("tools shown", shown, 10 * calls)
    return seconds / calls * 1e6


def growth(plan: Plan, title: str, of: str, settings: str, trial: Callable[[int], float]) -> Result:
    many, few = plan.interleaved({f"{n:,} {of}": partial(trial, n) for n in (MANY, FEW)})
    return Result(title=title, settings=settings, unit="us", figure=many, baseline=few)


def measure(plan: Plan) -> Iterator[Result]:
    yield from idle_sessions()
    calls = plan.size(10_000)
    yield growth(
        plan,
        "A direct send",
        "sessions",
        f"{workload.RULES_TEXT}; the recipient has an inbound policy",
        lambda n: send_microseconds(n, calls),
    )
    with with_tools(FEW) as few, with_tools(MANY) as many:
        boards = {FEW: few, MANY: many}
        yield growth(
            plan,
            "A scope",
            "tools",
            "the catalog",
            lambda n: scope_microseconds(boards[n], n, calls),
        )
