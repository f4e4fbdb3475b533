"""A handler that joins before `mount` or `bind` waits for the tools that are to come."""

import asyncio
import sys
import warnings
from pathlib import Path

import pytest
from attrs import evolve
from hosting import PATIENCE, Background, Watch, echo, eventually, on_a_loop
from logfiles import back_up

from callboard import (
    AsyncRuntime,
    CallboardError,
    JobFailed,
    Runtime,
    Session,
    Views,
    events,
    replay,
)
from callboard.core.config.board import load_config
from callboard.core.views.mcp_servers import McpServers
from callboard.core.views.views import catalog_of

SAMPLE = [sys.executable, Path(__file__).parents[3] / "support" / "sample_mcp_server.py"]
NO_TOOLS = {"limits": {"hops": 9}}
YAML = {"tools": {"tools": [{"name": "refund"}, {"name": "look"}, {"name": "never"}]}}


def shop(name="refund", **options):
    views = Views(**options)
    views.add(lambda: "paid", name=name, view="till")
    return views


def asking():
    def refund(session: Session) -> str:
        return "paid" if session.ask("operator", "Refund?", timeout=None).body == "yes" else "no"

    views = Views()
    views.add(refund, view="till")
    return views


def pay(session, step, args):
    return "paid"


def by_execute(session, message):
    run = session.execute(message.body)
    return run.results[-1] if run.done else run.reason


def by_exec_actions(session, message):
    tools = {tool.name: tool for tool in session.toolset()}
    return tools["exec_actions"](refs=[message.body])["results"][0]


def by_scoped_tools(session, message):
    return {tool.name: tool for tool in session.scoped_tools()}[message.body]()["result"]


def adapter(number):
    def make():
        from scripted_models import HANDLERS, Script

        def answer():
            return "paid" if "paid" in script.seen[-1][0] else script.seen[-1][0]

        def step():
            return answer() if '"ok"' in script.seen[-1][0] else ("refund", {})

        script = Script(step, answer)
        return HANDLERS[number](script)

    return pytest.param(make, marks=pytest.mark.integration, id=f"adapter {number}")


def run_agent(script=None):
    from scripted_driver import ScriptedAgent

    async def refund(program, prompt):
        return (await program.call("exec_actions", refs=["refund"]))["results"][0]

    return ScriptedAgent(script or refund)


ADAPTERS = [adapter(number) for number in range(3)]
each_handler = pytest.mark.parametrize(
    "make",
    [
        *(
            pytest.param(lambda h=h: h, id=h.__name__)
            for h in (by_execute, by_exec_actions, by_scoped_tools)
        ),
        *ADAPTERS,
        pytest.param(run_agent, marks=pytest.mark.integration),
    ],
)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "team.db"


@pytest.fixture
def restart(log, clock):
    """Closes the board that it gave last, and opens the log again."""
    boards = []

    def restart(config=None, log=log, **options):
        if boards:
            boards[-1].close(0)
        clock.advance(1)
        boards.append(board := Runtime(config, log=log, clock=clock, **options))
        board.watch = Watch(board)
        return board

    yield restart
    for board in boards:
        board.close(0)


def queue(board, body="refund", **options):
    board.join("a").close()
    return board.operator.start("a", body, **options).id


def waits(board, count=1):
    """The words of the handlers' wait, once there are `count` of them."""

    def notes():
        return [each.text for each in board.watch.of(events.Noted) if each.kind == "tools"]

    return eventually(lambda: notes()[count - 1 :], "a wait for tools")[0]


def answer(board, job):
    return board.job(job).result(PATIENCE).body


def with_open_approval(board, handler):
    board.mount(asking())
    board.join("a", on_message=handler)
    job = board.operator.start("a", "refund").id
    return job, board.operator.inbox(wait=PATIENCE)[0]


@pytest.fixture
def waiting(restart):
    """Gives a reopened board, and a job whose handler waits for `mount`."""

    def waiting(handler=by_execute, deadline=None, timeout=None, **options):
        (board := restart()).mount(shop())
        job = queue(board, deadline=deadline)
        (board := restart(**options)).join("a", on_message=handler, timeout=timeout)
        waits(board)
        return board, job

    return waiting


@each_handler
@pytest.mark.parametrize("config", [None, NO_TOOLS])
def test_an_open_approval_waits_for_its_tool_through_two_restarts(restart, log, make, config):
    job, question = with_open_approval(restart(config), make())
    for _ in range(2):
        (board := restart(config)).join("a", on_message=make())
        assert "refund: the host must call mount(views)" in waits(board)
        assert board.job(job).status().state == "running"
    board.mount(asking())
    board.operator.send("a", "yes", reply_to=question)
    board.operator.ack(question)
    assert answer(board, job) == "paid"
    board.close()
    assert not replay(log).differences


@each_handler
def test_queued_mail_waits_for_its_tool(waiting, make):
    board, job = waiting(make(), config=NO_TOOLS)
    board.configure({})
    board.mount(shop())
    assert answer(board, job) == "paid"


