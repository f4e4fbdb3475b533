"""A recorded run, transcripts, and a way to call the commands that read them."""

import contextlib
import io
import json

from attrs import frozen

from callboard import Runtime
from callboard.cli import main
from callboard.core.base.clock import ManualClock

START = ManualClock()()
HOUR = 3600


def record_team(path, start=START):
    """Three busy moments, an hour apart, that cost 40 in all. Returns the runtime's own usage."""
    clock = ManualClock(start)
    with Runtime(log=path, clock=clock) as board:
        lead, api = (board.join(alias, groups=["backend"]) for alias in ("lead", "api"))
        board.join("db", groups=["backend"], inbound="refuse")
        board.join("intern", inbound="hold")
        plan = lead.send("#backend", "plan")
        api.charge(1000, 30, model="large", message=plan.id)
        api.ack(*api.inbox())
        clock.advance(HOUR)
        api.send("lead", "done", reply_to=plan.id)
        lead.charge(500, 9.5, model="small")
        clock.advance(HOUR)
        lead.send("intern", "caf\u00e9 \x1b[2J", data={"rows": [1, None]})
        lead.send("nobody", "hello")
        api.charge(10, 0.5)
        return board.usage()


def write_lines(path, *entries):
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    return path


@frozen
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def objects(self):
        assert self.code == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


def cli(*args):
    out, err, code = io.StringIO(), io.StringIO(), None
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(arg) for arg in args])
        except SystemExit as end:
            code = end.code
    return Ran(code, out.getvalue(), err.getvalue())


def exported(log, *options):
    ran = cli("export", log, *options)
    assert ran.code == 0, ran.err
    path = log.with_name(f"{log.name}.jsonl")
    path.write_text(ran.out)
    return path
