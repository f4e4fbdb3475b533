"""A call that nobody waits for any longer is cancelled at its MCP server."""

import asyncio
import socket
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from hosting import PATIENCE, eventually
from mcp import Client
from scripted_models import HANDLERS, Script

from callboard import AsyncRuntime, Halted, JobFailed, Views, events

pytestmark = pytest.mark.integration
SAMPLE = [sys.executable, Path(__file__).parents[3] / "support" / "sample_mcp_server.py"]
# With each, the reason that the job ends for.
ENDINGS = {"cancel": "cancelled", "deadline": "deadline", "timeout": "timeout"}


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        with subprocess.Popen([*SAMPLE, str(fd)], pass_fds=[fd]) as server:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            server.kill()


@pytest.fixture(params=["stdio", "http", "http with a handshake"])
def views(request, monkeypatch):
    if "handshake" in request.param:  # the older protocol has another way to cancel
        monkeypatch.setattr(
            "callboard.core.views.mcp_client.Client", partial(Client, mode="legacy")
        )
    views = Views()
    server = SAMPLE if request.param == "stdio" else request.getfixturevalue("url")
    views.add_mcp(server, view="main", timeout=None)
    return views


def plain(mark):
    return lambda session, message: str(session.execute("hang", {"mark": mark}))


def awaiting(mark):
    async def handle(session, message):
        return str(await session.execute("hang", {"mark": mark}))

    return handle


ADAPTERS = [lambda mark, make=make: make(Script(("hang", {"mark": mark}))) for make in HANDLERS]


def check_each_ending(board, do, kinds, clock, folder):
    """`do` gives the value of a call of the board's."""
    aliases = (f"a{n}" for n in count())
    for make in kinds:
        for ending, reason in ENDINGS.items():
            mark = folder / (alias := next(aliases))
            limit = {ending: 1000}
            do(board.join(alias, on_message=make(str(mark)), timeout=limit.get("timeout")))
            job = do(board.operator.start(alias, "go", deadline=limit.get("deadline")))
            eventually(mark.exists, "the call")
            cancelled = mark.with_suffix(".cancelled")
            assert not cancelled.exists()
            do(job.cancel()) if ending == "cancel" else clock.advance(1001)
            eventually(cancelled.exists, f"the {ending} of {make} to reach the server")
            with pytest.raises(JobFailed) as failed:
                do(job.result(PATIENCE))
            assert failed.value.reason == reason
    do(board.settle(PATIENCE))
    assert do(do(board.join("lead")).execute("process_id")).done


def test_each_ending_reaches_the_server_under_runtime(board, views, clock, tmp_path):
    board.mount(views)
    check_each_ending(board, lambda value: value, [plain, *ADAPTERS], clock, tmp_path)


def test_each_ending_reaches_the_server_under_async_runtime(views, clock, tmp_path):
    async def main():
        def do(coroutine):
            return asyncio.run_coroutine_threadsafe(coroutine, loop).result(PATIENCE)

        loop, kinds = asyncio.get_running_loop(), [plain, awaiting, *ADAPTERS]
        async with AsyncRuntime(clock=clock) as board:
            await board.mount(views)
            await asyncio.to_thread(check_each_ending, board, do, kinds, clock, tmp_path)

    asyncio.run(main())


def test_cancelling_the_task_that_executes_reaches_the_server(views, tmp_path):
    async def main():
        async with AsyncRuntime() as board:
            await board.mount(views)
            lead, mark = await board.join("lead"), tmp_path / "called"
            calling = asyncio.create_task(lead.execute("hang", {"mark": str(mark)}))
            await asyncio.to_thread(eventually, mark.exists, "the call")
            calling.cancel()
            await asyncio.to_thread(eventually, mark.with_suffix(".cancelled").exists)

    asyncio.run(main())


def test_a_handler_whose_job_has_ended_begins_no_call(board, watch, gate, url):
    def handle(session, message):
        gate(session, message)
        with pytest.raises(Halted) as halted:
            session.execute("process_id")
        reasons.append(halted.value.reason)

    reasons, views = [], Views()
    views.add_mcp(url, view="main")
    board.mount(views)
    board.join("a", on_message=handle)
    job = board.operator.start("a", "go")
    gate.entered()
    job.cancel()
    gate.open()
    assert watch.wait(events.Executed).failed
    assert eventually(lambda: reasons) == ["cancelled"]