def test_mail_waits_for_a_tool_that_only_the_new_views_have(restart):
    (board := restart()).mount(shop("older"))
    job = queue(board)
    (board := restart()).join("a", on_message=by_execute)
    waits(board)
    board.mount(shop())
    assert answer(board, job) == "paid"


@pytest.mark.parametrize("make", [lambda: by_execute, *ADAPTERS])
def test_an_open_approval_waits_for_views_that_replace_the_configs_tools(restart, clock, make):
    config = {"tools": {"tools": [{"name": "other"}]}}
    job, question = with_open_approval(restart(config), make())
    (board := restart(config)).join("a", on_message=make())
    waits(board)
    board.mount(asking())
    board.operator.send("a", "yes", reply_to=question)
    board.operator.ack(question)
    board.settle(PATIENCE)
    clock.advance(1)  # an adapter's turn begins again, with the new tools
    assert answer(board, job) == "paid"


@on_a_loop
async def test_an_async_handler_waits_too(log):
    async def handle(session, message):
        return (await session.execute("refund")).results[0]

    async with AsyncRuntime(log=log) as board:
        await board.mount(shop())
    async with AsyncRuntime(log=log) as board:
        await board.join("a", on_message=handle)
        dropped = await board.operator.start("a", "one")
        job = await board.operator.start("a", "two")
        await board.settle(allow_waiting=True)
        await dropped.cancel()
        await board.mount(shop())
        assert (await job.result()).body == "paid"


def test_each_call_waits_for_its_own_bind_and_one_that_was_never_bound_does_not(restart):
    board = restart(YAML)
    board.bind("refund", pay)
    board.bind("look", pay)
    job = queue(board)
    restart(YAML)
    (board := restart(YAML)).join("a", on_message=by_execute, concurrency=2)
    assert waits(board).endswith("call bind('refund', function)")
    assert board.operator.ask("a", "never", timeout=PATIENCE).body == "unbound"
    assert board.operator.ask("a", "nonsense", timeout=PATIENCE).body == "unknown_ref"
    board.bind("look", pay)
    board.bind("call", lambda session, step, args: "the wrong function")
    assert board.operator.ask("a", "look", timeout=PATIENCE).body == "paid"
    board.bind("refund", pay)
    assert answer(board, job) == "paid"


def test_a_step_does_not_run_unchecked_before_its_condition_is_bound_again(restart):
    steps = [{"op": "look"}, {"op": "call", "when": "it is due"}]
    config = {"tools": {"tools": [{"name": "refund", "steps": steps}]}}
    (board := restart(config)).bind("when", pay)
    job = queue(board)
    (board := restart(config)).bind("refund", pay)
    board.bind("look", lambda session, step, args: "only looked")
    board.join("a", on_message=by_execute)
    assert "bind('when', function)" in waits(board)
    board.bind("when", lambda session, step, args: False)
    assert answer(board, job) == "only looked"


@pytest.fixture
def slow_views(tmp_path):
    """Its server starts when the file `go` exists, and fails if `broken` does."""
    script = f"cd {tmp_path}; touch begun; until [ -e go ]; do sleep 0.02; done; "
    script += '[ ! -e broken ] && exec "$@"'
    views = shop()
    views.add_mcp(["sh", "-c", script, "sh", *SAMPLE], view="till")
    return views


@pytest.mark.integration
@each_handler
def test_mail_waits_for_a_first_mount_that_is_starting_servers(restart, slow_views, tmp_path, make):
    (board := restart()).join("a", on_message=make())
    board.join("b", on_message=echo)
    mounting = Background(board.mount, slow_views)
    eventually((tmp_path / "begun").exists)
    job = board.operator.start("a", "refund").id
    waits(board)
    assert board.operator.ask("b", "hi", timeout=PATIENCE).body == "re: hi"
    (tmp_path / "go").touch()
    mounting.outcome()
    assert answer(board, job) == "paid"


@pytest.mark.integration
def test_after_a_mount_that_fails_mail_waits_for_the_next(restart, slow_views, tmp_path):
    (board := restart()).join("a", on_message=by_execute)
    mounting = Background(board.mount, slow_views)
    eventually((tmp_path / "begun").exists)
    job = board.operator.start("a", "refund").id
    waits(board)
    for name in ("broken", "go"):
        (tmp_path / name).touch()
    assert isinstance(mounting.error(), CallboardError)
    board.settle(PATIENCE, allow_waiting=True)
    board.mount(shop())
    assert answer(board, job) == "paid"


def test_a_wait_holds_no_worker_and_stops_no_handler_that_needs_no_tool(waiting):
    board, _ = waiting(workers=1)
    board.join("b", on_message=echo)
    assert board.operator.ask("b", "hi", timeout=PATIENCE).body == "re: hi"


