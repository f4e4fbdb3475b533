"""A worker is in the step that waits for it, and acts for no other account than its work's."""

import asyncio
import gc
import queue
import threading
import weakref
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
from hosting import PATIENCE, Background, eventually
from second_runs import again_once, async_answer

from callboard import AsyncRuntime, BadArgument, JobFailed, Runtime, Session, Views
from callboard.core.operations.live_session import handling


class Handmade:
    def __init__(self):
        self._items, self._count = deque(), threading.Semaphore(0)

    def put(self, item):
        self._items.append(item)
        self._count.release()

    def get(self):
        self._count.acquire()
        return self._items.popleft()


class AsyncHandmade:
    def __init__(self):
        self._items, self._count = deque(), asyncio.Semaphore(0)

    async def put(self, item):
        self._items.append(item)
        self._count.release()

    async def get(self):
        await self._count.acquire()
        return self._items.popleft()


def run(work):
    done, function = work
    try:
        done.set_result(function())
    except Exception as error:
        done.set_exception(error)


def call(works, function):
    works.put((done := Future(), function))
    return done.result(PATIENCE)


def until_none(works):
    while (work := works.get()) is not None:
        run(work)


def by_iter(works):
    for work in iter(works.get, None):
        run(work)


def in_batches(works):
    while True:
        batch = [works.get()]
        for work in batch:
            if work is None:
                return
            run(work)


def by_helper(works):
    def run_next():
        work = works.get()
        return work and not run(work)

    while run_next():
        pass


def on_threads(works):
    for work in iter(works.get, None):
        Background(run, work)


async def arun(work):
    done, function = work
    try:
        done.set_result(await function())
    except Exception as error:
        done.set_exception(error)


async def acall(works, function):
    await works.put((done := asyncio.Future(), function))
    return await done


async def awaiting(works):
    while True:
        await arun(await works.get())


async def with_wait_for(works):
    while True:
        try:
            work = await asyncio.wait_for(works.get(), 0.01)
        except TimeoutError:
            continue
        await asyncio.wait_for(arun(work), PATIENCE)


async def by_generator(works):
    async def items():
        while True:
            yield await works.get()

    async for work in items():
        await asyncio.gather(arun(work))


async def in_tasks(works):
    async with asyncio.TaskGroup() as tasks:
        while True:
            tasks.create_task(arun(await works.get()))


def answer(board, **names):
    return board.operator.start("support", "go", **names).result(PATIENCE).body


WORK = {
    "args": lambda session, pay: session.once("pay", pay, 30),
    "no args": lambda session, pay: session.once("pay", pay),
    "ask": lambda session, pay: session.ask("clerk", "next?"),
}


@pytest.mark.parametrize("what", WORK)
@pytest.mark.parametrize("later", ["here", "queued"])
@pytest.mark.parametrize("serve", [until_none, by_iter, in_batches, by_helper, on_threads])
@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue, Handmade])
def test_a_threads_work_for_a_step_gives_its_result_to_no_other(kind, serve, later, what):
    payments = count(1)

    def pay(*_):
        return str(next(payments))

    def handle(session, message):
        def work():
            return getattr(result := WORK[what](session, pay), "body", result)

        Background(serve, works := kind())
        try:
            first = session.once("outer", lambda: call(works, work))
            again_once(message)
            return f"{first} {call(works, work) if later == 'queued' else work()}"
        finally:
            works.put(None)

    with Runtime() as board:
        board.join("clerk", on_message=pay)
        board.join("support", on_message=handle)
        assert (answer(board), next(payments)) == ("1 2", 3)


@pytest.mark.parametrize("what", WORK)
@pytest.mark.parametrize("later", ["here", "queued"])
@pytest.mark.parametrize("serve", [awaiting, with_wait_for, in_tasks])
@pytest.mark.parametrize("started", ["each time", "once"])
def test_a_tasks_work_for_a_step_gives_its_result_to_no_other(started, serve, later, what):
    payments, workers = count(1), []

    def pay(*_):
        return str(next(payments))

    async def handle(session, message):
        async def work():
            return getattr(result := await WORK[what](session, pay), "body", result)

        if started == "each time" or not workers:
            workers.append((works := asyncio.Queue(), asyncio.create_task(serve(works))))
        works = workers[-1][0]
        first = await session.once("outer", lambda: acall(works, work))
        again_once(message)
        return f"{first} {await (acall(works, work) if later == 'queued' else work())}"

    assert (async_answer(handle, pay), next(payments)) == ("1 2", 3)


