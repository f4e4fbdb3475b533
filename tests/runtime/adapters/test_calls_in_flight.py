"""A call that is under way when its turn ends is charged, or else is said to be missing."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import billed_agents
import pytest
from billed_agents import FRAMEWORKS, LangChain, PydanticAi
from billing_provider import BillingProvider, Held
from hosting import PATIENCE
from model_api import Call

from callboard import Runtime, events, read_log
from callboard.adapters import langchain, pydantic_ai

LEAD, DELEGATE, CLAUDE = "gpt-5", "gpt-4o", "claude-opus-5-6"
RESEARCH = Call("research", input="it")
PROGRAM = """
import sys, types, httpx2, billed_agents
from callboard import Runtime

log, framework, url = sys.argv[1:]
provider = types.SimpleNamespace(url=url, http_client=lambda: httpx2.AsyncClient(trust_env=False))
board = Runtime(log=log)
board.join("a", on_message=getattr(billed_agents, framework)(provider).handler("gpt-5", "gpt-4o"))
board.operator.start("a", "go", key="k").result(600)
"""

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def until_charged(board, calls):
    """An event that is set once that many more calls have been charged."""
    charged, seen = threading.Event(), []

    def note(event):
        seen.extend([event] if isinstance(event, events.Charged) else [])
        if len(seen) == calls:
            charged.set()

    board.subscribe(note)
    return charged


def assert_billed(usage, provider):
    assert (usage.tokens, usage.uncounted) == (provider.tokens, 0)
    assert usage.cost == pytest.approx(provider.cost)


@each_framework
@pytest.mark.parametrize("how", ["cancel", "deadline", "timeout"])
@pytest.mark.parametrize("whose", [LEAD, DELEGATE])
def test_it_is_charged_and_holds_up_nothing(board, lead, clock, framework, how, whose):
    held = Held("late")
    scripts = {LEAD: [held if whose == LEAD else RESEARCH, "next"], DELEGATE: [held]}
    with BillingProvider(scripts) as provider:
        handler = framework(provider).handler(LEAD, DELEGATE)
        charged = until_charged(board, 2 if whose == LEAD else 3)
        board.join("a", on_message=handler, timeout=60 if how == "timeout" else None)
        job = lead.start("a", "go", deadline=60 if how == "deadline" else None)
        assert held.arrived.wait(PATIENCE)
        job.cancel() if how == "cancel" else clock.advance(61)
        assert lead.start("a", "again").result(PATIENCE).body == "next"
        held.released.set()
        assert charged.wait(PATIENCE)
    assert_billed(board.usage(), provider)
    assert job.status().usage.tokens == provider.tokens - provider.bill[-1][0]


@each_framework
def test_a_retry_waits_for_it_and_does_not_pay_again(board, lead, framework):
    with BillingProvider({LEAD: [held := Held("late")]}) as provider:
        board.join("a", on_message=framework(provider).handler(LEAD))
        job = lead.start("a", "go")
        assert held.arrived.wait(PATIENCE)
        job.cancel()
        board.settle(PATIENCE)
        job.retry()
        held.released.set()
        assert job.result(PATIENCE).body == "late"
    assert_billed(job.status().usage, provider)


@pytest.mark.parametrize("is_answered", [True, False])
def test_closing_waits_for_it_or_says_that_it_is_missing(tmp_path, is_answered):
    with BillingProvider({LEAD: [held := Held("late")]}) as provider:
        board = Runtime(log=tmp_path / "team.db")
        board.join("a", on_message=PydanticAi(provider).handler(LEAD))
        job = board.operator.start("a", "go")
        assert held.arrived.wait(PATIENCE)
        job.cancel()
        board.settle(PATIENCE)
        if is_answered:
            held.released.set()
        board.close(PATIENCE if is_answered else 0)
        held.released.set()
    (charge,) = (e for e in read_log(tmp_path / "team.db") if isinstance(e, events.Charged))
    expected = (provider.tokens, 0) if is_answered else (0, 1)
    assert (charge.tokens, charge.call.uncounted, charge.job) == (*expected, job.id)


@pytest.mark.parametrize("framework", [PydanticAi, billed_agents.OpenAiAgents])
def test_a_delegates_stream_that_is_cut_short_is_said_to_be_missing(board, lead, framework):
    with BillingProvider({LEAD: [RESEARCH], DELEGATE: [held := Held("late")]}) as provider:
        charged = until_charged(board, 2)
        board.join("a", on_message=framework(provider, style="streamed").handler(LEAD, DELEGATE))
        job = lead.start("a", "go")
        assert held.arrived.wait(PATIENCE)
        job.cancel()
        assert charged.wait(PATIENCE)
        held.released.set()
    usage = job.status().usage
    assert (usage.tokens, usage.uncounted) == (provider.bill[0][0], 1)


def test_a_turns_own_stream_that_is_cut_short_is_not_kept_as_its_response(board, lead):
    from pydantic_ai import Agent

    async def read(_, stream):
        async for _ in stream:
            began.set()

    began = threading.Event()
    with BillingProvider({CLAUDE: [held := Held("part"), "whole"]}, "anthropic") as provider:
        agent, charged = (
            Agent(PydanticAi(provider, "messages").model(CLAUDE)),
            until_charged(board, 1),
        )
        board.join("a", on_message=pydantic_ai.handler(agent, event_stream_handler=read))
        job = lead.start("a", "go")
        assert began.wait(PATIENCE)
        job.cancel()
        assert charged.wait(PATIENCE)
        held.released.set()
        job.retry()
        assert job.result(PATIENCE).body == "whole"
    usage = job.status().usage
    assert (usage.tokens, usage.uncounted) == (provider.tokens, 1)


@pytest.mark.parametrize("framework", [PydanticAi, LangChain])
def test_a_stream_that_its_reader_leaves_is_said_to_be_incomplete(board, lead, framework):
    from pydantic_ai import Agent

    async def research(input: str) -> str:
        """Research it."""
        model = framework(provider, "messages").model(CLAUDE)
        if framework is LangChain:
            await anext(stream := model.astream(input))
            await stream.aclose()
        else:
            async with Agent(model).run_stream(input):
                pass
        return "enough"

    scripts = {LEAD: [RESEARCH, "done"], CLAUDE: [held := Held("part")]}
    with BillingProvider(scripts) as provider:
        model = framework(provider).model(LEAD)
        if framework is LangChain:
            handler = langchain.handler(model, tools=[research])
        else:
            handler = pydantic_ai.handler(Agent(model, tools=[research]))
        board.join("a", on_message=handler)
        lead.start("a", "go").result(PATIENCE)
        held.released.set()
    usage = board.usage().models[CLAUDE]
    # LangChain passes on no usage before a stream's end.
    assert (usage.tokens, usage.uncounted) == (provider.bill[1][0] * (framework is PydanticAi), 1)


@each_framework
def test_after_a_kill_the_totals_say_that_it_is_missing(tmp_path, framework):
    log, held = tmp_path / "team.db", Held("lost")
    with BillingProvider({LEAD: [RESEARCH, held, "done"], DELEGATE: ["found"]}) as provider:
        env = os.environ | {"PYTHONPATH": str(Path(billed_agents.__file__).parent)}
        command = [sys.executable, "-c", PROGRAM, log, framework.__name__, provider.url]
        with subprocess.Popen(command, env=env) as process:
            arrived = held.arrived.wait(4 * PATIENCE)
            process.kill()
        assert arrived
        held.released.set()
        with Runtime(log=log) as board:
            board.join("a", on_message=framework(provider).handler(LEAD, DELEGATE))
            job = board.operator.start("a", "go", key="k")
            assert job.result(PATIENCE).body == "done"
            usage = job.status().usage
    assert (usage.tokens, usage.uncounted) == (provider.tokens - provider.bill[2][0], 1)
    logged = [type(each) for each in read_log(log)]
    assert logged.index(events.Charged) < logged.index(events.Remembered)