def test_mail_that_is_suspected_of_a_crash_stops_no_other_while_it_waits(waiting, restart, log):
    board, _ = waiting()
    for name in ("one.db", "two.db"):
        log = back_up(log, log.with_name(name))
        (board := restart(log=log)).join("a", on_message=by_execute)
        waits(board)
    board.join("b", on_message=echo)
    assert board.operator.ask("b", "hi", timeout=PATIENCE).body == "re: hi"


@each_handler
@pytest.mark.parametrize("reason", ["cancelled", "deadline", "timeout"])
def test_a_wait_ends_with_its_job_or_handler(waiting, clock, make, reason):
    board, job = waiting(make(), **({} if reason == "cancelled" else {reason: 5}))
    board.job(job).cancel() if reason == "cancelled" else clock.advance(6)
    with pytest.raises(JobFailed) as failed:
        answer(board, job)
    assert failed.value.reason == reason
    eventually(lambda: not board._operations.live.tools.waits, "the end of the wait")


@each_handler
def test_a_session_that_closes_while_it_waits_keeps_its_mail(waiting, clock, make):
    board, job = waiting(make())
    board._operations.live.handles["a"].give_session().close()
    board.settle(PATIENCE)
    board.mount(shop())
    board.join("a", on_message=make())
    clock.advance(1)
    assert answer(board, job) == "paid"


@each_handler
@pytest.mark.parametrize("timeout", [None, 1000])
def test_closing_the_board_does_not_wait_for_tools(waiting, restart, make, timeout):
    board, job = waiting(make())
    Background(board.close, timeout).outcome()
    assert restart().job(job).status().state == "running"


def test_tools_that_never_come_are_warned_of_and_the_job_runs_on(waiting, clock, caplog):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        board, job = waiting()
        board.settle(PATIENCE, allow_waiting=True)
        assert not warned
        clock.advance(11)
        assert "a waits for refund: the host must call mount(views)" in str(
            eventually(lambda: warned)[0].message
        )
    assert "waiting_for_tools" in caplog.text
    assert board.job(job).status().state == "running"


@pytest.mark.parametrize("make", [lambda: by_execute, *ADAPTERS])
@pytest.mark.parametrize("joins_first", [True, False])
def test_an_open_approval_whose_tool_was_dropped_fails_its_job(restart, make, joins_first):
    job, _ = with_open_approval(restart(), make())
    board = restart()
    if joins_first:
        board.join("a", on_message=make())
        waits(board)
    board.mount(shop("other"))
    if not joins_first:
        board.join("a", on_message=make())
    with pytest.raises(JobFailed, match=r"needs refund.*mount or configure that again"):
        answer(board, job)


@pytest.mark.integration
def test_a_program_that_gives_up_on_a_waiting_call_fails_its_job(waiting):
    async def impatient(program, prompt):
        calls.append(asyncio.create_task(program.call("exec_actions", refs=["refund"])))
        await asyncio.to_thread(eventually, lambda: boards)
        return "sorry, it timed out"

    calls, boards = [], []
    board, job = waiting(run_agent(impatient))
    boards.append(board)
    with pytest.raises(JobFailed, match="gave up on a call that waits for refund"):
        answer(board, job)
    board.mount(shop())
    eventually(calls[0].done)
    assert not board.watch.of(events.Executed)


def test_a_config_without_tools_drops_a_configs_catalog_and_empty_views_drop_mounted_ones(restart):
    restart(YAML).bind("refund", pay)
    board = restart(NO_TOOLS)
    assert not board.scope("/").tools
    board.mount(shop())
    restart(NO_TOOLS).mount(Views())
    assert len(restart(NO_TOOLS).join("a").toolset()) == 4


def as_in_format_2(catalog):
    """It does not say where it came from, and no `bind` is logged with it."""
    return evolve(load_config(), catalog=evolve(catalog, mounted=None))


@pytest.mark.parametrize("go_to", [True, False])
def test_the_views_of_an_old_log_are_waited_for(restart, go_to):
    job = queue(restart(as_in_format_2(catalog_of(shop(go_to=go_to), McpServers())[0])))
    restart(NO_TOOLS)
    (board := restart(NO_TOOLS)).join("a", on_message=by_execute)
    assert "mount(views)" in waits(board)
    board.mount(shop(go_to=go_to))
    assert answer(board, job) == "paid"


def test_the_mail_of_an_old_log_waits_for_any_bind_and_later_mail_does_not(restart):
    job = queue(restart(as_in_format_2(load_config(YAML).catalog)))
    grown = {"tools": {"tools": [*YAML["tools"]["tools"], {"name": "more"}]}}
    restart(grown)
    (board := restart(grown)).bind("look", pay)
    board.join("a", on_message=by_execute, concurrency=2)
    waits(board)
    assert board.operator.ask("a", "never", timeout=PATIENCE).body == "unbound"
    board.bind("refund", pay)
    assert answer(board, job) == "paid"


def test_the_config_catalog_of_an_old_log_goes_with_its_config(restart):
    restart(as_in_format_2(load_config(YAML).catalog))
    assert not restart(NO_TOOLS).scope("/").tools
