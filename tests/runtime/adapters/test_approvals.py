"""A turn that waits, for an approval or a budget, and goes on with nothing done twice."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import billed_agents
import pytest
from billed_agents import FRAMEWORKS, LangChain, OpenAiAgents, PydanticAi, look
from hosting import PATIENCE, eventually, on_a_loop
from model_api import Call, Fail

from callboard import AsyncRuntime, JobFailed, Runtime, Views
from callboard.adapters import openai_agents, pydantic_ai

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)
each_flag = pytest.mark.parametrize("flag", ["own", "view"])


class Shop:
    def __init__(self):
        self.refunds = []

        def refund(amount: int) -> str:
            """Refund the order."""
            self.refunds.append(amount)
            if amount < 0:
                raise ValueError("negative")
            return f"refunded {amount}"

        self.refund = refund

    def open(self, board, agents, flag="own", tools=(), **options):
        if flag == "view":
            views = Views()
            views.add(self.refund, approve=True)
            board.mount(views)
        approved = [self.refund] if flag == "own" else []
        board.join("a", on_message=agents.service(tools, approved, **options))
        return board


@pytest.fixture
def shop():
    return Shop()


def waits(job, what="approval"):
    eventually(lambda: job.status().waits_for == what or job.status().state != "running")
    assert job.status().waits_for == what, job.status()
    return job


def answer(board, text="yes"):
    question = board.operator.inbox(wait=PATIENCE)[0]
    assert board.operator.send(question.sender, text, reply_to=question).answered
    return question.data["permission"]["tool"], question.data["permission"]["arguments"]


def results_in(request):
    return " ".join(each["content"] for each in request["messages"] if each["role"] == "tool")


KILLED = """
import os, signal, sys
import billed_agents
from billing_provider import BillingProvider
from hosting import eventually
from model_api import Call
from callboard import Runtime

def refund(amount: int) -> str:
    "Refund the order."
    print("ran", flush=True)

calls = Call("refund", amount=30), Call("refund", amount=99)
with BillingProvider({"gpt-4o": calls}) as provider:
    board = Runtime(log=sys.argv[1])
    agents = getattr(billed_agents, sys.argv[2])(provider)
    board.join("a", on_message=agents.service(approved=[refund], stream=True))
    for name in ("jo", "al"):
        job = board.operator.start("a", "refund me", conversation=name)
        eventually(lambda: job.status().waits_for == "approval")
        print(job.id, flush=True)
    print(provider.tokens, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""


@each_framework
def test_it_waits_through_a_sigkill_and_runs_once_or_never(shop, scripted, framework, tmp_path):
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, tmp_path / "log.db", framework.__name__],
        env=os.environ | {"PYTHONPATH": str(Path(billed_agents.__file__).parent)},
        capture_output=True,
        text=True,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    approved, refused, tokens = killed.stdout.split()
    provider = scripted("It is refunded", "I am sorry")
    with Runtime(log=tmp_path / "log.db") as board:
        shop.open(board, framework(provider), stream=True)
        assert answer(board) == ("refund", {"amount": 30})
        assert board.job(approved).result(PATIENCE).body == "It is refunded"
        assert answer(board, "no, that is too much") == ("refund", {"amount": 99})
        assert board.job(refused).result(PATIENCE).body == "I am sorry"
        assert board.usage().tokens == int(tokens) + provider.tokens
    assert shop.refunds == [30]
    assert results_in(provider.requests[0]) == "refunded 30"
    assert "no, that is too much" in results_in(provider.requests[1])
    assert not any(word in json.dumps(provider.requests) for word in ("redelivered", "cut short"))


@pytest.mark.parametrize(
    ("framework", "flag", "options"),
    [
        *((each, flag, {}) for each in FRAMEWORKS for flag in ("own", "view")),
        (LangChain, "own", {"mode": "per_call"}),
    ],
)
def test_each_call_of_a_response_has_its_own_answer(
    board, shop, scripted, framework, flag, options
):
    provider = scripted(
        [Call("refund", amount=1), Call("refund", amount=2)], Call("refund", amount=3), "done"
    )
    job = shop.open(board, framework(provider), flag, **options).operator.start("a", "go")
    for _ in range(3):
        question = board.operator.inbox(wait=PATIENCE)[0]
        is_second = question.data["permission"]["arguments"] == {"amount": 2}
        board.operator.send("a", "not that one" if is_second else "yes", reply_to=question)
    assert job.result(PATIENCE).body == "done"
    assert (shop.refunds, len(provider.requests)) == ([1, 3], 3)
    assert "not that one" in results_in(provider.requests[2])
    assert "Halted" not in json.dumps(provider.requests)
    assert [each.text for each in job.stream() if each.kind == "tool"] == ["refund"] * 2


