"""Work that comes by a queue is of the handler or step that queued it."""

import asyncio
import gc
import queue
import threading
import weakref
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
from hosting import PATIENCE, Background, eventually

from callboard import AsyncRuntime, BadArgument, RetryLater, Runtime, Session, Views
from callboard.core.operations.live_session import handling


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


def with_timeout(works):
    while True:
        try:
            work = works.get(timeout=0.01)
        except queue.Empty:
            continue
        if work is None:
            return
        run(work)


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


async def in_tasks(works):
    async with asyncio.TaskGroup() as tasks:
        while True:
            tasks.create_task(arun(await works.get()))


def answer(board, **names):
    return board.operator.start("support", "go", **names).result(PATIENCE).body


def async_answer(handle, clerk=None):
    async def main():
        async with AsyncRuntime() as board:
            await board.join("clerk", on_message=clerk)
            await board.join("support", on_message=handle)
            return (await (await board.operator.start("support", "go")).result(PATIENCE)).body

    return asyncio.run(main())


def again_once(message):
    if not message.redelivered:
        raise RetryLater(0.05)


WORK = {
    "args": lambda session, pay: session.once("pay", pay, 30),
    "no args": lambda session, pay: session.once("pay", pay),
    "ask": lambda session, pay: session.ask("clerk", "next?"),
}


@pytest.mark.parametrize("what", WORK)
@pytest.mark.parametrize("later", ["here", "queued"])
@pytest.mark.parametrize("serve", [until_none, by_iter, with_timeout, on_threads])
@pytest.mark.parametrize("kind", [queue.Queue, queue.LifoQueue])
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


def test_work_that_a_finished_step_left_in_the_queue_gives_its_result_to_no_other():
    payments = count(1)

    def handle(session, message):
        def work():
            return session.once("pay", lambda amount: next(payments), 30)

        works = queue.Queue()
        session.once("outer", lambda: works.put((Future(), work)))
        works.put(None)
        Background(until_none, works).outcome()
        again_once(message)
        return str(work())

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert answer(board) == "2"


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


def polls_for_a_hint(session, items, pay):
    for n in range(2):
        with suppress(queue.Empty):
            items.get_nowait()
        session.once("pay", pay, n)


def looks_before_it_takes(session, items, pay):
    for n in range(2):
        if not items.empty():
            items.get()
        session.once("pay", pay, n)


def goes_on_after_the_loop(session, items, pay):
    while not items.empty():
        items.get()
    for n in range(2):
        session.once("pay", pay, n)


def leaves_the_loop_by_an_error(session, items, pay):
    def drain():
        while True:
            raise_if(items.get_nowait())

    with suppress(queue.Empty, ValueError):
        drain()
    for n in range(2):
        session.once("pay", pay, n)


def raise_if(item):
    if item:
        raise ValueError(item)


@pytest.mark.parametrize(
    "go_on",
    [polls_for_a_hint, looks_before_it_takes, goes_on_after_the_loop, leaves_the_loop_by_an_error],
)
def test_code_that_would_run_without_a_steps_item_is_not_in_that_step(go_on):
    paid = []

    def handle(session, message):
        items = queue.Queue()
        session.once("outer", lambda: items.put("hint"))
        go_on(session, items, paid.append)
        again_once(message)
        return "done"

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert (answer(board), paid) == ("done", [0, 1])


def test_a_connection_that_a_step_gave_back_is_no_work_of_its():
    paid, connections = [], queue.Queue()
    connections.put(object())

    def handle(session, message):
        session.once("outer", lambda: connections.put(connections.get()))
        for n in range(2):
            connection = connections.get()
            session.once("pay", paid.append, n)
            connections.put(connection)
        again_once(message)
        return "done"

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert (answer(board), paid) == ("done", [0, 1])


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
        with pytest.raises(BadArgument, match="may be working for another account"):
            call(works, lambda: support.send("sink", "secret"))
        return "refused"

    with Runtime() as board:
        support, sink = board.join("support", on_message=handle, concurrency=2), board.join("sink")
        board.join("other", on_message=handle)
        board.operator.start("support", "go", account="acme")
        has_begun.wait(PATIENCE)
        job = board.operator.start(alias, "go", account="globex")
        assert (job.result(PATIENCE).body, sink.inbox()) == ("refused", [])
        may_end.set()
    works.put(None)


@pytest.mark.parametrize("alias", ["support", "other"])
@pytest.mark.parametrize("starter_runs_on", [False, True])
@pytest.mark.parametrize("serve", [awaiting, with_wait_for, in_tasks])
def test_one_accounts_task_sends_no_other_accounts_mail_as_its_own(serve, starter_runs_on, alias):
    async def main():
        works, workers, may_end = asyncio.Queue(), asyncio.Queue(), asyncio.Event()

        async def handle(session, message):
            if message.account == "acme":
                workers.put_nowait(asyncio.create_task(serve(works)))
                return str(await may_end.wait())
            await acall(works, lambda: session.send("sink", "own"))
            with suppress(BadArgument):
                await acall(works, lambda: support.send("sink", "joined"))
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

    assert asyncio.run(main()) == [("own", "globex"), ("joined", None)][: 2 - starter_runs_on]


@pytest.mark.parametrize("alias", ["support", "other"])
def test_a_task_behind_another_kind_of_queue_sends_no_other_accounts_mail(alias):
    async def main():
        works, workers, may_end = AsyncHandmade(), asyncio.Queue(), asyncio.Event()

        async def handle(session, message):
            if message.account == "acme":
                workers.put_nowait(asyncio.create_task(awaiting(works)))
                await acall(works, lambda: session.send("sink", "own"))
                while await support.send("sink", "joined") and not await may_end.wait():
                    pass
                return "sent"
            for sender in (session, support):
                with pytest.raises(BadArgument, match="may be working for another account"):
                    await acall(works, lambda sender=sender: sender.send("sink", "secret"))
            return "refused"

        async with AsyncRuntime() as board:
            support = await board.join("support", on_message=handle, concurrency=2)
            await board.join("other", on_message=handle)
            sink = await board.join("sink")
            first = await board.operator.start("support", "go", account="acme")
            worker = await workers.get()
            await (await board.operator.start(alias, "go", account="globex")).result(PATIENCE)
            may_end.set()
            await first.result(PATIENCE)
            worker.cancel()
            return [(message.body, message.account) for message in await sink.inbox()]

    assert asyncio.run(main()) == [("own", "acme"), ("joined", "acme")]


def test_a_thread_that_has_had_another_jobs_work_does_not_charge_its_starter():
    works, has_begun, may_end = queue.Queue(), threading.Event(), threading.Event()

    def handle(session, message):
        if message.body == "first":
            Background(until_none, works)
            has_begun.set()
            return str(may_end.wait(PATIENCE))
        call(works, lambda: support.charge(5))
        return "done"

    with Runtime() as board:
        support = board.join("support", on_message=handle, concurrency=2)
        first = board.operator.start("support", "first")
        has_begun.wait(PATIENCE)
        answer(board)
        may_end.set()
        first.result(PATIENCE)
        assert not any(each.tokens for each in board.usage().jobs.values())
    works.put(None)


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


def test_an_item_that_waits_keeps_no_handlers_call_in_memory():
    items, calls = queue.PriorityQueue(), []

    def handle(session, message):
        calls.append(weakref.ref(handling.get()))
        items.put(2)
        items.put(1)
        return "done"

    def is_freed():
        gc.collect()
        return calls[0]() is None

    with Runtime() as board:
        board.join("support", on_message=handle)
        answer(board)
        eventually(is_freed)
    assert [items.get(), items.get()] == [1, 2]
