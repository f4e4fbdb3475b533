"""Open approvals: the threads that they take, and what a quick job costs beside them."""

import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from harness import Figure, Plan, Result, expect

from callboard import Message, Runtime, Session, Views

FEW, ACCOUNTS, BATCH = 10, 100, 500


def refund(order: str) -> str:
    return f"refunded {order}"


def support(session: Session, message: Message) -> str:
    if message.body.startswith("order"):
        return session.execute("refund", {"order": message.body}).results[0]
    session.charge(tokens=100, cost=0.001)
    return "hello"


def names(number: int) -> dict[str, str]:
    return {"account": f"tenant {number % ACCOUNTS}", "conversation": f"customer {number}"}


def open_approvals(board: Runtime, first: int, last: int) -> None:
    for number in range(first, last):
        board.operator.start("support", f"order {number}", **names(number))
        if not number % BATCH:
            board.settle()
    board.settle()
    expect("open approvals", len(board.operator.inbox()), last)


def quick_jobs(board: Runtime, count: int) -> float:
    """Each is in a conversation that also has an approval open. The result is CPU time in µs."""
    start = process_time()
    for number in range(count):
        job = board.operator.start("support", "hi", **names(number % FEW))
        expect("the answer", job.result().body, "hello")
    return (process_time() - start) / count * 1e6


def measure(plan: Plan) -> Iterator[Result]:
    many, views = plan.size(10_000), Views()
    views.add(refund, approve=True)
    with (
        TemporaryDirectory() as folder,
        Runtime(log=Path(folder, "many.db")) as large,
        Runtime(log=Path(folder, "few.db")) as small,
    ):
        for board in (large, small):
            board.mount(views)
            board.join("support", on_message=support)
            open_approvals(board, 0, FEW)
        before = threading.active_count()
        open_approvals(large, FEW, many)
        yield Result(
            title="Threads of the process, beside open approvals",
            settings="none",
            unit="threads",
            figure=Figure(f"{many:,} approvals", (threading.active_count(),)),
            baseline=Figure(f"{FEW} approvals", (before,)),
        )
        figure, baseline = plan.interleaved(
            {
                f"{many:,} approvals": partial(quick_jobs, large, plan.size(1000)),
                f"{FEW} approvals": partial(quick_jobs, small, plan.size(1000)),
            }
        )
        yield Result(
            title="CPU time of a quick job with fsync, beside open approvals",
            settings="none",
            unit="µs",
            figure=figure,
            baseline=baseline,
        )
        for question in large.operator.inbox():
            large.operator.send("support", "yes", reply_to=question)
        large.settle()
        expect("jobs still running", len(large.jobs("running")), 0)
