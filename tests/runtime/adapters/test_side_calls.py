"""Guardrails, hooks and middleware run again with their turn, and their model calls do not."""

import asyncio
import json
import threading
from itertools import count, repeat

import pytest
from billed_agents import FRAMEWORKS, MODEL, LangChain, OpenAiAgents, PydanticAi, Verdict, look
from billing_provider import Held
from hosting import PATIENCE, eventually, on_a_loop
from model_api import Call, Fail

from callboard import AsyncRuntime, JobFailed, Runtime, events
from callboard.adapters import _side_calls, openai_agents
from callboard.history import open_history
from callboard.testing import rerun

SIDE = "gpt-4o-mini"
REFUNDS = Call("refund", amount=1), Call("refund", amount=2), "done"
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


async def refund(amount: int) -> str:
    """Refund the order."""
    return f"refunded {amount}"


@pytest.fixture
def board():
    with Runtime() as board:
        yield board


def numbered():
    return {SIDE: (f"answer {n}" for n in count(1))}


def side_requests(provider):
    return [json.dumps(each) for each in provider.requests if each["model"] != MODEL]


def approve(board):
    question = board.operator.inbox(wait=PATIENCE)[0]
    assert board.operator.send(question.sender, "yes", reply_to=question).answered


def assert_exact(job, provider):
    usage = job.status().usage
    assert (usage.tokens, usage.cost) == (provider.tokens, pytest.approx(provider.cost))


def with_hook(agents, hook, **options):
    """An agent that awaits `hook()` as each run of its turn begins, where its framework has it."""
    if isinstance(agents, OpenAiAgents):
        from agents import GuardrailFunctionOutput, InputGuardrail

        async def guard(*_):
            await hook()
            return GuardrailFunctionOutput(None, tripwire_triggered=False)

        rails = [InputGuardrail(guard, run_in_parallel=options.get("parallel", False))]
        return openai_agents.handler(agents.agent("a", [look], [refund], input_guardrails=rails))
    if isinstance(agents, LangChain):
        from langchain.agents.middleware import before_agent

        @before_agent
        async def before(*_):
            await hook()

        return agents.service([look], [refund], middleware=[before])
    from pydantic_ai.capabilities import AbstractCapability

    class Before(AbstractCapability):
        async def before_run(self, ctx):
            await hook()

    return agents.service([look], [refund], capabilities=[Before()])


async def ask(agents, text, style="plain"):
    """The answer of the model `SIDE`, which is called in that style."""
    output = {"output_type": Verdict} if style == "structured" else {}
    model = agents.model(SIDE)
    if isinstance(agents, LangChain):
        if style == "streamed":
            return "".join([each.text async for each in model.astream(text, stream_usage=True)])
        if style == "structured":
            return await model.with_structured_output(Verdict).ainvoke(text)
        if style == "thread":
            return (await asyncio.to_thread(agents.elsewhere, model.invoke, text)).text
        return (await model.ainvoke(text)).text
    if isinstance(agents, OpenAiAgents):
        from agents import Agent, ModelSettings, Runner

        agent = Agent("b", model=model, model_settings=ModelSettings(include_usage=True), **output)
        if style == "streamed":
            result = Runner.run_streamed(agent, text)
            assert [each async for each in result.stream_events()]
            return result.final_output
        if style == "thread":
            ran = await asyncio.to_thread(agents.elsewhere, Runner.run_sync, agent, text)
            return ran.final_output
        return (await Runner.run(agent, text)).final_output
    from pydantic_ai import Agent, NativeOutput

    agent = Agent(model, output_type=NativeOutput(Verdict) if output else str)
    if style == "streamed":
        async with agent.run_stream(text) as stream:
            return "".join([each async for each in stream.stream_text(delta=True)])
    if style == "thread":
        return (await asyncio.to_thread(agents.elsewhere, agent.run_sync, text)).output
    return (await agent.run(text)).output


def asking(agents, heard, style="plain", **options):
    async def hook():
        heard.append(await ask(agents, "Is it safe?", style))

    return with_hook(agents, hook, **options)


def through_two_approvals_and_a_restart(log, provider, make_handler):
    with Runtime(log=log) as board:
        board.join("a", on_message=make_handler())
        job = board.operator.start("a", "refund me")
        approve(board)
        board.operator.inbox(wait=PATIENCE)
        eventually(lambda: job.status().waits_for == "approval")
    with Runtime(log=log) as board:
        board.join("a", on_message=make_handler())
        approve(board)
        assert board.job(job.id).result(PATIENCE).body == "done"
        assert_exact(board.job(job.id), provider)


