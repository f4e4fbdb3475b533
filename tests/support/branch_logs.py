"""Jobs with branches, with the part of git and of the tests played by hand."""

from hosting import PATIENCE

from callboard import Runtime
from callboard.actors import commands as cmd
from callboard.actors.jobs import TestResult
from callboard.actors.messages import CALLBOARD
from callboard.actors.outcomes import FinalText
from callboard.api.session import operations_of
from callboard.core.base.clock import ManualClock
from callboard.core.engine.drivers.threads import drive
from callboard.core.operations import branches
from callboard.core.operations.turn import TurnOperations

PASSED, FAILED = TestResult.PASSED, TestResult.FAILED
COMMIT = "0123456789abcdef0123456789abcdef01234567"
DIFFSTAT = " cart.py | 2 +-\n 1 file changed, 1 insertion(+), 1 deletion(-)\nA remark."
DIFF = """\
diff --git a/cart.py b/cart.py
--- a/cart.py
+++ b/cart.py
@@ -1,2 +1,2 @@
 def total(prices):
-    return max(prices)
+    return sum(prices)
"""
TEAM = {"groups": {"team": {"topology": "star", "lead": "lead"}}}


def execute(session, command):
    return drive(branches.execute(operations_of(session), command))


def open_branch(session, message):
    execute(session, cmd.OpenBranch(session.alias, message.job, f"callboard/{message.job}"))


def due(board):
    board.settle(PATIENCE)
    engine = operations_of(board.operator).engine
    with engine.lock:
        return {each.job: each.round_due for each in engine.view.open_branches() if each.round_due}


def end_tests(board, job, result, detail="1 failed", **more):
    run = {"commit": COMMIT, "result": result, "detail": detail, "seconds": 2.5} | more
    execute(board.operator, cmd.ReportTests(CALLBOARD, job.id, due(board)[job.id], **run))
    board.settle(PATIENCE)


def close_branch(board, job, diff=DIFF):
    changes = (COMMIT, DIFFSTAT, diff) if diff else ()
    execute(board.operator, cmd.CloseBranch(CALLBOARD, job.id, *changes))


def coder(session, message):
    """As a run agent does, it mends a conflict within its turn."""
    turn = TurnOperations(operations_of(session))
    open_branch(session, message)
    session.charge(100, 0.25)
    if "clash" in message.body:
        execute(session, cmd.ReportConflict("coder", message.id, "cart.py has markers"))
        assert drive(turn.take_waiting_mail())
    return FinalText(f"did: {message.body}")


def lead(session, message):
    TurnOperations(operations_of(session))
    task = f"mend {message.body[-8:]}" if message.sender == CALLBOARD else message.body
    session.send("#team", f"I am on: {task}")
    return FinalText(session.ask("coder", task).body)


def join_team(board):
    board.join("lead", groups=["team"], on_message=lead)
    board.join("coder", on_message=coder)
    board.join("scribe", groups=["team"], on_message=lambda session, message: None)


def record_jobs(log):
    """The ids of its jobs, an hour apart, by what became of them."""
    clock = ManualClock()
    with Runtime(TEAM, log=log, clock=clock, durability="process") as board:
        join_team(board)

        def finish(job, *results, diff=DIFF):
            for number, result in enumerate(results, 1):
                detail = {FAILED: f"{number} failed", PASSED: "9 passed", None: "Nothing changed."}
                end_tests(board, job, result, detail[result])
            close_branch(board, job, diff)
            clock.advance(3600)
            return job.id

        start = board.operator.start
        ids = {"mended": finish(start("lead", "a clash"), FAILED, PASSED)}
        ids["red"] = finish(start("lead", "b"), FAILED, FAILED, FAILED)
        ids["unchanged"] = finish(start("coder", "c"), None, diff="")
        name = f"callboard/{ids['mended']}"
        more = drive(operations_of(board.operator).start_on_branch(name, "lead", "more"))
        ids["follow_up"] = finish(board.job(more.id), PASSED)
        ids["due"] = start("lead", "d").id
        due(board)
    return ids
