"""Whatever one call of a handler or subscriber does to its task or context ends with that call."""

import asyncio
import contextvars
import gc

import pytest
from hosting import PATIENCE, Background, eventually, on_a_loop
from logfiles import commits_held, engine_of

from callboard import AsyncRuntime, Runtime, events

tenant = contextvars.ContextVar("tenant", default="unset")


async def cancelled_from_outside():
    asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
    await asyncio.Event().wait()


async def cancels_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


async def awaits_the_child_of_a_failed_group():
    async def fail():
        raise ValueError

    try:
        async with asyncio.TaskGroup() as group:
            child = group.create_task(asyncio.Event().wait())
            group.create_task(fail())
    except* ValueError:
        pass
    await child


async def raises_generator_exit():
    raise GeneratorExit


async def awaits_generator_exit():
    await asyncio.create_task(raises_generator_exit())


FAULTS = [
    cancelled_from_outside,
    cancels_itself,
    awaits_the_child_of_a_failed_group,
    raises_generator_exit,
    awaits_generator_exit,
]


@pytest.mark.parametrize("kind", ["async def", "logged", "lambda"])
@pytest.mark.parametrize("fault", FAULTS)
@on_a_loop
async def test_only_that_message_fails(fault, kind, tmp_path):
    async def work(session, message):
        if message.body == "bad":
            await fault()
        await asyncio.sleep(0)
        return f"{message.body} {asyncio.current_task().cancelling()}"

    async with AsyncRuntime(log=tmp_path / "team.db" if kind == "logged" else None) as board:
        lead = await board.join("lead")
        await board.join(
            "worker", on_message=(lambda s, m: work(s, m)) if kind == "lambda" else work
        )
        for body in ("before", "bad", "after"):
            await lead.send("worker", body)
        await board.settle()
        replies = [m.body for m in await lead.inbox() if m.sender == "worker"]
        assert replies == ["before 0", "after 0"]
        assert [dead.reason for dead in await board.dead_letters()] == ["failed"]
        assert all(peer.online for peer in await board.peers())


@pytest.mark.parametrize("fault", FAULTS)
@on_a_loop
async def test_only_that_event_is_lost_to_a_subscriber(fault):
    heard = []

    async def hear(event):
        if isinstance(event, events.Joined):
            heard.append(event.alias)
            await fault()

    async with AsyncRuntime() as board:
        await board.subscribe(hear)
        await board.join("a")
        await board.join("b")
        await board.settle()
    assert heard == ["a", "b"]


@pytest.mark.parametrize("suspends", [True, False])
@on_a_loop
async def test_a_cancel_that_comes_too_late_does_not_reach_the_next_message(suspends):
    async def work(session, message):
        if message.body == "second":
            await asyncio.sleep(0)
            return "done"
        if suspends:
            await asyncio.sleep(0)
        asyncio.current_task().cancel()
        return None

    async with AsyncRuntime() as board:
        await board.join("worker", on_message=work)
        await board.operator.send("worker", "first")
        assert (await board.operator.ask("worker", "second")).body == "done"
        await board.settle()
        assert await board.dead_letters() == []
    await asyncio.sleep(0)
    assert not [task for task in asyncio.all_tasks() if "TaskChain" in repr(task)]


@pytest.mark.parametrize("error", [GeneratorExit, KeyboardInterrupt])
def test_nothing_raised_on_a_worker_thread_leaves_the_board_busy(board, lead, error, uncaught):
    calls = []

    def fail(*args):
        calls.append(args)
        raise error

    board.subscribe(fail)
    board.join("worker", on_message=fail)
    lead.send("worker", "one")
    lead.send("worker", "two")
    board.settle(PATIENCE)
    assert [error.__name__ in dead.detail for dead in board.dead_letters()] == [True, True]
    assert sum(isinstance(args[0], events.Decided) for args in calls) == 4
    assert uncaught == []


def test_ctrl_c_in_an_async_subscriber_stops_the_loop_and_leaves_the_board_idle():
    board = AsyncRuntime()

    async def interrupt(event):
        raise KeyboardInterrupt

    async def main():
        await board.subscribe(interrupt)
        await board.join("worker")
        await asyncio.Event().wait()

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(main())
    asyncio.run(board.settle(0))
    asyncio.run(board.close())
    gc.collect()