@each_framework
@pytest.mark.parametrize("style", ["plain", "streamed", "structured", "thread"])
def test_a_guards_request_is_made_once(scripted, tmp_path, framework, style):
    answers = {SIDE: ['{"is_fine": true}']} if style == "structured" else numbered()
    provider, heard = scripted(*REFUNDS, others=answers), []
    agents = framework(provider, style="thread" if style == "thread" else None)
    through_two_approvals_and_a_restart(
        tmp_path / "log.db", provider, lambda: asking(agents, heard, style)
    )
    assert heard == 3 * [Verdict(is_fine=True) if style == "structured" else "answer 1"]
    assert len(side_requests(provider)) == 1


@pytest.mark.parametrize("framework", [PydanticAi, OpenAiAgents])
@pytest.mark.parametrize("style", ["plain", "streamed"])
def test_a_runs_own_cache_key_and_ids_make_no_other_request(board, scripted, framework, style):
    provider, heard = scripted(REFUNDS[0], "done", others=numbered()), []
    # This only names the provider: the client sends every request to loopback.
    agents = framework(provider, "responses", base_url="https://api.openai.com/v1")
    board.join("a", on_message=asking(agents, heard, style))
    job = board.operator.start("a", "go")
    approve(board)
    job.result(PATIENCE)
    assert heard == ["answer 1"] * 2


def test_a_history_processor_summarizes_each_history_once(scripted, tmp_path):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import ProcessHistory

    provider = scripted(*REFUNDS, others=numbered())
    agents = PydanticAi(provider)

    async def summarize(messages):
        await Agent(agents.model(SIDE)).run("Sum it up.", message_history=messages)
        return messages

    through_two_approvals_and_a_restart(
        tmp_path / "log.db",
        provider,
        lambda: agents.service(approved=[refund], capabilities=[ProcessHistory(summarize)]),
    )
    assert len(side_requests(provider)) == len(set(side_requests(provider))) == 3


def around_each_request(agents, before=None, after=None, **options):
    from pydantic_ai.capabilities import AbstractCapability

    class Hooks(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if before:
                await before()
            return request_context

        async def after_model_request(self, ctx, *, request_context, response):
            if after:
                await after(response.text)
            return response

    return agents.service([look], capabilities=[Hooks()], **options)


async def read_events(_, events):
    async for _ in events:
        pass


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"event_stream_handler": read_events}])
def test_a_hook_before_a_request_that_is_rate_limited_is_paid_once(scripted, tmp_path, options):
    provider, heard = scripted(Call("look"), Fail(429), "done", others=numbered()), []
    agents = PydanticAi(provider)

    async def before():
        heard.append(await ask(agents, "Is it safe?"))

    handler = around_each_request(agents, before, **options)
    with Runtime(log=tmp_path / "log.db") as board:
        board.join("a", on_message=handler)
        job = board.operator.start("a", "go")
        assert job.result(PATIENCE).body == "done"
        assert_exact(job, provider)
    assert heard == ["answer 1", "answer 2", "answer 2"]
    result = rerun(tmp_path / "log.db", {"a": handler})
    assert result.ok, str(result)
    assert len(provider.requests) == 5


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"event_stream_handler": read_events}])
def test_a_response_outlasts_the_rate_limit_of_the_hook_that_checks_it(board, scripted, options):
    provider, checked = scripted("done", others={SIDE: [Fail(429), "fine"]}), []
    agents = PydanticAi(provider)

    async def after(text):
        checked.append((text, await ask(agents, text)))

    board.join("a", on_message=around_each_request(agents, after=after, **options))
    job = board.operator.start("a", "go")
    assert job.result(PATIENCE).body == "done"
    assert (checked, len(provider.requests)) == ([("done", "fine")], 3)
    assert_exact(job, provider)


def test_a_response_that_a_hook_rejects_is_asked_for_again(board, scripted):
    provider = scripted("rude", "kind", others={SIDE: ["bad", "fine"]})
    agents = PydanticAi(provider)

    async def after(text):
        if await ask(agents, text) != "fine":
            raise PermissionError

    board.join("a", on_message=around_each_request(agents, after=after), retries=1)
    assert board.operator.start("a", "go").result(PATIENCE).body == "kind"


