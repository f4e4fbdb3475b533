"""Logs to replay: recorded on a virtual clock, or changed behind the runtime's back."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

from logfiles import in_full, sql

from callboard import Runtime
from callboard.testing import ManualClock

STAR = {"groups": {"team": {"topology": "star", "lead": "lead"}}}


@contextmanager
def recording(path, config=None, **handlers):
    """lead, api and db in #team: commands 1 to 4. A keyword gives that session a handler."""
    clock = ManualClock()
    with Runtime(config, log=path, clock=clock, durability="process") as board:
        team = {
            alias: board.join(alias, groups=["team"], on_message=handlers.get(alias))
            for alias in ("lead", "api", "db")
        }
        yield SimpleNamespace(board=board, clock=clock, **team)
        board.settle()


def rewrite(path, change, n=None):
    """Let `change` edit the entry of command `n`, or of every command."""
    for number, text in sql(path, "SELECT n, entry FROM records"):
        if n in (None, number):
            entry = in_full(text)
            change(entry)
            sql(path, "UPDATE records SET entry = ? WHERE n = ?", json.dumps(entry), number)


def pair(compared):
    return compared.recorded, compared.replayed
