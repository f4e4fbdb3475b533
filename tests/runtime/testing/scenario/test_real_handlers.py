import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from callboard import BadArgument, ConfigError, RetryLater
from callboard.testing import run_scenario

SLOW = {"on_message": [{"after": 20, "reply": "fine"}]}


def ask_lead(handler, expect, *, lead=None, then=(), **options):
    return run_scenario(
        {
            "sessions": {"lead": lead or {}, "api": SLOW, "db": SLOW},
            "steps": [
                {"ask": {"from": "operator", "to": "lead", "body": "go"}, "expect": expect},
                *then,
            ],
        },
        handlers={"lead": handler},
        **options,
    )


def seconds_taken(result):
    assert [str(failure) for failure in result.failures] == []
    return pytest.approx(result.entries[-1].at - result.entries[0].at, abs=1e-4)


def plain_lead(session, message):
    session.check()
    session.state["plan"] = session.once("plan", lambda: session.ask("db", "plan?").body)
    answers = session.ask_all(["api", "db"], "objections?")
    return f"{len(answers.replies)} {session.start('api', 'build').result().body}"


async def async_lead(session, message):
    async def plan():
        return (await session.ask("db", "plan?")).body

    await session.check()
    session.state["plan"] = await session.once("plan", plan)
    await session.once("plain", lambda: 1)
    answers = await session.ask_all(["api", "db"], "objections?")
    job = await session.start("api", "build")
    return f"{len(answers.replies)} {(await job.result()).body}"


@pytest.mark.parametrize("handler", [plain_lead, async_lead, lambda s, m: async_lead(s, m)])
def test_a_real_handler_has_the_whole_session_and_logs_the_same_each_time(handler, tmp_path):
    threads = set(threading.enumerate())
    state = {"expect": {"state": {"lead": {"plan": "fine"}}}}
    for name in "ab":
        result = ask_lead(handler, {"reply": "2 fine"}, then=[state], log=tmp_path / name)
        assert seconds_taken(result) == 60
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert set(threading.enumerate()) <= threads


def test_asyncio_runs_on_the_virtual_clock():
    async def lead(session, message):
        await asyncio.gather(session.ask("api", "a"), session.ask("db", "b"))
        async with asyncio.TaskGroup() as group:
            for seconds in (0.1, 100):
                group.create_task(asyncio.sleep(seconds))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.ask("db", "c"), 0.3)
        return await asyncio.to_thread(str, "done")

    assert seconds_taken(ask_lead(lead, {"reply": "done"})) == 120.3


def test_the_clock_stands_still_for_anyio_threads_and_sockets():
    async def greet(reader, writer):
        writer.write(b"done")
        writer.close()

    async def lead(session, message):
        await anyio.to_thread.run_sync(threading.Event().wait, 0.05)
        async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            text = await reader.read()
            writer.close()
        return text.decode()

    assert seconds_taken(ask_lead(lead, {"reply": "done"})) == 0


def test_retry_later_keeps_the_results_of_once():
    calls, tries = [], []

    def lead(session, message):
        session.once("model", lambda: calls.append(1))
        tries.append(1)
        if len(tries) < 3:
            raise RetryLater(50)
        return "done"

    assert seconds_taken(ask_lead(lead, {"reply": "done"})) == 100
    assert calls == [1]


@pytest.mark.parametrize("handler", [plain_lead, async_lead])
def test_a_timeout_is_in_virtual_time(handler):
    expect = {"error": "AskFailed", "reason": "timeout"}
    assert seconds_taken(ask_lead(handler, expect, lead={"timeout": 5})) == 5


@pytest.mark.parametrize("handler", [plain_lead, async_lead])
def test_handlers_run_side_by_side_up_to_their_concurrency(handler):
    wide = SLOW | {"concurrency": 9}
    start = {"start": {"from": "operator", "to": "lead", "body": "go"}}
    sessions = {"lead": {"concurrency": 2}, "api": wide, "db": wide}
    scenario = {"sessions": sessions, "steps": [start, start, start, {"settle": None}]}
    assert seconds_taken(run_scenario(scenario, handlers={"lead": handler})) == 120


def test_cancelling_a_job_cancels_its_async_handler():
    ended = []

    async def lead(session, message):
        try:
            await asyncio.sleep(1000)
        finally:
            ended.append(asyncio.get_running_loop().time())

    start = {"start": {"from": "operator", "to": "lead", "body": "go"}, "as": "job"}
    steps = [start, {"wait": 7}, {"cancel": "job"}, {"wait": 7}]
    assert run_scenario({"sessions": {"lead": {}}, "steps": steps}, handlers={"lead": lead}).ok
    assert ended == [7]