def test_a_summarizer_and_a_tool_selector_ask_each_thing_once(scripted, tmp_path):
    from langchain.agents.middleware import LLMToolSelectorMiddleware, SummarizationMiddleware

    provider = scripted(*REFUNDS, others=numbered() | {"gpt-5": repeat('{"tools": ["refund"]}')})
    agents = LangChain(provider)

    def handler():
        middleware = [
            SummarizationMiddleware(
                agents.model(SIDE), trigger=("messages", 3), keep=("messages", 2)
            ),
            LLMToolSelectorMiddleware(model=agents.model("gpt-5")),
        ]
        return agents.service([look], [refund], middleware=middleware)

    through_two_approvals_and_a_restart(tmp_path / "log.db", provider, handler)
    models = [each["model"] for each in provider.requests]
    assert models == ["gpt-5", MODEL, *[SIDE, "gpt-5", MODEL] * 2]


@pytest.mark.parametrize("framework", [PydanticAi, LangChain])
def test_a_hooks_embedding_is_made_once(board, scripted, framework):
    name, heard = "text-embedding-3-small", []
    provider = scripted(REFUNDS[0], "done", others={name: [[0.5, 0.25]]})
    agents = framework(provider)

    async def hook():
        if framework is LangChain:
            from langchain_openai import OpenAIEmbeddings

            model = OpenAIEmbeddings(model=name, check_embedding_ctx_length=False, **agents.client)
            heard.append(await asyncio.to_thread(model.embed_query, "it"))
        else:
            from pydantic_ai.embeddings.openai import OpenAIEmbeddingModel
            from pydantic_ai.providers.openai import OpenAIProvider

            served = OpenAIProvider(openai_client=agents.openai_client())
            result = await OpenAIEmbeddingModel(name, provider=served).embed(
                "it", input_type="query"
            )
            heard.append(list(result[0]))

    board.join("a", on_message=with_hook(agents, hook))
    job = board.operator.start("a", "go")
    approve(board)
    job.result(PATIENCE)
    assert heard == [[0.5, 0.25]] * 2
    assert_exact(job, provider)


@each_framework
def test_each_request_gets_its_own_response_in_any_order(board, scripted, framework):
    provider, heard = scripted(*REFUNDS, others=numbered()), []
    agents = framework(provider)
    runs = iter([["a", "b"], ["b", "new", "a"], ["new", "a", "b"]])

    async def hook():
        texts = next(runs)
        answers = await asyncio.gather(*(ask(agents, text) for text in texts))
        heard.append(dict(zip(texts, answers, strict=True)))

    board.join("a", on_message=with_hook(agents, hook))
    job = board.operator.start("a", "go")
    approve(board)
    approve(board)
    job.result(PATIENCE)
    assert heard[1] == heard[2] == heard[0] | {"new": "answer 3"}
    assert len(side_requests(provider)) == 3
    assert_exact(job, provider)


@each_framework
def test_the_same_request_twice_is_two_calls_and_a_failed_try_is_none(board, scripted, framework):
    provider, heard = scripted(REFUNDS[0], "done", others={SIDE: [Fail(400), "x", "y"]}), []
    agents = framework(provider)

    async def hook():
        for _ in range(2):
            try:
                heard.append(await ask(agents, "Vote."))
            except Exception:
                heard.append(await ask(agents, "Vote."))

    board.join("a", on_message=with_hook(agents, hook))
    job = board.operator.start("a", "go")
    approve(board)
    job.result(PATIENCE)
    assert heard == ["x", "y", "x", "y"]


@each_framework
def test_it_is_kept_through_a_rate_limit_a_failure_and_a_spent_budget(board, scripted, framework):
    provider = scripted(Fail(429), Fail(400), Call("look"), "done", others=numbered())
    board.join("a", on_message=asking(framework(provider), []), retries=1)
    job = board.operator.start("a", "go", budget={"tokens": 30_000})
    with pytest.raises(JobFailed, match="budget"):
        job.result(PATIENCE)
    job.retry(budget={"tokens": 100_000})
    assert job.result(PATIENCE).body == "done"
    assert len(side_requests(provider)) == 1
    assert_exact(job, provider)


def test_a_parallel_guardrail_that_is_in_flight_as_its_turn_ends_is_kept(board, scripted):
    held, heard = Held("safe"), []
    limited = Held(Fail(429))
    provider = scripted(limited, "done", others={SIDE: [held]})
    board.join("a", on_message=asking(OpenAiAgents(provider), heard, parallel=True))
    job = board.operator.start("a", "go")
    assert held.arrived.wait(PATIENCE)
    postponed = threading.Event()
    board.subscribe(lambda event: isinstance(event, events.Postponed) and postponed.set())
    limited.released.set()
    assert postponed.wait(PATIENCE)
    held.released.set()
    assert job.result(PATIENCE).body == "done"
    assert (heard, len(side_requests(provider))) == (["safe"], 1)
    assert_exact(job, provider)


