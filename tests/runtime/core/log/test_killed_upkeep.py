"""A process is killed at seeded random moments of an erasure or a prune, and goes on."""

import random

import pytest
from archiving import all_bytes, archive_now
from hosting import PATIENCE
from logfiles import in_postgres, run_to_end, sql

from callboard import Runtime, replay

KILLS, TURNS = 8, 5
CONFIG = {"limits": {"rate_per_minute": None}}
# Each life is a fork, which spares it the imports. It is killed after so many of the upkeep's calls
# to its tables, and then a delay, so that some die inside a transaction or the file's rewrite.
PROGRAM = """
    import os, signal, sys, threading, time
    from callboard import Runtime
    from callboard.core.log import pruning, store
    from callboard.core.log.postgres.tables import PostgresTables
    from callboard.core.log.sqlite_tables import SqliteTables

    log, work, *moments = sys.argv[1:]

    def die_in(kind, name, calls, delay):
        real = getattr(kind, name)

        def counted(tables, *rest):
            if not getattr(tables, "_lock", None) and not (calls.pop() if calls else True):
                threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL]).start()
            return real(tables, *rest)

        setattr(kind, name, counted)

    for life, moment in enumerate(moments):
        skipped, delay = moment.split(",")
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            if log.startswith("postgresql"):  # the next is spared the wait for a dead process
                with store.Reader(log) as reader:
                    reader.tables.write([("UPDATE callboard SET active = NULL", ())])
            continue
        signal.alarm(60)
        calls = [False, *[True] * int(skipped)]
        for kind in (SqliteTables, PostgresTables):
            for name in ("write", "scrub"):
                die_in(kind, name, calls, float(delay))
        board = Runtime(log=log)
        if work == "forget":
            board.forget(account=f"gone{life}")
        else:
            board.join(f"life{life}")
            with store.open_for_upkeep(log, alone=False) as beside:
                pruning.prune(beside, time.time() + 1)
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
"""


def chat(session, message):
    said = session.conversation.setdefault("said", [])
    said.append(session.once("note", lambda: message.body))
    return " ".join(said)


def say(board, account, turn):
    text = f"{account}-secret-{turn}"
    return board.operator.start("chat", text, account=account, conversation="jo", key=text)


@pytest.mark.parametrize("work", ["forget", "prune"])
def test_the_log_comes_through_and_the_work_is_finished_when_called_again(new_log, work):
    log, chance = new_log(), random.Random(work)
    accounts = ["kept", *(f"gone{life}" for life in range(KILLS))]
    with Runtime(CONFIG, log=log) as board:
        board.join("chat", on_message=chat)
        for turn in range(TURNS):
            answers = {a: say(board, a, turn).result(PATIENCE) for a in accounts}
            if turn % 2:
                archive_now(board)
    moments = [f"{chance.randrange(2)},{chance.random() ** 2 / 50}" for _ in range(KILLS)]
    assert run_to_end(PROGRAM, log, work, *moments) == (0, ["-9"] * KILLS)

    with Runtime(log=log) as board:
        board.join("chat", on_message=chat)
        for account in accounts[1:]:
            assert board.forget(account=account) == TURNS
            assert f"{account}-secret".encode() not in all_bytes(log)
        assert say(board, "kept", TURNS - 1).result() == answers["kept"]
        assert say(board, "kept", 0).result().body == "kept-secret-0"
        assert say(board, "kept", "x").result(PATIENCE).body.startswith(answers["kept"].body)
    assert replay(log).ok
    assert in_postgres(log) or sql(log, "PRAGMA integrity_check") == [("ok",)]