@each_framework
@each_flag
def test_a_tool_that_runs_beside_it_finishes_once(board, shop, scripted, framework, flag):
    from pydantic_ai import Agent  # before the turn, or its models would not be metered

    began, finish = [], threading.Event()

    async def slow() -> str:
        """Take a while."""
        began.append(True)
        await asyncio.to_thread(finish.wait, PATIENCE)
        return (await ask_delegate()).removeprefix("the ")

    async def ask_delegate():
        return (await Agent(PydanticAi(provider).model("gpt-4o-mini")).run("it?")).output

    calls = [Call("slow"), Call("refund", amount=5)]
    provider = scripted(calls, "done", others={"gpt-4o-mini": ["the notes"]})
    job = shop.open(board, framework(provider), flag, [slow]).operator.start("a", "go")
    if flag == "view" and framework is not PydanticAi:  # the others ask before or after the tools
        eventually(lambda: began and board.operator.inbox())
    finish.set()
    waits(job)
    answer(board)
    assert job.result(PATIENCE).body == "done"
    assert (len(began), shop.refunds, job.status().usage.tokens) == (1, [5], provider.tokens)
    assert "notes" in results_in(provider.requests[-1])


@each_framework
@each_flag
def test_later_jobs_of_its_conversation_run_meanwhile(board, shop, scripted, framework, flag):
    provider = scripted(Call("refund", amount=5), Call("look"), "parcel", "refunded", "welcome")
    shop.open(board, framework(provider), flag, [look], prepare=lambda m: {"prompt": m.body})
    start = partial(board.operator.start, "a", conversation="jo")
    first = waits(start("refund me"))
    assert start("where is it?").result(PATIENCE).body == "parcel"
    (question,) = (each for each in board.operator.inbox() if each.data)
    board.operator.send("a", "yes", reply_to=question)
    assert first.result(PATIENCE).body == "refunded"
    start("thanks").result(PATIENCE)
    messages = provider.requests[-1]["messages"][1:]
    assert [each["role"] for each in messages] == ["user", "assistant", "tool", "assistant"] * 2 + [
        "user"
    ]
    assert [each["content"] for each in messages[::4]] == ["where is it?", "refund me", "thanks"]
    assert (shop.refunds, board.usage().tokens) == ([5], provider.tokens)


def test_it_goes_on_with_the_agent_and_the_view_that_it_began_with(board, shop, scripted):
    views = Views(start="orders")
    views.add(shop.refund, view="orders", approve=True)
    views.tool(view="away", name="rest")(lambda: None)
    board.mount(views)
    moving = Call("go_to", view="away"), Call("transfer_to_billing"), "moved"
    agents = OpenAiAgents(provider := scripted(Call("refund", amount=5), *moving, "refunded"))
    billing = agents.agent("billing", instructions="You do billing.")
    board.join("a", on_message=openai_agents.handler(agents.agent("a", handoffs=[billing])))
    first = waits(board.operator.start("a", "refund me", conversation="jo"))
    board.operator.start("a", "my bill", conversation="jo").result(PATIENCE)
    answer(board)
    assert (first.result(PATIENCE).body, shop.refunds) == ("refunded", [5])
    assert "billing" not in provider.requests[-1]["messages"][0]["content"]


@each_framework
def test_a_refusal_holds_when_a_deploy_drops_the_flag(board, shop, scripted, framework):
    agents = framework(provider := scripted(Call("refund", amount=5), "sorry"))
    job = waits(shop.open(board, agents).operator.start("a", "go"))
    board.join("a", on_message=agents.service([shop.refund]), takeover=True)
    answer(board, "never")
    assert (job.result(PATIENCE).body, shop.refunds) == ("sorry", [])
    assert "never" in results_in(provider.requests[1])


@pytest.mark.parametrize("framework", [PydanticAi, LangChain])
def test_a_tool_that_failed_the_turn_needs_another_yes(board, shop, scripted, framework):
    provider = scripted(Call("refund", amount=-1), "sorry")
    job = shop.open(board, framework(provider)).operator.start("a", "go")
    answer(board)
    with pytest.raises(JobFailed, match="negative"):
        job.result(PATIENCE)
    board.operator.ack(*board.operator.inbox())
    job.retry()
    waits(job)
    answer(board, "no")
    assert (job.result(PATIENCE).body, shop.refunds) == ("sorry", [-1])


def test_a_request_that_the_framework_tried_again_is_not_made_anew(board, shop, scripted):
    from langchain.agents.middleware import ModelRetryMiddleware

    provider = scripted(Fail(500), Call("refund", amount=5), "done")
    trying = ModelRetryMiddleware(initial_delay=0, jitter=False)
    job = shop.open(board, LangChain(provider), middleware=[trying]).operator.start("a", "go")
    waits(job)
    answer(board)
    assert (job.result(PATIENCE).body, shop.refunds, len(provider.requests)) == ("done", [5], 3)


def test_a_pydantic_ai_tool_may_ask_from_inside(board, scripted):
    from pydantic_ai import ApprovalRequired, RunContext

    def refund(run: RunContext, amount: int) -> str:
        calls.append(run.tool_call_approved)
        if not run.tool_call_approved:
            raise ApprovalRequired
        return "refunded"

    calls, provider = [], scripted(Call("refund", amount=5), "done")
    board.join("a", on_message=PydanticAi(provider).service([refund]))
    job = waits(board.operator.start("a", "go"))
    assert answer(board) == ("refund", {"amount": 5})
    assert (job.result(PATIENCE).body, calls) == ("done", [False, True])