def test_a_guardrail_that_borrows_its_agents_model_takes_no_response_of_the_agents(board, scripted):
    from agents import Agent, GuardrailFunctionOutput, InputGuardrail, Runner

    provider, heard = scripted(REFUNDS[0], "safe", "done"), []

    async def guard(_, agent, __):
        if not heard:  # it comes second in the first run, and first in the next
            await asyncio.to_thread(eventually, lambda: provider.requests)
        heard.append((await Runner.run(Agent("b", model=agent.model), "Safe?")).final_output)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    rail = InputGuardrail(guard)
    agent = OpenAiAgents(provider).agent("a", approved=[refund], input_guardrails=[rail])
    board.join("a", on_message=openai_agents.handler(agent))
    job = board.operator.start("a", "go")
    board.operator.inbox(wait=PATIENCE)
    rail.run_in_parallel = False
    approve(board)
    assert (job.result(PATIENCE).body, heard) == ("done", ["safe", "safe"])
    assert "safe" not in [each.text for each in job.stream()]
    assert_exact(job, provider)


@each_framework
def test_a_response_that_could_not_be_parsed_is_asked_for_again(board, scripted, framework):
    provider = scripted("done", others={SIDE: ["1", "oh", "2"]})
    agents = framework(provider)

    async def hook():
        int(await ask(agents, "A number?"))
        int(await ask(agents, "Another?"))

    board.join("a", on_message=with_hook(agents, hook), retries=1)
    assert board.operator.start("a", "go").result(PATIENCE).body == "done"
    assert len(side_requests(provider)) == 3


def test_a_guards_verdict_stands_until_the_operator_has_it_redone(board, scripted):
    provider = scripted("done", others={SIDE: ["unsafe", "safe"]})
    agents = PydanticAi(provider)

    async def hook():
        if await ask(agents, "Is it safe?") != "safe":
            raise PermissionError

    board.join("a", on_message=with_hook(agents, hook), retries=1)
    job = board.operator.start("a", "go")
    with pytest.raises(JobFailed):
        job.result(PATIENCE)
    assert len(provider.requests) == 1
    job.retry(redo="side call")
    assert job.result(PATIENCE).body == "done"


def test_a_response_with_no_room_in_the_log_is_still_given(board, scripted, monkeypatch):
    monkeypatch.setattr(_side_calls, "_MOST_BYTES", 5000)
    provider, heard = scripted(REFUNDS[0], "done", others={SIDE: repeat("x" * 6000)}), []
    board.join("a", on_message=asking(PydanticAi(provider), heard))
    job = board.operator.start("a", "go")
    approve(board)
    job.result(PATIENCE)
    assert heard == ["x" * 6000] * 2
    assert_exact(job, provider)


@each_framework
def test_a_rerun_calls_no_model_and_the_agents_steps_keep_their_names(
    scripted, tmp_path, framework
):
    provider, log = scripted(Call("look"), "done", others=numbered()), tmp_path / "log.db"
    handler = asking(framework(provider), [])
    with Runtime(log=log) as board:
        board.join("a", on_message=handler)
        job = board.operator.start("a", "go")
        job.result(PATIENCE)
    result = rerun(log, {"a": handler})
    assert result.ok, str(result)
    assert (len(provider.requests), result.jobs[job.id].usage.tokens) == (3, provider.tokens)
    with open_history(log) as history:
        commands = [record.command for record in history.records()]
    names = [each.name for each in commands if type(each).__name__ == "Remember"]
    assert [name.rpartition("/")[2] for name in names] == [
        "side call#1",
        "model#1",
        "tool c2#1",
        "model#2",
    ]


@on_a_loop
async def test_a_blocking_call_on_the_boards_own_loop_is_kept(scripted):
    provider, heard = scripted(Fail(429), "done", others=numbered()), []
    agents = LangChain(provider)

    async def hook():
        heard.append(agents.model(SIDE).invoke("Is it safe?").text)

    async with AsyncRuntime() as board:
        await board.join("a", on_message=with_hook(agents, hook))
        await (await board.operator.start("a", "go")).result(PATIENCE)
    assert heard == ["answer 1"] * 2