@pytest.mark.parametrize("form", ["record", "closure"])
def test_a_step_may_wait_on_an_event(form):
    payments = count(1)

    def handle(session, message):
        def pay():
            return session.once("pay", lambda amount: next(payments), 30)

        def serve():
            while item := works.get():
                if form == "record":
                    item.paid = pay()
                    item.done.set()
                else:
                    item()

        def outer():
            done = threading.Event()
            item = SimpleNamespace(done=done)
            works.put(
                item if form == "record" else lambda: (vars(item).update(paid=pay()), done.set())
            )
            done.wait(PATIENCE)
            return item.paid

        works = queue.Queue()
        Background(serve)
        first = session.once("outer", outer)
        works.put(None)
        again_once(message)
        return f"{first} {pay()}"

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert answer(board) == "1 2"


def test_items_that_a_skipped_step_would_have_queued_may_be_queued_again():
    made = []

    async def handle(session, message):
        async def consume():
            while item := await items.get():
                await session.once("file", made.append, item)
                await session.emit(item)
                items.task_done()

        async def find():
            for item in "abc":
                items.put_nowait(item)
                queued.append(item)
                await items.join()
            return queued

        items, queued = asyncio.Queue(), []
        worker = asyncio.create_task(consume())
        for item in [*(await session.once("find", find))[len(queued) :], None]:
            items.put_nowait(item)
        await worker
        again_once(message)
        return "done"

    assert (async_answer(handle), made) == ("done", ["a", "b", "c"])


def test_work_is_its_steps_although_that_step_has_raised():
    paid = []

    async def handle(session, message):
        async def pay_for_all():
            waits = [asyncio.Future() for _ in "abc"]
            for done, item in zip(waits, "abc", strict=True):
                works.put_nowait((done, partial(session.once, "pay", paid.append, item)))
            left.extend(waits)
            await waits[0]
            again_once(message)
            await asyncio.gather(*waits)

        works, left = asyncio.Queue(), []
        worker = asyncio.create_task(awaiting(works))
        try:
            return str(await session.once("outer", pay_for_all))
        finally:
            await asyncio.gather(*left)
            worker.cancel()

    assert (async_answer(handle), paid) == ("None", ["a", "b", "c"])


def test_code_that_only_holds_a_steps_future_is_not_in_that_step():
    paid = []

    def handle(session, message):
        def load():
            loading.put(done := Future())
            has_paid.wait(PATIENCE)
            done.set_result(None)

        loading, has_paid = queue.Queue(), threading.Event()
        step = Background(session.once, "load", load)
        for _pending in [None] if message.redelivered else [loading.get()]:
            session.once("pay", paid.append, 30)
        has_paid.set()
        step.outcome()
        again_once(message)
        return "done"

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert (answer(board), paid) == ("done", [30])


def test_queueing_an_item_runs_none_of_its_code():
    class Row:
        def __getattribute__(self, name):
            raise RuntimeError("detached")

    async def handle(session, message):
        async def queue_it():
            asyncio.Queue().put_nowait((Row(), "text"))

        return str(await session.once("queue", queue_it))

    assert async_answer(handle) == "None"


@pytest.mark.parametrize("args", [False, True])
def test_a_pipeline_with_steps_on_both_sides_repeats_nothing(args):
    made = []

    async def handle(session, message):
        async def consume():
            while (item := await items.get()) is not None:
                for name in ("read", "file"):
                    step = lambda *_, name=name, item=item: made.append(f"{name} {item}")  # noqa: E731
                    await session.once(name, step, *[item][:args])
                await session.ask("clerk", item)
                items.task_done()

        items = asyncio.Queue()
        workers = [asyncio.create_task(consume()) for _ in range(3 if message.redelivered else 2)]
        for item in "abc":
            items.put_nowait(item)
            await session.once("fetch", lambda item: items.join(), item)
        for _ in workers:
            items.put_nowait(None)
        await asyncio.gather(*workers)
        again_once(message)
        return "done"

    assert async_answer(handle, lambda _, m: made.append(f"ask {m.body}") or "ok") == "done"
    assert made == [f"{name} {item}" for item in "abc" for name in ("read", "file", "ask")]


def test_a_tool_that_a_worker_runs_keeps_its_own_path():
    views, seen = Views(), []

    @views.tool()
    def open_order(session: Session) -> None:
        """Go to an order."""
        session.navigate("/orders/7")
        seen.append(session.scope().path)

    def handle(session, message):
        call(works, lambda: session.execute("open_order"))
        return session.scope().path

    Background(until_none, works := queue.Queue())
    with Runtime({"tools": {"views": {"order": "/orders/:id"}}}) as board:
        board.mount(views)
        board.join("support", on_message=handle)
        assert [answer(board, account="acme")] == seen == ["/orders/7"]
    works.put(None)


