"""A forked child is refused, and does its parent no harm."""

import os

import pytest
from hosting import run_program

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")

PROGRAM = """
    import os, sys, threading, warnings
    from callboard import LogError, Runtime, RuntimeStopped
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)

    def busy():
        while not done.is_set():
            sent.append(lead.send("reader", str(len(sent))).ok)

    def refused(call):
        try:
            call()
        except RuntimeStopped as error:
            return "forked child" in str(error)

    done, sent = threading.Event(), []
    with Runtime(dict(limits=dict(rate_per_minute=None, mailbox=None)), log={log!r}) as board:
        lead, reader = board.join("lead"), board.join("reader")
        (sender := threading.Thread(target=busy)).start()  # so that locks are held at the fork
        for _ in range(4):
            if not (child := os.fork()):
                assert refused(lambda: lead.send("reader", "from the child"))
                assert refused(lambda: lead.ask("reader", "from the child"))
                assert refused(lambda: reader.inbox(wait=None))
                assert refused(lambda: board.join("child")) and refused(board.settle)
                with Runtime() as own:
                    own.join("worker", on_message=lambda session, message: "done")
                    own.operator.ask("worker", "task")
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        sender.join()
        sent.append(lead.send("reader", str(len(sent))).ok)
        if not (child := os.fork()):
            try:
                Runtime(log={log!r})
            except LogError as error:
                print("another runtime" in str(error))
            sys.exit()
        os.waitpid(child, 0)
    with Runtime(log={log!r}) as board:
        print([m.body for m in board.join("reader").inbox()] == list(map(str, range(len(sent)))))
"""


def test_a_child_is_refused_and_its_exit_leaves_the_log_and_its_lock_alone(tmp_path):
    result = run_program(PROGRAM.format(log=str(tmp_path / "team.db")))
    assert (result.stdout, result.stderr) == ("True\nTrue\n", "")


def test_a_child_that_returns_from_a_handler_sends_no_reply(tmp_path):
    result = run_program(f"""
        import os, warnings
        from callboard import Runtime
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)

        def work(session, message):
            if child := os.fork():
                return f"parent, after exit {{os.waitpid(child, 0)[1]}}"
            return "child"

        with Runtime(log={str(tmp_path / "team.db")!r}) as board:
            board.join("worker", on_message=work)
            print(board.operator.ask("worker", "task").body, board.operator.inbox())
    """)
    assert (result.stdout, result.stderr) == ("parent, after exit 0 []\n", "")
