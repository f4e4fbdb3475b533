import asyncio

import pytest
from hosting import PATIENCE, Watch, bodies

from callboard import AsyncRuntime, WouldDeadlock, events

LIFE_OF_A_TASK = ["Joined", "Sent", "Decided", "Started", "Acked"]


def test_each_subscriber_gets_every_event_in_order(board, lead):
    first, second = Watch(board), Watch(board)
    board.join("worker", on_message=lambda session, message: None)
    lead.send("worker", "task")
    board.settle(PATIENCE)
    assert [type(event).__name__ for event in first.events] == LIFE_OF_A_TASK
    assert first.events == second.events


def test_an_async_subscriber_gets_the_same_events():
    names = []

    async def keep(event):
        await asyncio.sleep(0)
        names.append(type(event).__name__)

    async def main():
        async with AsyncRuntime() as board:
            await board.subscribe(keep)
            await board.join("worker", on_message=lambda session, message: None)
            await board.operator.send("worker", "task")
            await board.settle(PATIENCE)
            return list(names)

    assert asyncio.run(main()) == LIFE_OF_A_TASK


def test_empty_and_repeated_reads_log_nothing(board, lead, watch):
    lead.inbox()
    board.operator.send("lead", "task")
    assert lead.inbox() == lead.inbox()
    board.settle(PATIENCE)
    assert len(watch.of(events.Seen)) == 1


def test_a_slow_subscriber_holds_up_nobody_but_settle(board, lead, gate):
    board.subscribe(lambda event: gate(None, event))
    board.join("worker", on_message=lambda session, message: "done")
    gate.entered()
    assert lead.ask("worker", "task", timeout=PATIENCE).body == "done"
    with pytest.raises(TimeoutError, match="subscriber"):
        board.settle(0)


def test_a_subscriber_that_raises_still_gets_the_next_event(board, lead, caplog):
    seen = []
    board.subscribe(lambda event: seen.append(event) or 1 / 0)
    board.operator.send("lead", "task")
    board.settle(PATIENCE)
    assert len(seen) == caplog.text.count("subscriber_failed") == 2


def test_a_subscriber_may_call_the_runtime_but_not_wait_for_it(board, lead):
    def greet(event):
        if isinstance(event, events.Joined):
            try:
                board.settle()
            except WouldDeadlock:
                lead.send(event.alias, "welcome")

    board.subscribe(greet)
    assert bodies(board.join("new").inbox(wait=PATIENCE)) == ["welcome"]


def test_nothing_comes_after_unsubscribing_even_from_the_same_command(board, lead):
    seen = []
    unsubscribe = board.subscribe(lambda event: seen.append(event) or unsubscribe())
    board.operator.send("lead", "first")
    board.operator.send("lead", "second")
    board.settle(PATIENCE)
    assert [type(event) for event in seen] == [events.Sent]


def test_a_subscriber_cannot_change_mail(board, lead):
    board.subscribe(lambda event: event.message.data.clear())
    board.operator.send("lead", "task", data={"a": 1})
    board.settle(PATIENCE)
    assert lead.inbox()[0].data == {"a": 1}
