"""Mail that was in a handler when the process died. Every death here is a real SIGKILL."""

import signal

import pytest
from hosting import Gate
from logfiles import run_to_end
from mailroom import bodies, notices, take

import callboard

KILLED = -signal.SIGKILL
PRELUDE = """
        import asyncio, os, signal, sys, threading
        from callboard import AsyncRuntime, Runtime

        log, life = sys.argv[1], int(sys.argv[2])

        def say(*words):
            os.write(1, (" ".join(map(str, words)) + "\\n").encode())

        def die():
            os.kill(os.getpid(), signal.SIGKILL)
"""


def lives(program, log, count):
    return [run_to_end(PRELUDE + program, log, life) for life in range(count)]


def post(open_log, **mail):
    with open_log() as board:
        boss = board.join("boss")
        for alias, texts in mail.items():
            board.join(alias)
            assert all(boss.send(alias, text).ok for text in texts)


def test_interrupted_mail_is_redelivered_and_a_key_keeps_its_sends_from_doubling(open_log, log):
    post(open_log, worker=["job"])
    program = """
        def work(session, message):
            outcome = session.send("boss", "progress", key=f"{message.id}:progress")
            say(message.redelivered, outcome.repeated)
            if life == 0:
                die()
            return "done"

        with Runtime({"limits": {"duplicate_seconds": None}}, log=log) as board:
            board.join("worker", on_message=work)
    """
    assert lives(program, log, 3) == [(KILLED, ["False False"]), (0, ["True True"]), (0, [])]
    assert bodies(open_log().join("boss")) == ["progress", "done"]


BLOCKING = """
        def work(session, message):
            say(message.body)
            if message.body == "poison":
                die()

        with Runtime(log=log, durability=%r) as board:
            board.join("worker", on_message=work)
"""
AWAITING = """
        async def work(session, message):
            say(message.body)
            if message.body == "poison":
                die()

        async def main():
            async with AsyncRuntime(log=log) as board:
                await board.join("worker", on_message=work)

        asyncio.run(main())
"""


@pytest.mark.parametrize(
    "program", [BLOCKING % "disk", BLOCKING % "process", AWAITING], ids=["disk", "process", "async"]
)
def test_the_third_interruption_dead_letters_the_mail_and_the_rest_goes_on(open_log, log, program):
    post(open_log, worker=["before", "poison", "after"])
    assert lives(program, log, 4) == [
        (KILLED, ["before", "poison"]),
        (KILLED, ["poison"]),
        (KILLED, ["poison"]),
        (0, ["after"]),
    ]
    board = open_log()
    (dead,) = board.dead_letters()
    assert (dead.message.body, dead.reason) == ("poison", "interrupted")
    assert notices(board.join("boss")) == [("interrupted", "worker", dead.id)]
    assert board.retry(dead.id, "worker").ok
    assert not callboard.replay(log).differences


@pytest.mark.parametrize("order", [("bad", "x", "y"), ("x", "bad", "y"), ("x", "y", "bad")])
def test_mail_that_was_only_running_beside_poison_is_spared(open_log, log, order):
    post(open_log, bad=["poison"], x=["fine"], y=["fine"])
    program = f"""
        together, joined, running = threading.Barrier(3), threading.Event(), set()

        def work(session, message):
            running.add(session.alias)
            joined.wait()
            if life < 2:
                together.wait()
            else:
                board.usage()
                say(*sorted(running))
            if message.body == "poison":
                die()
            if life < 2:
                threading.Event().wait()
            running.remove(session.alias)
            return "done"

        with Runtime(log=log) as board:
            for alias in {order}:
                board.join(alias, on_message=work)
            joined.set()
    """
    ends = lives(program, log, 4)
    assert [status for status, _ in ends] == [KILLED, KILLED, KILLED, 0]
    assert sorted(ends[2][1] + ends[3][1]) == ["bad", "x", "y"]  # each ran once more, alone
    board = open_log()
    assert [dead.alias for dead in board.dead_letters()] == ["bad"]
    assert sorted(m.sender for m in board.join("boss").inbox()) == ["callboard", "x", "y"]


def test_a_handler_that_only_waited_in_a_keyed_ask_is_spared(open_log, log):
    post(open_log, asker=["job"], bad=[])
    program = """
        from callboard import AskFailed

        def ask(session, message):
            try:
                asked.set()
                session.ask("bad", "poison", key=message.id)
            except AskFailed as error:
                return error.reason

        asked = threading.Event()
        with Runtime(log=log) as board:
            board.join("asker", on_message=ask)
            asked.wait(2)
            board.join("bad", on_message=lambda session, message: die())
    """
    for life in range(8):
        status, _ = run_to_end(PRELUDE + program, log, life)
        if status == 0:
            break
    board = open_log()
    assert (status, {dead.alias for dead in board.dead_letters()}) == (0, {"bad"})
    assert "interrupted" in bodies(board.join("boss"))


def test_mail_that_waited_or_was_only_read_is_never_blamed(open_log, log):
    post(open_log, reader=["job"])
    program = """
        reader = Runtime(log=log).join("reader")
        say(reader.inbox()[0].redelivered)
        reader.charge(1)
        die()
    """
    assert [said for _, (said,) in lives(program, log, 4)] == ["False", "True", "True", "True"]
    assert take(open_log().join("reader")).body == "job"


def test_a_clean_close_is_no_interruption(open_log):
    post(open_log, worker=["job"])
    gate = Gate("late")
    for _ in range(5):
        board = open_log()
        board.join("worker", on_message=gate)
        gate.entered()
        board.close(0)
    gate.open()
    assert [message.redelivered for message in gate.messages] == [False] + [True] * 4
    board = open_log()
    assert board.dead_letters() == []
    assert (bodies(board.join("worker")), bodies(board.join("boss"))) == (["job"], [])
