"""Teams that meet the rules which changed with format 3, so their format 2 logs decide otherwise.

Only the release that wrote format 2 may run this file, which writes the samples in `SAMPLES`:
PYTHONPATH=tests/support python tests/support/changed_rules.py
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hosting import PATIENCE

from callboard import AskFailed, Reply, Runtime
from callboard.core.log.codec import FORMAT
from callboard.testing import ManualClock, rerun

SAMPLES = Path(__file__).parents[1] / "runtime" / "testing" / "rerunning" / "format_2"


class Case:
    """With `changed`, the first reply differs, so that all the rest is decided anew."""

    limits = ()
    codes = ("unchanged", "changed")
    away = ()  # these have no handler until `play` gives them one

    def __init__(self, *, changed=False):
        self.changed = changed

    def handlers(self):
        return {"greeter": self.greeter, "lead": self.lead, "coder": self.coder}

    def greeter(self, session, message):
        return "hi" if self.changed else "hello"

    def coder(self, session, message):
        return f"did {message.body}"

    def play(self, board, clock):
        board.operator.start("lead", "go")

    def record(self, log):
        clock = ManualClock()
        with Runtime({"limits": dict(self.limits)}, log=log, clock=clock) as board:
            for alias, handler in self.handlers().items():
                board.join(alias, on_message=None if alias in self.away else handler)
            board.operator.start("greeter", "greet").result(PATIENCE)
            self.play(board, clock)
            board.settle(PATIENCE)


class AnsweredEarly(Case):
    """A reply left its question in the mailbox, so a handler still got it."""

    away = ("coder",)

    def lead(self, session, message):
        return session.ask("coder", "which?").body if message.sender == "operator" else None

    def play(self, board, clock):
        coder, job = board.join("coder", takeover=True), board.operator.start("lead", "go")
        coder.send("lead", "this one", reply_to=coder.inbox(wait=PATIENCE)[0])
        job.result(PATIENCE)
        board.join("coder", on_message=self.coder, takeover=True)


class LostWork(Case):
    """A provisional reply went out although the work behind it had failed."""

    def lead(self, session, message):
        if message.sender == "operator":
            session.send("coder", "fix it")
            return Reply("I have asked the coder", final=False)
        return None

    def coder(self, session, message):
        raise OSError("down")


class RetriedLetter(Case):
    """A dead letter ran again outside its job, and made its steps and sends again."""

    def lead(self, session, message):
        if message.sender == "operator":
            session.send("coder", session.once("plan", lambda: "the plan"), mode="context")
            return "done" if message.job is None else 1 / 0
        return None

    def play(self, board, clock):
        job = board.operator.start("lead", "go")
        board.settle(PATIENCE)
        clock.advance(600)
        board.retry(job.id, "lead")


class OverTheRate(Case):
    """Neither a child's start nor `ask_all` waited."""

    limits = (("rate_per_minute", 1),)

    def lead(self, session, message):
        first = session.start("coder", "one").result().body
        try:
            second = session.start("coder", "two").result().body
        except AskFailed as failed:
            second = failed.reason
        asked = [session.ask_all(["coder", "greeter"], body) for body in ("three", "four")]
        return f"{first}, {second}, {[sorted(each.failed) for each in asked]}"


class FullMailbox(Case):
    """A job's own mail was refused by a full mailbox."""

    limits = (("mailbox", 1),)
    codes = ("unchanged",)  # after a difference, today's rules decide this
    away = ("coder",)

    def lead(self, session, message):
        sent = [session.send("coder", body, expires=60).ok for body in ("one", "two")]
        return f"{sent} {sorted(session.ask_all(['coder', 'greeter'], 'three').failed)}"

    def play(self, board, clock):
        board.operator.start("lead", "go").result(PATIENCE)
        clock.advance(60)


class LateAnswer(Case):
    """A reply to the question of a job that had ended was delivered."""

    codes = ("unchanged",)

    def lead(self, session, message):
        if message.body == "go":
            try:
                session.ask("operator", "may I?", timeout=60)
            except TimeoutError:
                return "no word"
        return None

    def play(self, board, clock):
        job = board.operator.start("lead", "go")
        board.settle(PATIENCE, allow_waiting=True)
        (question,) = board.operator.inbox()
        clock.advance(60)
        job.result(PATIENCE)
        board.settle(PATIENCE)
        board.operator.send("lead", "yes", reply_to=question)


CASES = {kind.__name__: kind for kind in Case.__subclasses__()}


def outcome_of(name, *, changed):
    result = rerun(SAMPLES / f"{name}.jsonl", CASES[name](changed=changed).handlers())
    found = {
        "calls": result.calls,
        "differences": [(d.alias, d.id, d.recorded, d.actual) for d in result.differences],
        "sends": [(m.id, m.sender, m.to, m.body, m.job) for m in result.sends],
        "jobs": {id: (job.state, job.reason) for id, job in result.jobs.items()},
    }
    return json.loads(json.dumps(found))


def main(scratch):
    assert FORMAT == 2, "only the release that wrote format 2 can write its logs"
    SAMPLES.mkdir(exist_ok=True)
    lines = []
    for name, case in CASES.items():
        case().record(log := scratch / f"{name}.db")
        export = [sys.executable, "-m", "callboard", "export", log]
        (SAMPLES / f"{name}.jsonl").write_bytes(subprocess.check_output(export))
        for code in case.codes:
            found = outcome_of(name, changed=code == "changed")
            lines.append(f'"{name} {code}": {json.dumps(found)}')
    (SAMPLES / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
