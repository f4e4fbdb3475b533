"""`bind`, `navigate` and `execute` through live sessions."""

import asyncio

import pytest
from hosting import PATIENCE

from callboard import AsyncRuntime, SessionClosed

CONFIG = {
    "tools": {
        "start": "/cart",
        "views": {"Cart": "/cart", "Checkout": "/checkout/**"},
        "tools": [
            {
                "name": "begin",
                "ensure_view": "Cart",
                "steps": [{"op": "click"}, {"op": "navigate", "view": "Checkout"}],
                "guidance": [{"tool": "pay", "reason": "finish"}],
            },
            {"name": "pay", "ensure_view": "Checkout"},
            {"name": "look"},
        ],
    }
}


@pytest.fixture
def board(make_board):
    board = make_board(CONFIG)
    board.bind("click", lambda session, step, args: f"{session.alias} clicked")
    board.bind("pay", lambda session, step, args: args["sum"])
    return board


def distances(scope):
    return {tool.name: tool.distance for tool in scope.tools}


def test_a_session_composes_across_the_view_boundary_in_one_call(board, lead):
    assert distances(lead.scope()) == {"begin": 0, "look": 0, "pay": 1}
    result = lead.execute(["begin", "pay"], {"sum": 5})
    assert (result.done, result.path) == (True, "/checkout")
    assert (result.results[0], result.results[-1]) == ("lead clicked", 5)
    assert lead.scope() == board.scope("/checkout")


def test_the_horizon_is_not_callable(lead):
    result = lead.execute("pay", {"sum": 5})
    assert (result.done, result.results, result.path) == (False, [], "/cart")


def test_each_session_has_its_own_path_and_keeps_it_offline(board, lead):
    assert distances(lead.navigate("/checkout/card")) == {"pay": 0, "look": 0}
    lead.close()
    assert board.join("other").scope() == board.scope("/cart")
    assert board.join("lead").execute("pay", {"sum": 1}).done


@pytest.mark.parametrize("error", [ValueError("declined"), StopIteration()], ids=repr)
def test_a_failed_step_can_be_resumed(board, lead, error):
    def decline(session, step, args):
        raise error

    board.bind("pay", decline)
    failed = lead.execute(["begin", "pay"])
    assert (failed.done, failed.exception) == (False, error)
    board.bind("pay", lambda session, step, args: "paid")
    assert lead.execute(failed.remaining).results == ["paid"]


def test_a_tool_called_by_a_handler_sends_in_the_handlers_thread(board, lead):
    board.bind("look", lambda session, step, args: session.send("lead", "looked"))
    board.join("worker", on_message=lambda session, message: session.execute("look"))
    sent = lead.send("worker", "task")
    assert lead.inbox(wait=PATIENCE)[0].thread == sent.id


def test_an_orphaned_handle_runs_no_further_step(board, lead):
    calls = []

    def look(session, step, args):
        calls.append(board.join("lead", takeover=True))

    board.bind("look", look)
    with pytest.raises(SessionClosed):
        lead.execute(["look", "look"])
    assert len(calls) == 1


async def async_look(session, step, args):
    return (await session.scope()).tools[0].name


def plain_look(session, step, args):
    return session.scope().tools[0].name


async def async_handler(session, message):
    return str((await session.execute("look")).results)


def plain_handler(session, message):
    return str(session.execute("look").results)


@pytest.mark.parametrize("handler", [async_handler, plain_handler])
@pytest.mark.parametrize("look", [async_look, plain_look])
def test_any_handler_of_an_async_runtime_can_execute_any_tool(handler, look):
    async def main():
        async with AsyncRuntime(CONFIG, workers=1) as board:
            await board.bind("look", look)
            await board.join("worker", on_message=handler)
            return await board.operator.ask("worker", "task", timeout=PATIENCE)

    assert asyncio.run(main()).body == "['begin']"


def test_closing_ends_an_execute_that_waits_for_a_worker_thread(gate):
    async def main():
        board = AsyncRuntime(CONFIG, workers=1)
        await board.bind("look", plain_look)
        await board.join("hung", on_message=gate)
        lead = await board.join("lead")
        await lead.send("hung", "task")
        await asyncio.to_thread(gate.entered)
        running = asyncio.create_task(lead.execute("look"))
        await board.close(0.05)
        done, _ = await asyncio.wait([running], timeout=5)
        assert done, "execute is still waiting"
        assert running.exception() or not running.result().done

    asyncio.run(main())
