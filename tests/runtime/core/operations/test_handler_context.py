"""The session that a handler is given is in its job from any thread."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hosting import PATIENCE, eventually

from callboard import AsyncRuntime, Halted, RetryLater, Runtime, Session, Views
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
