"""Many threads on one runtime, with the interpreter switching between them as often as it can."""

import sys
import threading
from contextlib import suppress

import pytest
from hosting import PATIENCE, Background, bodies

from callboard import AliasTaken, Runtime, RuntimeStopped

UNLIMITED = {"limits": {"rate_per_minute": None, "mailbox": None}}


@pytest.fixture(autouse=True)
def _switch_often(uncaught):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
    assert uncaught == []


def together(count, function):
    start = threading.Barrier(count)

    def run(n):
        start.wait()
        return function(n)

    return [call.outcome() for call in [Background(run, n) for n in range(count)]]


def test_racing_senders_are_each_heard_once_in_order_and_one_at_a_time():
    heard, inside = [], threading.Lock()

    def work(session, message):
        assert inside.acquire(blocking=False)
        heard.append((message.sender, int(message.body)))
        inside.release()

    def send(n):
        session = board.join(f"s{n}")
        return all(session.send("worker", str(i)).ok for i in range(150))

    with Runtime(UNLIMITED) as board:
        board.join("worker", on_message=work)
        assert all(together(8, send))
        board.settle(PATIENCE)
        assert board.usage().turns == len(heard) == 8 * 150
    for n in range(8):
        assert [i for sender, i in heard if sender == f"s{n}"] == list(range(150))


def test_mail_that_arrives_just_as_a_handler_finishes_still_wakes_it():
    finishing = threading.Semaphore(0)
    with Runtime(UNLIMITED) as board:
        lead = board.join("lead")
        board.join("worker", on_message=lambda session, message: finishing.release())
        for n in range(1000):
            lead.send("worker", str(n))
            assert finishing.acquire(timeout=PATIENCE)


def test_racing_asks_of_a_pool_each_get_their_own_reply():
    def ask(n):
        return all(lead.ask("#pool", f"{n}.{i}").body == f"{n}.{i}" for i in range(40))

    with Runtime({**UNLIMITED, "groups": {"pool": {"topology": "pool"}}}, workers=2) as board:
        lead = board.join("lead")
        for alias in "abcd":
            board.join(alias, groups="pool", on_message=lambda session, message: message.body)
        assert all(together(8, ask))
        assert lead.inbox() == []


def test_a_reply_that_races_a_timeout_is_returned_or_mailed_but_never_lost():
    handled, returned = [], []
    with Runtime(UNLIMITED) as board:
        lead = board.join("lead")
        board.join("worker", on_message=lambda s, m: handled.append(m.body) or m.body)
        for n in range(400):
            with suppress(TimeoutError):
                returned.append(lead.ask("worker", str(n), timeout=n % 20 * 2e-5))
        board.settle(PATIENCE)
        assert sorted(bodies(returned + lead.inbox())) == sorted(handled)


def test_one_of_many_racing_joins_gets_the_alias(board):
    def join(n):
        with suppress(AliasTaken):
            return board.join("worker")

    assert sum(session is not None for session in together(8, join)) == 1


def test_racing_sends_with_one_key_deliver_once(board, lead):
    worker = board.join("worker")
    outcomes = together(8, lambda n: lead.send("worker", "task", key="k"))
    assert (sum(not outcome.repeated for outcome in outcomes), len(worker.inbox())) == (1, 1)


def test_takeovers_under_load_give_each_message_exactly_one_reply():
    def act(n):
        for i in range(200):
            if n:
                board.join("worker", on_message=lambda s, m: m.body, takeover=True)
            else:
                lead.send("worker", str(i))

    with Runtime(UNLIMITED) as board:
        lead = board.join("lead")
        board.join("worker")
        together(3, act)
        board.settle(PATIENCE)
        assert bodies(lead.inbox()) == [str(i) for i in range(200)]


def test_closing_under_load_ends_every_caller():
    board, answered = Runtime(UNLIMITED), threading.Semaphore(0)
    board.join("worker", on_message=lambda session, message: answered.release() or "done")

    def ask_for_ever(session):
        for n in range(sys.maxsize):
            session.ask("worker", str(n))

    callers = [Background(ask_for_ever, board.join(f"s{n}")) for n in range(6)]
    assert all(answered.acquire(timeout=PATIENCE) for _ in range(100))
    together(3, lambda n: board.close(0))
    assert {type(caller.error()) for caller in callers} == {RuntimeStopped}
