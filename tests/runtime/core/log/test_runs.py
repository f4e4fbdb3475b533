"""A quick handler's messages share one commit, and every rule still holds for each of them."""

import signal

import pytest
from logfiles import run_to_end

import callboard
from callboard import Runtime, events
from callboard.testing import ManualClock

CONFIG = {"limits": {"rate_per_minute": None}}
BODIES = [f"task {n}" for n in range(100)]


def work_through(log, on_fifth=None, handler=None, **send):
    """Give a handler a backlog, and return the bodies that it got. Time stands still."""
    clock, heard = ManualClock(), []

    def hear(session, message):
        heard.append(message.body)
        if on_fifth and len(heard) == 5:
            on_fifth(board, lead)
        return handler(clock) if handler else None

    with Runtime(CONFIG, log=log, clock=clock, durability="process") as board:
        lead = board.join("lead")
        board.join("worker").close()
        for body in BODIES:
            lead.send("worker", body, **send)
        board.join("worker", on_message=hear, retries=0)
        board.settle()
    assert not callboard.replay(log).differences
    return heard


def of_kind(log, *kinds):
    return [event for event in callboard.read_log(log) if isinstance(event, kinds)]


def runs_in(log):
    return [1 + len(event.reserved) for event in of_kind(log, events.Started) if event.reserved]


def test_a_quick_handler_gets_runs_and_each_message_has_its_own_events(log):
    assert work_through(log) == BODIES
    assert runs_in(log) == [64, 35]
    ids = [event.message.id for event in of_kind(log, events.Sent)]
    progress = of_kind(log, events.Started, events.Acked)
    assert [event.id for event in progress[::2]] == ids
    assert [event.ids for event in progress[1::2]] == [(id,) for id in ids]


@pytest.mark.parametrize(
    "options",
    [
        {"handler": lambda clock: clock.advance(1) and None},
        {"handler": lambda clock: "done"},
        {"handler": lambda clock: 1 / 0},
        {"expires": 3600},
    ],
    ids=["slow", "replying", "failing", "mail that expires"],
)
def test_others_get_runs_of_one(log, options):
    assert work_through(log, **options) == BODIES
    assert runs_in(log) == []


def test_steer_mail_goes_ahead_of_the_rest_of_a_run(log):
    heard = work_through(log, lambda board, lead: lead.send("worker", "stop", mode="steer"))
    assert heard == [*BODIES[:5], "stop", *BODIES[5:]]


def test_a_pause_stops_a_run(log):
    assert work_through(log, lambda board, lead: board.pause("worker")) == BODIES[:5]


def test_the_rest_of_a_run_can_be_withdrawn(log):
    assert work_through(log, lambda board, lead: board.withdraw(sender="lead")) == BODIES[:5]


@pytest.mark.parametrize("stop", ["cancel", "budget"])
def test_a_cancel_or_a_spent_budget_stops_a_run(log, stop):
    heard = []

    def delegate(session, message):
        for body in BODIES[:20]:
            session.send("worker", body)

    def hear(session, message):
        heard.append(message.body)
        if len(heard) == 5:
            board.cancel(job.id) if stop == "cancel" else session.charge(tokens=10)

    config = CONFIG | {"sessions": {"worker": {"budget": {"tokens": 10}}}}
    with Runtime(config, log=log, clock=ManualClock(), durability="process") as board:
        board.join("worker").close()
        board.join("lead", on_message=delegate)
        job = board.operator.start("lead", "share this out")
        board.settle()
        board.join("worker", on_message=hear)
        board.settle()
    assert (heard, runs_in(log)) == (BODIES[:5], [19])


def test_a_failure_costs_only_its_own_message(log):
    assert work_through(log, lambda board, lead: 1 / 0) == BODIES
    assert [event.message.body for event in of_kind(log, events.DeadLettered)] == [BODIES[4]]


def test_a_close_in_the_middle_of_a_run_marks_nothing(log):
    work_through(log, lambda board, lead: board.pause("worker"))
    with Runtime(log=log) as board:
        board.resume("worker")
        mail = board.join("worker").inbox()
    assert [(m.body, m.redelivered) for m in mail] == [(body, False) for body in BODIES[5:]]


POISONED = f"""
    import os, sys
    from callboard import Runtime
    from callboard.testing import ManualClock

    def hear(session, message):
        print(message.body, message.redelivered, sep=":")
        if message.body == "task 30":
            os._exit(9)

    with Runtime({CONFIG}, log=sys.argv[1], clock=ManualClock(), durability="process") as board:
        lead = board.join("lead")
        board.join("worker").close()
        for body in {BODIES}:
            lead.send("worker", body, key=body)
        board.join("worker", on_message=hear)
        board.settle()
"""


def test_poison_in_a_run_is_found_in_three_crashes_and_no_other_mail_is_lost(log):
    lives = [run_to_end(POISONED, log) for _ in range(4)]
    assert [status for status, _ in lives] == [9, 9, 9, 0]
    had = set()
    for body, redelivered in (line.split(":") for _, lines in lives for line in lines):
        assert redelivered == "True" or body not in had
        had.add(body)
    assert had == set(BODIES)
    assert runs_in(log)[0] == 64
    assert [event.message.body for event in of_kind(log, events.DeadLettered)] == ["task 30"]
    assert not callboard.replay(log).differences


BESIDE_A_SUSPECT = f"""
    import asyncio, os, signal, sys
    from callboard import AsyncRuntime
    from callboard.testing import ManualClock

    async def main(life):
        paused = asyncio.Event()

        async def innocent(session, message):
            if life != "last":
                os.kill(os.getpid(), signal.SIGKILL)  # as if by another's fault
            await board.resume("quick")
            if sys.argv[3] == "asks":
                await session.ask("lead", "may I?")

        async def quick(session, message):
            if message.body == "task 1":
                await board.pause("quick")
                paused.set()
            if message.body == "task 2":
                os.kill(os.getpid(), signal.SIGKILL)

        async with AsyncRuntime({CONFIG}, log=sys.argv[1], clock=ManualClock()) as board:
            lead = await board.join("lead")
            for alias in ("innocent", "quick"):
                await (await board.join(alias)).close()
            await lead.send("innocent", "harmless", key="harmless")
            if life == "last":
                for n in range(3):
                    await lead.send("quick", f"task {{n}}")
                await board.join("quick", on_message=quick)
                await paused.wait()
            await board.join("innocent", on_message=innocent)
            await asyncio.Event().wait()

    asyncio.run(main(sys.argv[2]))
"""


@pytest.mark.parametrize("ending", ["returns", "asks"])
def test_a_crash_in_a_run_is_not_put_down_to_a_suspect_that_had_its_turn(log, ending):
    for life in ("first", "second", "last"):
        assert run_to_end(BESIDE_A_SUSPECT, log, life, ending)[0] == -signal.SIGKILL
    assert runs_in(log)[0] == 2
    with Runtime(log=log) as board:
        assert board.dead_letters() == []


def test_steer_mail_does_not_make_a_run_longer(log):
    def steer(board, lead):
        for number in range(60):
            lead.send("worker", f"steer {number}", mode="steer")

    work_through(log, steer)
    reserved = set()
    for event in of_kind(log, events.Started):
        assert not reserved & set(event.reserved)
        reserved = (reserved | set(event.reserved)) - {event.id}
        assert len(reserved) < 64
