"""A turn beside other turns, on the caller's loop, and with bad options."""

import asyncio
import subprocess
import sys
import threading

import pytest
from hosting import PATIENCE
from scripted_models import HANDLERS, INPUT, OUTPUT, Script

from callboard import AsyncRuntime, BadArgument, Views

each_framework = pytest.mark.parametrize("handler", HANDLERS)


@each_framework
def test_under_async_runtime_tools_run_on_the_callers_loop(handler):
    loops = []

    async def own() -> str:
        """The agent's own tool."""
        loops.append(asyncio.get_running_loop())
        return "ok"

    async def main():
        views = Views(start="home")
        views.tool(view="home", name="mounted")(own)
        script = Script(("own", {}), ("mounted", {}), ("peer_list", {}), "done")
        async with AsyncRuntime() as board:
            await board.mount(views)
            await board.join("a", on_message=handler(script, [own]))
            job = await (await board.join("lead")).start("a", "go")
            assert (await job.result(PATIENCE)).body == "done"
            assert (await job.status()).usage.tokens == 4 * (INPUT + OUTPUT)
        assert loops == [asyncio.get_running_loop()] * 2

    asyncio.run(main())


@each_framework
def test_concurrent_jobs_do_not_move_each_other(board, lead, handler):
    views, moved, second_done = Views(start="orders"), threading.Event(), threading.Event()
    views.tool(view="orders", name="order")(lambda: "shown")
    views.tool(view="refunds", name="refund")(lambda: "money back")
    board.mount(views)

    async def wait_for_the_second():
        moved.set()
        await asyncio.to_thread(second_done.wait, PATIENCE)
        return "refund", {}

    go = "go_to", {"view": "refunds"}
    script = Script(go, wait_for_the_second, ("order", {}), "two", "one")
    board.join("a", on_message=handler(script, peer_tools=False), concurrency=2)
    first = lead.start("a", "first")
    assert moved.wait(PATIENCE)
    assert lead.start("a", "second").result(PATIENCE).body == "two"
    second_done.set()
    assert first.result(PATIENCE).body == "one"
    shown = [(set(tools) - {"go_to"}).pop() for _, tools in script.seen]
    assert shown == ["order", "refund", "order", "order", "refund"]
    assert "money back" in script.seen[4][0]


@each_framework
def test_with_no_memory_a_turn_sees_only_its_mail(board, lead, handler):
    script = Script("first answer", "second answer")
    session = board.join("a", on_message=handler(script, memory=None))
    lead.ask("a", "pears", timeout=PATIENCE)
    lead.ask("a", "plums", timeout=PATIENCE)
    assert [word in script.seen[1][0] for word in ("pears", "plums")] == [False, True]
    assert dict(session.state) == {}


@each_framework
def test_an_unknown_option_is_refused_at_once(handler):
    with pytest.raises(BadArgument, match="memroy is not an option"):
        handler(Script(), memroy=None)


@pytest.mark.parametrize(
    ("adapter", "package"),
    [("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents"), ("langchain", "langchain")],
)
def test_a_missing_framework_names_its_extra(adapter, package):
    program = (
        f"import sys; sys.modules[{package!r}] = None\n"
        f"from callboard.adapters.{adapter} import handler; handler(None)"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"pip install 'callboard[{adapter.replace('_', '-')}]'" in run.stderr.splitlines()[-1]