@pytest.mark.parametrize("alias", ["support", "other"])
@pytest.mark.parametrize("serve", [until_none, on_threads])
@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue, Handmade])
def test_one_accounts_thread_sends_no_other_accounts_mail_as_its_own(kind, serve, alias):
    works, has_begun, may_end = kind(), threading.Event(), threading.Event()

    def handle(session, message):
        if message.account == "acme":
            Background(serve, works)
            has_begun.set()
            return str(may_end.wait(PATIENCE))
        with pytest.raises(BadArgument, match="could be doing any account's work"):
            call(works, lambda: support.send("sink", "secret"))
        return "refused"

    with Runtime() as board:
        support, sink = board.join("support", on_message=handle, concurrency=2), board.join("sink")
        board.join("other", on_message=handle)
        first = board.operator.start("support", "go", account="acme")
        has_begun.wait(PATIENCE)
        job = board.operator.start(alias, "go", account="globex")
        assert (job.result(PATIENCE).body, sink.inbox()) == ("refused", [])
        may_end.set()
        with pytest.raises(JobFailed, match="start it outside handlers"):
            first.result(PATIENCE)
    works.put(None)


@pytest.mark.parametrize("alias", ["support", "other"])
@pytest.mark.parametrize("starter_runs_on", [False, True])
@pytest.mark.parametrize("serve", [awaiting, with_wait_for, by_generator, in_tasks])
@pytest.mark.parametrize("kind", [asyncio.Queue, AsyncHandmade])
def test_one_accounts_task_sends_no_other_accounts_mail_as_its_own(
    kind, serve, starter_runs_on, alias
):
    async def main():
        works, workers, may_end = kind(), asyncio.Queue(), asyncio.Event()

        async def handle(session, message):
            if message.account == "acme":
                workers.put_nowait(asyncio.create_task(serve(works)))
                return str(await may_end.wait())
            for body, sender in (("own", session), ("joined", support)):
                with suppress(BadArgument):
                    await acall(works, partial(sender.send, "sink", body))
            return "sent"

        async with AsyncRuntime() as board:
            support = await board.join("support", on_message=handle, concurrency=2)
            await board.join("other", on_message=handle)
            sink = await board.join("sink")
            first = await board.operator.start("support", "go", account="acme")
            worker = await workers.get()
            if not starter_runs_on:
                may_end.set()
                await first.result(PATIENCE)
            await (await board.operator.start(alias, "go", account="globex")).result(PATIENCE)
            may_end.set()
            worker.cancel()
            return [(message.body, message.account) for message in await sink.inbox()]

    assert asyncio.run(main()) == ([] if starter_runs_on else [("own", "globex"), ("joined", None)])


def test_joins_session_is_in_an_accounts_job_in_a_loop_that_is_no_workers():
    async def main():
        async def model():
            while connections.qsize():
                await connections.get()
                await support.charge(5)

        async def branch():
            plan, prices = ["draft"], {"draft": 7}
            for _ in range(1):
                await support.charge(prices.get(plan.pop()))

        async def handle(session, message):
            await asyncio.gather(session.once("model", model), branch())
            return "done"

        (connections := asyncio.Queue()).put_nowait("first")
        async with AsyncRuntime() as board:
            support = await board.join("support", on_message=handle)
            await (await board.operator.start("support", "go", account="acme")).result(PATIENCE)
            return (await board.usage()).accounts["acme"].tokens

    assert asyncio.run(main()) == 12


@pytest.mark.parametrize("accounts", [(None, None), ("acme", "globex")])
def test_a_pools_work_is_not_charged_to_another_call_whose_session_was_kept(accounts):
    kept, both = [], threading.Barrier(2, timeout=PATIENCE)

    def handle(session, message):
        kept.append(session)
        both.wait()
        if message.body == "first":
            other = kept[kept[0] is session]
            with suppress(BadArgument), ThreadPoolExecutor() as pool:
                pool.submit(other.charge, 5).result()
        both.wait()
        return "done"

    with Runtime() as board:
        board.join("support", on_message=handle, concurrency=2)
        bodies = zip(("first", "second"), accounts, strict=True)
        first, _ = (board.operator.start("support", b, account=a) for b, a in bodies)
        board.settle(PATIENCE)
        spent = {id: each.tokens for id, each in board.usage().jobs.items() if each.tokens}
        assert spent == ({} if accounts[0] else {first.id: 5})


def test_an_event_that_is_kept_keeps_no_handlers_call_in_memory():
    events, calls = [], []

    def handle(session, message):
        calls.append(weakref.ref(handling.get()))
        session.once("make", lambda: events.append(threading.Event()))
        return "done"

    def is_freed():
        gc.collect()
        return calls[0]() is None

    with Runtime() as board:
        board.join("support", on_message=handle)
        answer(board)
        eventually(is_freed)
