"""A thread is in the job and the step of the handler that it works for."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import ContextVar, copy_context
from itertools import count
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue

import pytest
from hosting import PATIENCE, Background, eventually

from callboard import AsyncRuntime, BadArgument, Halted, JobFailed, RetryLater, Runtime, Views
from callboard.core.operations.live_session import handling
from callboard.testing import rerun

CONFIG = {"tools": {"views": {"order": "/orders/:id"}}}


def run_into(future, function, args):
    try:
        future.set_result(function(*args))
    except BaseException as error:
        future.set_exception(error)


class Worker:
    """A thread that takes its work from a queue, so that no context comes with it."""

    def __init__(self, start=Background):
        self._queue = SimpleQueue()
        start(self._serve)

    def __call__(self, function, *args):
        self.put(done := Future(), function, *args)
        return done.result(PATIENCE)

    def put(self, done, function, *args):
        self._queue.put((done, function, args))

    def close(self):
        self._queue.put(None)

    def _serve(self):
        for done, function, args in iter(self._queue.get, None):
            run_into(done, function, args)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def answer(board, body, **names):
    return board.operator.start("support", body, **names).result(PATIENCE).body


def tokens_by_account(usage):
    return {name: each.tokens for name, each in usage.accounts.items() if each.tokens}


def on_thread(function, *args):
    return Background(function, *args).outcome()


@pytest.fixture
def queued():
    with closing(Worker()) as worker:
        yield worker


@pytest.fixture
def ways(pool, queued):
    def in_callback(function, *args):
        first, second = Future(), Future()
        first.add_done_callback(lambda _: run_into(second, function, args))
        queued(first.set_result, None)
        return second.result(0)

    def in_pools_callback(function, *args):
        done = Future()
        thread_pool.apply_async(int, callback=lambda _: run_into(done, function, args))
        return done.result(PATIENCE)

    with ThreadPool(1) as thread_pool:
        yield {
            "keyword": lambda function, *args: thread_pool.starmap(func=function, iterable=[args])[
                0
            ],
            "pool's callback": in_pools_callback,
            "here": lambda function, *args: function(*args),
            "pool": lambda function, *args: pool.submit(function, *args).result(),
            "ThreadPool": lambda function, *args: thread_pool.starmap(function, [args])[0],
            "callback": in_callback,
            "queue with context": lambda *work: queued(copy_context().run, *work),
            "thread": on_thread,
            "pool in thread": lambda *work: on_thread(lambda: pool.submit(*work).result()),
            "thread in pool": lambda *work: pool.submit(on_thread, *work).result(),
            "thread in thread": lambda *work: on_thread(on_thread, *work),
            "queue": queued,
        }


DIRECT = ["pool", "ThreadPool", "keyword", "callback", "pool's callback", "queue with context"]
PLACED = [*DIRECT, "thread", "pool in thread", "thread in pool", "thread in thread"]


def twice(inner, outer, work):
    """A handler that does the same work in a step and after it, and is run again between them."""

    def handle(session, message):
        first = session.once("outer", lambda: inner(work, session))
        if not message.redelivered:
            raise RetryLater(0.05)
        return f"{first} {outer(work, session)}"

    return handle


@pytest.mark.parametrize("args", [(), (30,)])
@pytest.mark.parametrize("outer", ["here", "same"])
@pytest.mark.parametrize("way", [*PLACED, "queue"])
def test_a_step_on_a_steps_thread_gives_its_result_to_no_other(ways, way, outer, args, tmp_path):
    payments = count(1)

    def work(session):
        return session.once("pay", lambda *_: next(payments), *args)

    handle = twice(ways[way], ways.get(outer, ways[way]), work)
    with Runtime(log=tmp_path / "team.db") as board:
        board.join("support", on_message=handle)
        assert answer(board, "go") == "1 2"
    assert not rerun(tmp_path / "team.db", {"support": handle}).differences
    assert next(payments) == 3


@pytest.mark.parametrize("outer", ["here", "same", "next step"])
@pytest.mark.parametrize("way", [*PLACED, "queue"])
def test_an_ask_on_a_steps_thread_gives_its_reply_to_no_other(ways, way, outer):
    tickets = count(1)

    def in_next_step(work, session):
        return session.once("next", lambda: ways[way](work, session))

    later = {"here": ways["here"], "same": ways[way], "next step": in_next_step}[outer]
    with Runtime() as board:
        board.join("clerk", on_message=lambda *_: str(next(tickets)))
        handle = twice(ways[way], later, lambda session: session.ask("clerk", "next?").body)
        board.join("support", on_message=handle)
        assert answer(board, "go") == "1 2"


@pytest.mark.parametrize("way", [*PLACED, "queue"])
def test_each_of_two_steps_threads_needs_its_own_approval(ways, way):
    payments, views = count(1), Views()
    views.add(lambda: next(payments), name="pay", approve=True)

    def handle(session, message):
        for name in "ab":
            session.once(name, lambda: ways[way](session.execute, "pay").done)
        return "paid"

    with Runtime() as board:
        board.mount(views)
        board.join("support", on_message=handle)
        job = board.operator.start("support", "go")
        for _ in range(2):
            (question,) = board.operator.inbox(wait=PATIENCE)
            board.operator.send("support", "yes", reply_to=question)
        assert (job.result(PATIENCE).body, next(payments)) == ("paid", 3)


@pytest.mark.parametrize("way", PLACED)
def test_work_that_moves_to_a_thread_is_not_made_again(ways, way):
    payments, tickets = count(1), count(1)

    def handle(session, message):
        run = ways[way if message.redelivered else "here"]
        paid = run(session.once, "pay", lambda amount: next(payments), 30)
        ticket = (run if way in DIRECT else ways["here"])(session.ask, "clerk", "next?")
        if not message.redelivered:
            raise RetryLater(0.05)
        return f"{paid} {ticket.body}"

    with Runtime() as board:
        board.join("clerk", on_message=lambda *_: str(next(tickets)))
        board.join("support", on_message=handle)
        assert answer(board, "go") == "1 1"


@pytest.mark.parametrize("way", [*PLACED, "queue"])
def test_an_unfinished_steps_thread_repeats_nothing(ways, way):
    payments = count(1)

    def handle(session, message):
        def outer():
            paid = ways[way](session.once, "pay", lambda: next(payments))
            if not message.redelivered:
                raise RetryLater(0.05)
            return paid

        return str(session.once("outer", outer))

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert answer(board, "go") == "1"


def test_a_step_or_an_approval_that_no_step_is_seen_to_wait_for_is_refused(queued):
    made, views = [], Views()
    views.add(lambda: made.append("tool"), name="pay", approve=True)

    def work(session):
        with pytest.raises(BadArgument, match=r"once\('pay'\) came by a queue"):
            session.once("pay", made.append, "step")
        with pytest.raises(BadArgument, match="approval of pay came by a queue"):
            session.execute("pay")
        return "refused"

    done = Future()  # made ahead of the step, so it is no sign of that

    def outer(session):
        queued.put(done, work, session)
        return done.result(PATIENCE)

    with Runtime() as board:
        board.mount(views)
        board.join("support", on_message=lambda s, _: s.once("outer", lambda: outer(s)))
        assert (answer(board, "go"), made) == ("refused", [])


def test_queued_steps_may_run_side_by_side_and_nest(queued):
    def handle(session, message):
        def first():
            inner = session.once("inner", str, "b")
            return inner + other(session.once, "second", str, "c")

        return queued(session.once, "first", first)

    with Runtime() as board, closing(Worker()) as other:
        board.join("support", on_message=handle)
        assert answer(board, "go") == "bc"


@pytest.mark.parametrize("in_step", [False, True])
def test_a_worker_that_is_started_on_first_use_repeats_nothing(in_step):
    payments, tickets, workers = count(1), count(1), []

    def start():
        workers[:] = workers or [Worker()]

    def handle(session, message):
        session.once("start", start) if in_step else start()
        paid = workers[0](session.once, "pay", lambda amount: next(payments), 30)
        for name in ("wrap", "ship"):
            workers[0](session.once, name, lambda: next(payments))
        ticket = workers[0](session.ask, "clerk", "next?")
        if not message.redelivered:
            raise RetryLater(0.05)
        return f"{paid} {ticket.body}"

    with Runtime() as board:
        board.join("clerk", on_message=lambda *_: str(next(tickets)))
        board.join("support", on_message=handle)
        assert [answer(board, "go"), answer(board, "again")] == ["1 1", "4 2"]
        assert next(payments) == 7
        workers[0].close()


@pytest.mark.parametrize("way", ["thread", "pool"])
def test_a_thread_that_outlives_its_failed_step_is_still_in_it(pool, way):
    payments, has_failed, left = count(1), threading.Event(), []

    def handle(session, message):
        def pay():
            has_failed.wait(PATIENCE)
            return session.once("pay", lambda amount: next(payments), 30)

        def outer():
            left.append(Background(pay).outcome if way == "thread" else pool.submit(pay).result)
            if not message.redelivered:
                raise RetryLater(0.05)
            return left[-1]()

        try:
            return str(session.once("outer", outer))
        finally:
            has_failed.set()
            left[-1]()

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert answer(board, "go") == "1"


@pytest.mark.parametrize("which", ["joined", "kept"])
@pytest.mark.parametrize("way", PLACED)
def test_any_session_of_the_alias_is_in_the_job_on_a_handlers_thread(ways, way, which):
    kept = []

    def work(session):
        session.charge(5)
        session.conversation["seen"] = True
        return str({tool.name: tool for tool in session.toolset()}["peer_list"]())

    def handle(session, message):
        kept.append(session)
        return ways[way](work, support if which == "joined" else kept[0])

    with Runtime() as board:
        support = board.join("support", on_message=handle)
        bob = board.join("globex-bob")
        bob.start("support", "go", account="globex", conversation="bob").result(PATIENCE)
        assert "globex" not in answer(board, "go", account="acme", conversation="jane")
        assert tokens_by_account(board.usage()) == {"globex": 5, "acme": 5}


@pytest.mark.parametrize("way", ["thread", "pool"])
@pytest.mark.parametrize("starter_runs_on", [False, True])
def test_a_worker_that_one_handler_started_charges_each_sessions_own_account(
    pool, starter_runs_on, way
):
    workers, may_end = [], threading.Event()

    def handle(session, message):
        if message.account == "acme":
            workers.append(Worker(Background if way == "thread" else pool.submit))
            may_end.wait(PATIENCE)
        else:
            workers[0](session.charge, 5)
        return "done"

    with Runtime() as board:
        support = board.join("support", on_message=handle, concurrency=2)
        first = board.operator.start("support", "go", account="acme")
        with closing(eventually(lambda: workers)[0]):
            if not starter_runs_on:
                may_end.set()
                first.result(PATIENCE)
            answer(board, "go", account="globex")
            may_end.set()
            first.result(PATIENCE)
            workers[0](support.charge, 7)
        assert tokens_by_account(board.usage()) == {"globex": 5}


def test_a_task_that_an_earlier_handler_started_charges_each_sessions_own_account():
    sessions, workers = asyncio.Queue(), []

    async def serve():
        while True:
            await (await sessions.get()).charge(5)
            sessions.task_done()

    async def handle(session, message):
        workers[:] = workers or [asyncio.create_task(serve())]
        sessions.put_nowait(session)
        await sessions.join()
        return "done"

    async def main():
        async with AsyncRuntime() as board:
            await board.join("support", on_message=handle)
            for account in ("acme", "globex"):
                job = await board.operator.start("support", "go", account=account)
                await job.result(PATIENCE)
            return tokens_by_account(await board.usage())

    assert asyncio.run(main()) == {"acme": 5, "globex": 5}


@pytest.mark.parametrize("way", [*PLACED, "queue"])
def test_the_move_of_a_steps_thread_is_repeated_when_the_step_is_not(ways, way):
    def handle(session, message):
        session.once("open", lambda: ways[way](session.navigate, "/orders/7").path)
        if not message.redelivered:
            raise RetryLater(0.05)
        return session.scope().path

    with Runtime(CONFIG) as board:
        board.join("support", on_message=handle)
        assert answer(board, "go", account="acme") == "/orders/7"


@pytest.mark.parametrize("account", [None, "acme"])
@pytest.mark.parametrize("way", ["thread", "pool"])
def test_a_thread_that_a_failed_handler_started_asks_nothing_more(pool, way, account):
    may_go_on, left = threading.Event(), []

    def work(session):
        may_go_on.wait(PATIENCE)
        session.charge(5)
        with pytest.raises(Halted):
            session.once("pay", int)
        with pytest.raises(Halted):
            session.ask("clerk", "who?", timeout=PATIENCE)
        return "halted"

    def handle(session, message):
        if way == "thread":
            left.append(Background(work, session).outcome)
        else:
            left.append(pool.submit(work, session).result)
        raise ValueError("no")

    with Runtime() as board:
        clerk = board.join("clerk")
        board.join("support", on_message=handle)
        job = board.operator.start("support", "go", account=account)
        board.settle(PATIENCE)
        may_go_on.set()
        assert (left[0](), clerk.inbox()) == ("halted", [])
        assert board.usage().jobs[job.id].tokens == 5


@pytest.mark.parametrize("way", PLACED)
def test_a_childs_failure_that_a_thread_has_caught_does_not_fail_the_job(ways, way):
    def fail(session, message):
        raise ValueError("no")

    def work(session):
        with suppress(JobFailed):
            return session.start("clerk", "try").result(PATIENCE).body
        return "fell back"

    with Runtime() as board:
        board.join("clerk", on_message=fail)
        board.join("support", on_message=lambda session, _: ways[way](work, session))
        assert answer(board, "go") == "fell back"


@pytest.mark.parametrize("way", ["thread", "pool"])
def test_a_thread_may_wait_for_the_board_to_settle(pool, way):
    left = []

    def handle(session, message):
        settle = board.settle, PATIENCE
        left.append(Background(*settle).outcome if way == "thread" else pool.submit(*settle).result)
        return "done"

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert (answer(board, "go"), left[0]()) == ("done", None)


def test_the_callback_of_a_finished_future_keeps_its_callers_variables():
    tenant, done = ContextVar("tenant"), Future()
    done.set_result(None)

    def handle(session, message):
        seen = []
        tenant.set("acme")
        done.add_done_callback(lambda _: seen.append(tenant.get()))
        return seen[0]

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert answer(board, "go") == "acme"


def test_a_finished_thread_keeps_no_handlers_call_in_memory():
    threads, calls = [], []

    def handle(session, message):
        calls.append(weakref.ref(handling.get()))
        threads.append(threading.Thread(target=int))
        threads[-1].start()
        threads[-1].join()
        return session.ask("clerk", "who?").body

    def is_freed():
        gc.collect()
        return calls[0]() is None

    with Runtime() as board:
        board.join("clerk", on_message=lambda *_: "me")
        board.join("support", on_message=handle)
        assert answer(board, "go") == "me"
        eventually(is_freed)


BESIDE_OTHER_WRAPPERS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from threading import Thread

from callboard import Runtime

tenant, seen = ContextVar("tenant", default=None), []


def wrap():
    start, submit = Thread.start, ThreadPoolExecutor.submit

    def starting(thread):  # as Sentry does
        run = thread.run.__func__
        thread.run = lambda: run(thread)
        start(thread)

    def submitting(*args):  # as OpenTelemetry does
        seen.append(tenant.get())
        return submit(*args)

    Thread.start, ThreadPoolExecutor.submit = starting, submitting


def handle(session, message):
    if message.body == "go":
        tenant.set("acme")
        (thread := Thread(target=support.charge, args=[5])).start()
        thread.join()
        ThreadPoolExecutor().submit(support.charge, 7).result()
    return "done"


if sys.argv[1] == "before":
    wrap()
with Runtime() as board:
    support = board.join("support", on_message=handle)
    board.operator.start("support", "begin").result()
    if sys.argv[1] == "after":
        wrap()
    board.operator.start("support", "go", account="acme").result()
    print(seen, board.usage().accounts["acme"].tokens)
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_other_libraries_may_wrap_the_same_methods(when):
    command = [sys.executable, "-c", BESIDE_OTHER_WRAPPERS, when]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (done.stdout, done.stderr) == ("['acme'] 12\n", "")


def test_a_pools_other_arguments_and_a_threads_own_run_are_left_alone(pool):
    def handle(session, message):
        assert pool.submit(dict, func=int, callback=int).result() == {"func": int, "callback": int}
        thread = threading.Thread()
        thread.run = int
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError, match="only be started once"):
            thread.start()
        return str(thread.run is int)

    with Runtime() as board:
        board.join("support", on_message=handle)
        assert answer(board, "go") == "True"


@pytest.mark.parametrize("way", ["thread", "pool", "queue"])
def test_branches_that_differ_only_in_the_step_before_keep_their_own_results(way):
    tickets = count(1)

    def handle(session, message):
        def branch(name):
            session.once("open", str, name)
            return session.once("ticket", lambda: next(tickets))

        names = ["bob", "ann"] if message.redelivered else ["ann", "bob"]
        got = {name: ways[way](lambda name=name: branch(name)) for name in names}
        if not message.redelivered:
            raise RetryLater(0.05)
        return f"{got['ann']} {got['bob']}"

    with Runtime() as board, closing(Worker()) as queued, ThreadPoolExecutor(1) as pool:
        ways = {"thread": on_thread, "queue": queued, "pool": lambda f: pool.submit(f).result()}
        board.join("support", on_message=handle)
        assert answer(board, "go") == "1 2"
