"""A writer is killed at seeded random moments, again and again, on one log."""

import random
import signal
from collections import Counter

import pytest
from logfiles import run_to_end, sql

import callboard
from callboard import Runtime, events

KILLS = 20
CONFIG = {
    "limits": {"rate_per_minute": None, "duplicate_seconds": None, "mailbox": None, "hops": None}
}
# Each life is a fork, which spares it the imports. It opens the log, and sends from three threads
# while a handler replies and a reader acknowledges. The parent kills it after a given number of
# lines and a given delay, so some die while recovering, and others in a commit or a snapshot.
PROGRAM = f"""
    import itertools, os, signal, sys, threading, time
    from callboard import Runtime
    from callboard.core.engine import committer

    committer._FEWEST_EVENTS_PER_SNAPSHOT = 100
    log, durability, *moments = sys.argv[1:]

    def live(life, pipe):
        signal.alarm(60)  # in case its parent dies first
        board = Runtime({CONFIG}, log=log, durability=durability)
        board.join("keeper", groups=["team"])
        board.join("echo", groups=["team"], on_message=lambda session, message: message.id)
        reader = board.join("reader", groups=["team"])

        def send(session):
            for number in itertools.count():
                body = f"{{session.alias}}-{{life}}-{{number}}"
                assert session.send("#team", body, data="x" * (number % 3 * 3000)).ok
                os.write(pipe, f"confirmed {{body}}\\n".encode())

        for alias in "abc":
            threading.Thread(target=send, args=[board.join(alias)]).start()
        while True:
            for message in reader.inbox(wait=1):
                os.write(pipe, f"read {{message.body}}\\n".encode())
                reader.ack(message)

    for life, moment in enumerate(moments):
        lines, delay = moment.split(",")
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            live(life, writing)
        os.close(writing)
        with open(reading) as pipe:
            said = list(itertools.islice(pipe, int(lines)))
            time.sleep(float(delay))
            os.kill(child, signal.SIGKILL)
            said += pipe
        print(*said, "ended ", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), sep="")
"""


@pytest.mark.sqlite_only  # in PostgreSQL, each life would wait seconds to take over
@pytest.mark.parametrize(("seed", "durability"), [(1, "disk"), (2, "disk"), (3, "process")])
def test_sigkill_loses_doubles_and_splits_nothing(log, seed, durability):
    dice = random.Random(seed)
    moments = [
        f"{dice.choice([0, 1, dice.randrange(80), dice.randrange(80)])},{dice.uniform(0, 0.02)}"
        for _ in range(KILLS)
    ]
    status, lines = run_to_end(PROGRAM, log, durability, *moments)
    said = {"confirmed": [], "read": [], "ended": []}
    for word, value in map(str.split, lines):
        said[word].append(value)
    assert (status, said["ended"]) == (0, [str(-signal.SIGKILL)] * KILLS)
    assert len(said["confirmed"]) > 100

    with Runtime(log=log) as board:
        kept = board.join("keeper").inbox()
        unread = board.join("reader").inbox()
        unanswered = [m.id for m in board.join("echo").inbox()]
        unanswered += [dead.id for dead in board.dead_letters()]
        answered = [
            m.body for alias in "abc" for m in board.join(alias).inbox() if m.sender == "echo"
        ]
    bodies = [message.body for message in kept]
    assert len(set(bodies)) == len(bodies)
    assert set(said["confirmed"]) <= set(bodies)
    # Each recipient has had every send, and none has had one that the log lost.
    assert {*said["read"], *(message.body for message in unread)} == set(bodies)
    assert Counter(answered + unanswered) == Counter(message.id for message in kept)
    next_number = Counter()
    for body in bodies:
        run, number = body.rsplit("-", 1)
        assert int(number) == next_number[run]
        next_number[run] += 1

    assert sql(log, "PRAGMA integrity_check") == [("ok",)]
    verdicts = Counter(
        event.message.body
        for event in callboard.read_log(log)
        if isinstance(event, events.Decided) and event.message.to == "#team"
    )
    assert verdicts == dict.fromkeys(bodies, 3)
    assert not callboard.replay(log).differences