def test_an_openai_agents_tool_has_its_context_after_the_wait(board, scripted):
    from agents import RunContextWrapper

    def who(run: RunContextWrapper[str]) -> str:
        return run.context

    provider = scripted(Call("who"), "done")
    board.join("a", on_message=OpenAiAgents(provider).service(approved=[who], context="acme"))
    job = board.operator.start("a", "go")
    answer(board)
    assert (job.result(PATIENCE).body, results_in(provider.requests[1])) == ("done", "acme")


def deferring(provider):
    from pydantic_ai import Agent, CallDeferred, DeferredToolRequests

    def work(input: str) -> str:
        raise CallDeferred

    model = PydanticAi(provider).model("gpt-4o")
    return pydantic_ai.handler(Agent(model, tools=[work], output_type=[str, DeferredToolRequests]))


def interrupting(provider):
    from langgraph.types import interrupt

    def work(input: str) -> str:
        """Do it."""
        return interrupt("which colour?")

    return LangChain(provider).service([work])


def with_openai_delegate(provider):
    agents = OpenAiAgents(provider)
    agent = agents.agent("a")
    agent.tools.append(agents.agent("inner", approved=[look]).as_tool("work", "Works."))
    return openai_agents.handler(agent)


def with_langchain_delegate(provider):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    async def work(input: str) -> str:
        """Do it."""
        asking = HumanInTheLoopMiddleware({"look": True})
        inner = create_agent(LangChain(provider).model("gpt-4o"), [look], middleware=[asking])
        return str(await inner.ainvoke({"messages": [input]}))

    return LangChain(provider).service([work])


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (deferring, "work was deferred"),
        (interrupting, "no request for approval"),
        (with_openai_delegate, "inside the tool work needs an approval"),
        (with_langchain_delegate, "inside the tool work needs an approval"),
    ],
)
def test_a_wait_that_cannot_be_served_fails_the_job(board, scripted, handler, words):
    board.join("a", on_message=handler(scripted(Call("work", input="it"), Call("look"), "done")))
    with pytest.raises(JobFailed, match=words):
        board.operator.start("a", "go").result(PATIENCE)


@each_framework
def test_a_spent_account_halts_a_turn_until_its_budget_frees(
    make_board, clock, shop, scripted, framework
):
    board = make_board({"accounts": {"*": {"budget": {"tokens": 1000, "per_seconds": 60}}}})
    provider = scripted(Call("refund", amount=5), "done")
    shop.open(board, framework(provider), None, [shop.refund], stream=True)
    job = waits(board.operator.start("a", "go", account="acme", conversation="jo"), "budget")
    assert len(provider.requests) == 1
    clock.advance(61)
    assert (job.result(PATIENCE).body, shop.refunds) == ("done", [5])
    assert (len(provider.bill), board.usage().accounts["acme"].tokens) == (2, provider.tokens)


@each_framework
@on_a_loop
async def test_under_async_runtime_many_wait_with_one_place_among_them(shop, scripted, framework):
    provider = scripted(*(Call("refund", amount=n) for n in range(3)), *["done"] * 3)
    async with AsyncRuntime() as board:
        handler = framework(provider).service(approved=[shop.refund], stream=True)
        await board.join("a", on_message=handler, concurrency=1)
        jobs = [await board.operator.start("a", "go", conversation=name) for name in "abc"]
        await board.settle(PATIENCE)
        assert [(await job.status()).waits_for for job in jobs] == ["approval"] * 3
        for question in await board.operator.inbox():
            await board.operator.send("a", "yes", reply_to=question)
        assert [(await job.result()).body for job in jobs] == ["done"] * 3
    assert sorted(shop.refunds) == [0, 1, 2]


def test_a_pending_request_is_never_the_answer(board, shop, scripted):
    from pydantic_ai import Agent, DeferredToolRequests, Tool

    model = PydanticAi(scripted(Call("refund", amount=5), "done")).model("gpt-4o")
    tools = [Tool(shop.refund, requires_approval=True)]
    agent = Agent(model, tools=tools, output_type=[str, DeferredToolRequests])
    board.join("a", on_message=pydantic_ai.handler(agent))
    job = waits(board.operator.start("a", "go"))
    answer(board)
    assert (job.result(PATIENCE).body, shop.refunds) == ("done", [5])


def test_an_agent_that_was_handed_the_turn_may_wait_and_keeps_it(board, shop, scripted):
    provider = scripted(Call("transfer_to_billing"), Call("refund", amount=5), "done", "welcome")
    agents = OpenAiAgents(provider)
    billing = agents.agent("billing", approved=[shop.refund], instructions="You do billing.")
    board.join("a", on_message=openai_agents.handler(agents.agent("a", handoffs=[billing])))
    job = waits(board.operator.start("a", "go", conversation="jo"))
    answer(board)
    assert (job.result(PATIENCE).body, shop.refunds) == ("done", [5])
    board.operator.start("a", "thanks", conversation="jo").result(PATIENCE)
    assert provider.requests[-1]["messages"][0]["content"] == "You do billing."
    assert results_in(provider.requests[-1]).count("refunded 5") == 1
