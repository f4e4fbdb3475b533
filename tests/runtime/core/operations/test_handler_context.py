"""The session that a handler is given is in its job from any thread."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import count
from multiprocessing.pool import ThreadPool

import pytest
from hosting import PATIENCE, Background, eventually

from callboard import AsyncRuntime, BadArgument, Halted, RetryLater, Runtime, Session, Views
from callboard.testing import rerun

OPEN = {"name": "open", "steps": [{"op": "navigate", "path": "/orders/{{id}}"}]}
CONFIG = {"tools": {"views": {"order": "/orders/:id"}, "tools": [OPEN]}}
MOVES = {
    "navigate": lambda session: session.navigate("/orders/7"),
    "execute": lambda session: session.execute("open", {"id": "7"}),
    "scoped": lambda session: {t.name: t for t in session.scoped_tools()}["open"](id="7"),
}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def answer(board, body, **names):
    return board.operator.start("support", body, **names).result(PATIENCE).body


@pytest.mark.parametrize("how", MOVES)
def test_a_threads_move_is_its_handlers_and_no_other_accounts(pool, how):
    def handle(session, message):
        if message.body == "move":
            pool.submit(MOVES[how], session).result()
        return session.scope().path

    with Runtime(CONFIG) as board:
        support = board.join("support", on_message=handle)
        assert answer(board, "move", account="acme") == "/orders/7"
        assert answer(board, "look", account="globex") == support.scope().path == "/"


def test_a_threads_charges_asks_state_and_text_belong_to_the_job(pool):
    def work(session):
        session.charge(tokens=5)
        session.emit("working")
        session.state["seen"] = session.conversation["seen"] = True
        child = session.start("clerk", "child").result(PATIENCE)
        return f"{session.ask('clerk', 'who?').body} {child.body}"

    with Runtime() as board:
        board.join("clerk", on_message=lambda session, message: message.account)
        support = board.join("support", on_message=lambda s, _: pool.submit(work, s).result())
        job = board.operator.start("support", "go", account="acme", conversation="jane")
        assert job.result(PATIENCE).body == "acme acme"
        assert [update.text for update in job.stream()] == ["working"]
        assert board.usage().accounts["acme"].tokens == 5
        assert dict(support.state) == {"seen": True}


def test_threads_steps_and_sends_are_not_repeated_in_a_later_run_or_a_rerun(pool, tmp_path):
    made = []

    def pay(item):
        made.append(item)
        return item.upper()

    def handle(session, message):
        def branch(item):
            paid = session.once("pay", lambda: pay(item))
            session.send("operator", paid, mode="context")
            return paid

        items = "cba" if message.redelivered else "abc"
        paid = "".join(sorted(pool.map(branch, items)))
        if not message.redelivered:
            raise RetryLater(0.05)
        return paid

    with Runtime(log=tmp_path / "team.db") as board:
        board.join("support", on_message=handle)
        assert answer(board, "go") == "ABC"
        assert [m.body for m in board.operator.inbox() if m.mode == "context"] == ["A", "B", "C"]
    assert not rerun(tmp_path / "team.db", {"support": handle}).differences
    assert made == ["a", "b", "c"]


def test_a_thread_of_a_tool_is_in_the_job_too(pool):
    views = Views()

    @views.tool()
    def spend(session: Session) -> None:
        """Call a model."""
        pool.submit(session.charge, 5).result()

    with Runtime() as board:
        board.mount(views)
        board.join("support", on_message=lambda session, _: str(session.execute("spend").done))
        assert answer(board, "go", account="acme") == "True"
        assert board.usage().accounts["acme"].tokens == 5


def test_a_thread_that_hands_work_to_the_loop_is_in_the_job_too(pool):
    async def handle(session, message):
        loop = asyncio.get_running_loop()

        def work():
            asyncio.run_coroutine_threadsafe(session.charge(5), loop).result()

        await loop.run_in_executor(pool, work)
        return "done"

    async def main():
        async with AsyncRuntime() as board:
            await board.join("support", on_message=handle)
            await (await board.operator.start("support", "go", account="acme")).result(PATIENCE)
            return (await board.usage()).accounts["acme"].tokens

    assert asyncio.run(main()) == 5


@pytest.mark.parametrize("names", [{}, {"account": "acme"}])
@pytest.mark.parametrize("fails", [False, True])
def test_a_kept_session_works_in_a_later_call_and_outside_any(names, fails):
    kept = []

    def handle(session, message):
        kept.append(session)
        if message.body == "fail":
            raise ValueError("no")
        kept[0].charge(5)
        return "done"

    with Runtime(CONFIG) as board:
        support, sink = board.join("support", on_message=handle), board.join("sink")
        board.operator.start("support", "fail" if fails else "go", **names)
        board.settle(PATIENCE)
        assert answer(board, "go", account="globex") == "done"
        assert board.usage().accounts["globex"].tokens == 5
        assert kept[0].send("sink", "later").ok
        assert [(m.job, m.account) for m in sink.inbox()] == [(None, None)]
        assert kept[0].navigate("/orders/7").path == "/orders/7"
        assert support.scope().path == ("/" if names else "/orders/7")
        support.client = "own"
        assert ({*kept}, kept[0].client) == ({support}, "own")
        assert kept[0] != sink


def test_a_thread_that_outlives_its_handler_sees_no_other_account():
    kept = []

    with Runtime() as board:
        board.join("support", on_message=lambda session, _: kept.append(session) or "done")
        board.join("globex-bob").start("support", "go", account="globex").result(PATIENCE)
        answer(board, "go", account="acme")
        tools = {tool.name: tool for tool in kept[-1].toolset()}
        assert "globex" not in str(tools["peer_list"]())


def test_a_thread_left_by_a_customers_failed_handler_is_halted_and_still_charged(pool):
    begun, may_go_on, left = threading.Event(), threading.Event(), []

    def work(session):
        session.check()
        begun.set()
        may_go_on.wait(PATIENCE)
        session.charge(5)
        session.check()

    def handle(session, message):
        left.append(pool.submit(work, session))
        begun.wait(PATIENCE)
        raise ValueError("no")

    with Runtime() as board:
        board.join("support", on_message=handle)
        board.operator.start("support", "go", account="acme")
        board.settle(PATIENCE)
        may_go_on.set()
        assert isinstance(left[0].exception(PATIENCE), Halted)
        assert board.usage().accounts["acme"].tokens == 5


@pytest.mark.parametrize("account", [None, "acme"])
def test_a_threads_ask_gets_its_reply_after_the_handler_has_returned(pool, account):
    asking = []

    def handle(session, message):
        asking.append(pool.submit(session.ask, "clerk", "who?"))
        eventually(clerk.inbox)
        return "started"

    with Runtime() as board:
        clerk = board.join("clerk")
        board.join("support", on_message=handle)
        job = board.operator.start("support", "go", account=account)
        (question,) = clerk.inbox(wait=PATIENCE)
        eventually(lambda: not board._operations.live.handlers.count)
        clerk.send("support", "me", reply_to=question)
        assert asking[0].result(PATIENCE).body == "me"
        clerk.ack(question)
        assert job.result(PATIENCE).body == "started"


def test_an_approved_call_after_a_step_is_not_taken_for_that_of_the_steps_thread(pool):
    paid, views = [], Views()
    views.add(lambda: paid.append(30) or len(paid), name="pay", approve=True)

    def handle(session, message):
        session.once("first", lambda: pool.submit(session.execute, "pay").result() and None)
        session.execute("pay")
        return "paid twice"

    with Runtime() as board:
        board.mount(views)
        board.join("support", on_message=handle)
        job = board.operator.start("support", "go")
        for _ in range(2):
            (question,) = board.operator.inbox(wait=PATIENCE)
            board.operator.send("support", "yes", reply_to=question)
        assert (job.result(PATIENCE).body, paid) == ("paid twice", [30, 30])


def tokens_by_account(usage):
    return {name: each.tokens for name, each in usage.accounts.items() if each.tokens}


def on_thread(function, *args):
    return Background(function, *args).outcome()


@pytest.fixture
def queued():
    """A thread that no handler started, which gets its work by a queue."""
    with ThreadPool(1) as workers:
        yield lambda function, *args: workers.apply(function, args)


@pytest.fixture
def ways(pool, queued):
    return {
        "here": lambda function, *args: function(*args),
        "thread": on_thread,
        "pool": lambda function, *args: pool.submit(function, *args).result(),
        "pool in thread": lambda *work: on_thread(lambda: pool.submit(*work).result()),
        "thread in pool": lambda *work: pool.submit(on_thread, *work).result(),
        "thread in thread": lambda *work: on_thread(on_thread, *work),
        "queue": queued,
        "queue with context": lambda *work: queued(copy_context().run, *work),
    }


PLACED = [
    "thread",
    "pool",
    "pool in thread",
    "thread in pool",
    "thread in thread",
    "queue with context",
]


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
@pytest.mark.parametrize("way", PLACED)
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


@pytest.mark.parametrize("way", PLACED)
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

    def work(session):
        paid = session.once("pay", lambda amount: next(payments), 30)
        return f"{paid} {session.ask('clerk', 'next?').body}"

    def handle(session, message):
        if message.redelivered:
            return ways[way](work, session)
        work(session)
        raise RetryLater(0.05)

    with Runtime() as board:
        board.join("clerk", on_message=lambda *_: str(next(tickets)))
        board.join("support", on_message=handle)
        assert answer(board, "go") == "1 1"


@pytest.mark.parametrize("way", PLACED)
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


def test_a_step_or_an_approval_that_came_by_a_queue_is_refused(queued):
    made, views = [], Views()
    views.add(lambda: made.append("tool"), name="pay", approve=True)

    def handle(session, message):
        with pytest.raises(BadArgument, match=r"once\('pay'\) cannot tell which step"):
            queued(session.once, "pay", made.append, "step")
        with pytest.raises(BadArgument, match="approval of pay cannot tell which step"):
            queued(session.execute, "pay")
        return "refused"

    with Runtime() as board:
        board.mount(views)
        board.join("support", on_message=handle)
        assert (answer(board, "go"), made) == ("refused", [])


def test_a_worker_that_outlives_the_step_which_started_it_is_in_no_known_step():
    workers = []

    def handle(session, message):
        session.once("start", lambda: workers.append(ThreadPool(1)))
        with workers[0], pytest.raises(BadArgument, match="cannot tell which step"):
            workers[0].apply(support.once, ("pay", int))
        return "refused"

    with Runtime() as board:
        support = board.join("support", on_message=handle)
        assert answer(board, "go") == "refused"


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


@pytest.mark.parametrize("starter_runs_on", [False, True])
def test_a_worker_that_one_handler_started_charges_each_sessions_own_account(starter_runs_on):
    workers, may_end = [], threading.Event()

    def handle(session, message):
        if message.account == "acme":
            workers.append(ThreadPool(1))
            may_end.wait(PATIENCE)
        else:
            workers[0].apply(session.charge, (5,))
        return "done"

    with Runtime() as board:
        support = board.join("support", on_message=handle, concurrency=2)
        first = board.operator.start("support", "go", account="acme")
        with eventually(lambda: workers)[0]:
            if not starter_runs_on:
                may_end.set()
                first.result(PATIENCE)
            answer(board, "go", account="globex")
            may_end.set()
            first.result(PATIENCE)
            workers[0].apply(support.charge, (7,))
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