def plain_broken(session, message):
    return {}["missing"]


async def async_broken(session, message):
    return {}["missing"]


@pytest.mark.parametrize("handler", [plain_broken, async_broken])
def test_a_failure_shows_the_handlers_traceback(handler):
    result = ask_lead(handler, {"reply": "done"})
    lines = str(result.failures[0]).splitlines()
    assert lines[2] == "Traceback (most recent call last):"
    assert lines[3].endswith(f"in {handler.__name__}")
    assert lines[-1] == "KeyError: 'missing'"
    assert [type(error) for error in result.raised["lead"]] == [KeyError]
    assert ask_lead(handler, {"error": "AskFailed"}).ok


def test_a_handler_that_exits_only_fails():
    def lead(session, message):
        raise SystemExit(3)

    assert ask_lead(lead, {"error": "AskFailed", "detail": "SystemExit"}).ok


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_that_blocks_fails_the_step_and_is_shown(is_async):
    release = threading.Event()

    def blocks(session, message):
        release.wait()

    async def blocks_the_loop(session, message):
        blocks(session, message)

    try:
        handler = blocks_the_loop if is_async else blocks
        result = ask_lead(handler, {"reply": "done"}, real_timeout=0.5)
    finally:
        release.set()
    assert "0.5 s of real time" in result.failures[0].problem
    assert "release.wait()" in result.failures[0].traceback


def test_a_handler_that_awaits_for_ever_is_named():
    async def lead(session, message):
        await asyncio.Event().wait()

    steps = [{"send": {"from": "operator", "to": "lead", "body": "go"}}, {"settle": None}]
    result = run_scenario({"sessions": {"lead": {}}, "steps": steps}, handlers={"lead": lead})
    assert "still at work: lead" in result.failures[0].problem


@pytest.mark.parametrize("handler", [plain_lead, async_lead])
def test_a_run_that_ends_early_leaves_no_thread(handler):
    threads = set(threading.enumerate())
    steps = [{"send": {"from": "operator", "to": "lead", "body": "go"}}]
    scenario = {"sessions": {"lead": {}, "db": SLOW}, "steps": steps}
    assert run_scenario(scenario, handlers={"lead": handler}).raised == {}
    assert set(threading.enumerate()) <= threads


def test_a_handlers_own_thread_is_told_that_it_cannot_wait():
    def lead(session, message):
        with ThreadPoolExecutor() as pool:
            return pool.submit(session.ask, "db", "plan?").result().body

    assert ask_lead(lead, {"error": "AskFailed", "detail": "use ask_all"}).ok


def test_it_runs_inside_an_event_loop():
    async def main():
        return ask_lead(async_lead, {"reply": "2 fine"})

    assert asyncio.run(main()).ok


def test_each_file_gets_the_module_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    for name in ("one", "two"):
        (folder := tmp_path / name).mkdir()
        (folder / "beside.py").write_text(f"def lead(session, message): return {name!r}")
        (folder / "s.yaml").write_text(
            "sessions: {lead: {handler: 'beside:lead'}}\n"
            f"steps: [{{ask: {{from: operator, to: lead, body: go}}, expect: {{reply: {name}}}}}]"
        )
        assert run_scenario(folder / "s.yaml").ok


@pytest.mark.parametrize(
    ("session", "problem"),
    [
        ({"handler": "lead"}, "module:function"),
        ({"handler": "no_such_module:lead"}, "could not import no_such_module"),
        ({"handler": "json:lead"}, "has no function lead"),
        ({"handler": "json:loads"}, "session, message"),
        ({"handler": "json:dump", "on_message": []}, "one handler"),
    ],
)
def test_a_wrong_handler_is_a_mistake_in_the_file(session, problem):
    with pytest.raises(ConfigError, match=problem):
        run_scenario({"sessions": {"lead": session}, "steps": []})


def test_wrong_handlers_are_refused():
    scenario = {"sessions": {"lead": {}}, "steps": []}
    with pytest.raises(ConfigError, match="did you mean 'lead'"):
        run_scenario(scenario, handlers={"laed": plain_lead})
    with pytest.raises(BadArgument, match="generator"):
        run_scenario(scenario, handlers={"lead": lambda session, message: (yield)})