@pytest.mark.parametrize("kind", ["async def", "plain def", "lambda"])
@on_a_loop
async def test_each_message_starts_from_the_context_of_the_join(kind):
    seen = []

    def plain(session, message):
        seen.append(tenant.get())
        tenant.set(message.body)

    async def work(session, message):
        plain(session, message)
        if message.body == "b":
            await asyncio.sleep(0)
        assert tenant.get() == message.body

    handler = {"async def": work, "plain def": plain, "lambda": lambda s, m: work(s, m)}[kind]
    async with AsyncRuntime() as board:
        tenant.set("joined")
        await board.join("worker", on_message=handler)
        tenant.set("sender")
        for body in "abc":
            await board.operator.send("worker", body)
        await board.settle()
        assert (seen, await board.dead_letters()) == (["joined"] * 3, [])


def test_each_event_starts_from_the_context_of_the_subscription(board, lead):
    seen = set()
    board.subscribe(lambda event: (seen.add(tenant.get()), tenant.set("leaked")))
    lead.send("operator", "two events")
    board.settle(PATIENCE)
    assert seen == {"unset"}


@pytest.mark.parametrize("kind", ["async def", "converts the cancellation", "lambda"])
def test_a_loop_that_shuts_down_keeps_the_mail(kind):
    board, entered = AsyncRuntime(), asyncio.Event()

    async def work(session, message):
        entered.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if kind == "converts the cancellation":
                raise ConnectionError from None
            raise

    async def first():
        await board.join(
            "worker", on_message=(lambda s, m: work(s, m)) if kind == "lambda" else work
        )
        await board.operator.send("worker", "one")
        await board.operator.send("worker", "two")
        await entered.wait()

    async def second():
        async with board:
            await board.settle(PATIENCE)
            return [(p.online, p.waiting) for p in await board.peers()], await board.dead_letters()

    asyncio.run(first())
    assert asyncio.run(second()) == ([(False, 2)], [])


@on_a_loop
async def test_a_join_cancelled_before_its_commit_leaves_the_alias_free(tmp_path):
    async with AsyncRuntime(log=tmp_path / "team.db") as board:
        with commits_held(tmp_path / "team.db"):
            joining = asyncio.create_task(board.join("worker"))
            await asyncio.sleep(0)
            joining.cancel()
            await asyncio.wait([joining])
        assert [peer.online for peer in await board.peers()] == [False]
        assert (await board.join("worker")).alias == "worker"


@on_a_loop
async def test_no_cancelled_join_in_memory_leaves_its_alias_online():
    async with AsyncRuntime() as board:
        joins = {f"s{n}": asyncio.create_task(board.join(f"s{n}")) for n in range(70)}
        await asyncio.sleep(0)
        joined = {alias for alias, task in joins.items() if not task.cancel()}
        await asyncio.wait(joins.values())
        assert {peer.alias for peer in await board.peers() if peer.online} == joined


def test_a_handler_can_charge_after_its_session_was_made_to_leave(board, lead, gate):
    def work(session, message):
        gate(session, message)
        session.charge(tokens=7, cost=2)

    worker = board.join("worker", on_message=work)
    lead.send("worker", "task")
    gate.entered()
    worker.leave()
    gate.open()
    eventually(lambda: board.usage().cost == 2)
    assert board.usage().sessions["worker"].tokens == 7


@on_a_loop
async def test_an_async_handler_can_charge_as_a_leave_cancels_it():
    entered, charged = asyncio.Event(), asyncio.Event()

    async def work(session, message):
        entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            await session.charge(cost=2)
            charged.set()

    async with AsyncRuntime() as board:
        worker = await board.join("worker", on_message=work)
        await board.operator.send("worker", "task")
        await entered.wait()
        await worker.leave()
        await charged.wait()
        assert (await board.usage()).cost == 2


def test_a_card_shows_an_update_only_once_it_is_committed(tmp_path):
    with Runtime(log=tmp_path / "team.db") as board:
        worker, state = board.join("worker", title="old"), engine_of(board).board._state
        before = state.n
        with commits_held(tmp_path / "team.db"):
            updating = Background(worker.update, title="new")
            eventually(lambda: state.n > before)
            assert worker.card.title == "old"
        updating.outcome()
        assert worker.card.title == "new"


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="it needs Python 3.12")
@on_a_loop
async def test_eager_tasks_change_nothing():
    async def work(session, message):
        if message.body == "bad":
            await cancelled_from_outside()
        return message.body

    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    async with AsyncRuntime() as board:
        await board.join("worker", on_message=work)
        await board.operator.send("worker", "bad")
        for body in ("after", "alone"):
            assert (await board.operator.ask("worker", body)).body == body
        assert [dead.reason for dead in await board.dead_letters()] == ["failed"]
