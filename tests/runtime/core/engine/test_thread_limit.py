"""Where the system allows few threads, work waits for one."""

import asyncio
import threading

import pytest
from hosting import PATIENCE, bodies, echo, eventually

from callboard import AsyncRuntime, CallboardError, Runtime

UNLIMITED = {"limits": {"rate_per_minute": None, "mailbox": None}}


class Limit:
    """Refuses as Python does at the system's limit, which a test cannot set for root."""

    most = 1_000

    def __init__(self):
        self.threads = []
        self.lock = threading.Lock()


@pytest.fixture
def limit(monkeypatch, uncaught):
    limit, start = Limit(), threading.Thread.start

    def limited(thread):
        with limit.lock:
            limit.threads = [other for other in limit.threads if other.is_alive()]
            if len(limit.threads) >= limit.most:
                raise RuntimeError("can't start new thread")
            start(thread)
            limit.threads.append(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    yield limit
    assert uncaught == []


def asks(to):
    return lambda session, message: session.ask(to, message.body, timeout=None).body


def send_to_askers(board, count, to):
    for n in range(count):
        board.join(f"s{n}", on_message=asks(to(n)))
        board.operator.send(f"s{n}", str(n))


def assert_all_answered(board, count):
    board.settle(PATIENCE)
    assert sorted(bodies(board.operator.inbox())) == sorted(f"re: {n}" for n in range(count))
    assert board.dead_letters() == []


def test_400_handlers_ask_a_reader_with_130_threads(limit, caplog):
    limit.most = 130
    with Runtime(UNLIMITED) as board:
        oracle = board.join("oracle")
        send_to_askers(board, 400, lambda n: "oracle")
        eventually(lambda: "out_of_threads" in caplog.text)
        for _ in range(400):
            [question] = oracle.inbox(wait=PATIENCE, limit=1)
            oracle.send(question.sender, f"re: {question.body}", reply_to=question)
            oracle.ack(question)
        assert_all_answered(board, 400)


@pytest.mark.parametrize(("most", "count", "links"), [(130, 400, 1), (30, 60, 4), (5, 20, 1)])
def test_the_handlers_that_are_asked_get_the_threads_that_are_left(limit, gate, most, count, links):
    """Every asker has a chain of its own, and none asks before the threads have run out."""
    limit.most = most
    with Runtime(UNLIMITED, workers=count) as board:
        for n in range(count):
            for link in range(1, links + 1):
                handler = echo if link == links else asks(f"link{link + 1}-{n}")
                board.join(f"link{link}-{n}", on_message=handler)
            ask = asks(f"link1-{n}")
            board.join(f"s{n}", on_message=lambda s, m, ask=ask: gate(s, m) or ask(s, m))
            board.operator.send(f"s{n}", str(n))
        gate.open()
        assert_all_answered(board, count)


def test_with_no_thread_at_all_timeouts_fire_and_mail_waits_for_one(limit, tmp_path, caplog):
    with Runtime(log=tmp_path / "team.db") as board:
        limit.most = 0
        board.join("worker", on_message=echo)
        board.operator.send("worker", "0")
        with pytest.raises(TimeoutError, match="worker"):
            board.settle(0.01)
        eventually(lambda: "out_of_threads" in caplog.text)
        limit.most = 100
        assert_all_answered(board, 1)
    assert caplog.text.count("out_of_threads") == 1


def test_an_async_runtime_can_configure_and_close_with_no_thread(limit, tmp_path):
    async def main():
        async with AsyncRuntime(log=tmp_path / "team.db") as board:
            limit.most = 0
            await board.configure(UNLIMITED)
            await board.join("worker")

    asyncio.run(main())
    limit.most = 100
    with Runtime(log=tmp_path / "team.db") as board:
        assert [peer.alias for peer in board.peers()] == ["worker"]


@pytest.mark.parametrize("most", [0, 1])
def test_a_runtime_that_cannot_have_its_threads_says_so_and_frees_the_log(limit, tmp_path, most):
    limit.most = most
    with pytest.raises(CallboardError, match="limit on threads"):
        Runtime(log=tmp_path / "team.db")
    limit.most = 100
    Runtime(log=tmp_path / "team.db").close()
