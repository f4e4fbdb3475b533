"""A step with no `args`, in a loop whose handler is run again."""

import os
import sqlite3
import tempfile
import time
import uuid
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pytest
from hosting import PATIENCE

from callboard import JobFailed, RetryLater, Runtime

# ruff: noqa: B023 (each lambda is called in its own pass)


@pytest.fixture
def board(optional_log):
    """On the real clock, which `RetryLater` waits for."""
    with Runtime(log=optional_log()) as board:
        yield board


def each_row(session, rows, pay):
    for row in rows:
        session.once("pay", lambda: pay(row))


def popped(session, rows, pay):
    while rows:
        row = rows.pop(0)
        session.once("pay", lambda: pay(row))


def fetched(session, rows, pay):
    def unpaid():
        return rows.pop(0) if rows else None

    while (row := unpaid()) is not None:
        session.once("pay", lambda: pay(row))


def by_index(session, rows, pay):
    n = 0
    while n < len(rows):
        session.once("pay", lambda: pay(rows[n]))
        n += 1


def the_first(session, rows, pay):
    while rows:
        session.once("pay", lambda: pay(rows[0]))
        rows.pop(0)


def counted(session, rows, pay):
    for n in range(len(rows)):
        row = rows[n]
        session.once("pay", lambda: pay(row))


def database_row(n):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("select ? as id, 'refund' as kind", (n,)).fetchone()


ROWS = [
    database_row,
    lambda n: {"customer_id": 7, "invoice": n},
    lambda n: {"who": "ann", "amount": n + 0.5},
    lambda n: date(2030, 1, n),
    lambda n: f"2030-01-01T0{n}:00",
    lambda n: bytes([n]),
    Decimal,
]


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("loop", [each_row, popped, fetched, by_index, the_first, counted])
def test_the_next_row_does_not_get_the_result_of_one_that_is_gone(board, loop, row):
    def lead(session, message):
        loop(session, [row(2 if message.redelivered else 1)], lambda row: "paid")
        raise RetryLater(0)

    board.join("lead", on_message=lead)
    with pytest.raises(JobFailed, match="its loop now has other items"):
        board.operator.start("lead", "go").result(PATIENCE)


def time_left(session, model):
    end, made = time.monotonic_ns() + 10**12, []
    while len(made) < 3:
        left = int(end - time.monotonic_ns())
        made.append(session.once("model", lambda: model(left)))


def own_clock(session, model):
    def stamps():
        return {"ns": time.time_ns(), "text": datetime.now().astimezone().isoformat()}

    made = []
    while len(made) < 3:
        at = stamps()
        made.append(session.once("model", lambda: model(at)))


def request_id(session, model):
    made = []
    while len(made) < 3:
        id = uuid.uuid4().hex[:8]
        made.append(session.once("model", lambda: model(id)))


def scratch_file(session, model):
    made = []
    with tempfile.TemporaryDirectory() as folder:
        while len(made) < 3:
            path = os.path.join(folder, f"draft{len(made)}.md")
            made.append(session.once("model", lambda: model(path)))


TICKETS = [{"key": key, "attempts": 0} for key in "abc"]


def progress(session, model):
    for ticket in TICKETS:
        ticket["attempts"] += 1
        session.once("model", lambda: model(ticket))


@pytest.mark.parametrize("loop", [time_left, own_clock, request_id, scratch_file, progress])
def test_what_varies_for_the_same_work_is_no_other_item(board, loop):
    calls = []

    def lead(session, message):
        loop(session, calls.append)
        if not message.redelivered:
            raise RetryLater(0)
        return "done"

    board.join("lead", on_message=lead)
    assert (board.operator.start("lead", "go").result(PATIENCE).body, len(calls)) == ("done", 3)
