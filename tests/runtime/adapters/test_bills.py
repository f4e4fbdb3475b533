"""A job's cost is what the provider billed, whoever in the framework called it."""

import asyncio
import json
from itertools import chain, repeat

import pytest
from billed_agents import ELSEWHERE, FRAMEWORKS, LangChain, OpenAiAgents, PydanticAi
from billing_provider import BillingProvider, CutOff, Empty, Refused, Reporting, Searched
from hosting import PATIENCE
from model_api import Call, Fail
from usage_objects import TABLE, TOKENS

from callboard import AsyncRuntime, JobFailed, Runtime
from callboard.adapters import langchain, openai_agents, pydantic_ai

LEAD, DELEGATE, GUARD = "gpt-5", "gpt-4o", "gpt-4o-mini"
RESEARCH, LOOK = Call("research", input="it"), Call("look")
# These only name a provider: the clients send every request to loopback.
BASE_URLS = {
    "groq": "https://api.groq.com/openai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "aws": "https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1",
}

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)
each_api = pytest.mark.parametrize("api", ["chat", "responses"])
each_delegation = pytest.mark.parametrize(
    ("framework", "style"),
    [
        *((each, style) for each in FRAMEWORKS for style in ("plain", "streamed", *ELSEWHERE)),
        (PydanticAi, "shared usage"),
    ],
)


@pytest.fixture
def board():
    with Runtime() as board:
        yield board


def start(board, handler, retries=0, **budget):
    board.join("a", on_message=handler, retries=retries)
    return board.operator.start("a", "go", budget=budget or None)


def failure_of(board, job):
    with pytest.raises(JobFailed) as failed:
        job.result(PATIENCE)
    board.settle()
    return failed.value


def assert_billed(job, provider, calls):
    usage = job.status().usage
    assert (len(provider.bill), usage.tokens) == (calls, provider.tokens)
    assert usage.cost == pytest.approx(provider.cost, abs=1e-9)
    assert usage.cost > 0
    assert usage.uncounted == 0


@each_delegation
def test_a_guardrail_and_a_delegate_are_charged(board, framework, style):
    scripts = {GUARD: ["safe"], LEAD: [RESEARCH, "done"], DELEGATE: ["found"]}
    with BillingProvider(scripts) as provider:
        job = start(board, framework(provider, style=style).handler(LEAD, DELEGATE, GUARD))
        assert job.result(PATIENCE).body == "done"
    assert_billed(job, provider, 4)


@each_framework
@each_api
@pytest.mark.parametrize("spoilt", [CutOff(), Refused(), Empty(), "{no json"], ids=repr)
def test_a_response_that_could_not_be_used_is_charged(board, framework, api, spoilt):
    with BillingProvider({LEAD: repeat(spoilt)}, tier="flex") as provider:
        job = start(board, framework(provider, api).handler(LEAD, structured=True), retries=1)
        failure_of(board, job)
    assert_billed(job, provider, len(provider.requests))


@each_framework
@each_api
def test_the_bill_holds_through_a_wait_a_retry_and_a_cut_off_response(board, framework, api):
    scripts = {
        GUARD: repeat("safe"),
        LEAD: [RESEARCH, Fail(429), Fail(400), "done"],
        DELEGATE: [LOOK, CutOff(), "found"],
    }
    with BillingProvider(scripts, tier="priority") as provider:
        handler = framework(provider, api).handler(LEAD, DELEGATE, GUARD)
        job = start(board, handler, retries=3)
        assert job.result(PATIENCE).body == "done"
    assert_billed(job, provider, len(provider.requests) - 2)


@pytest.mark.parametrize(
    ("framework", "style"),
    [
        *((f, s) for f in FRAMEWORKS for s in ("plain", "blocking", "pool")),
        (PydanticAi, "shared usage"),
    ],
)
def test_a_budget_stops_a_delegate_between_two_of_its_calls(board, framework, style):
    with BillingProvider({LEAD: [RESEARCH], DELEGATE: repeat(LOOK)}) as provider:
        job = start(board, framework(provider, style=style).handler(LEAD, DELEGATE), cost=0.15)
        assert failure_of(board, job).reason == "budget"
    assert_billed(job, provider, 4)
    assert provider.cost - provider.bill[-1][1] < 0.15 <= provider.cost


@each_framework
def test_a_budget_stops_a_delegate_on_the_programs_own_loop(tmp_path, framework):
    async def main():
        async with AsyncRuntime(log=tmp_path / "team.db") as board:
            await board.join("a", on_message=framework(provider).handler(LEAD, DELEGATE))
            job = await board.operator.start("a", "go", budget={"cost": 0.15})
            with pytest.raises(JobFailed, match="budget"):
                await job.result(PATIENCE)
            return (await job.status()).usage.cost

    with BillingProvider({LEAD: [RESEARCH], DELEGATE: repeat(LOOK)}) as provider:
        assert asyncio.run(main()) == pytest.approx(provider.cost)
    assert len(provider.bill) == 4


@each_framework
def test_a_delegate_that_was_stopped_runs_again_under_a_larger_budget(board, framework):
    with BillingProvider({LEAD: [RESEARCH, "done"], DELEGATE: [LOOK, "found"]}) as provider:
        job = start(board, framework(provider).handler(LEAD, DELEGATE), cost=0.05)
        assert failure_of(board, job).reason == "budget"
        job.retry(budget={"cost": 5})
        assert job.result(PATIENCE).body == "done"
    assert "found" in str(provider.requests[-1]["messages"])
    assert_billed(job, provider, 4)


@each_framework
def test_agents_side_by_side_pass_a_budget_by_one_call_each_at_most(board, framework):
    def fan_out(session, _):
        for alias in workers:
            session.send(alias, "go")

    workers = "b", "c", "d"
    with BillingProvider({DELEGATE: repeat(Call("peer_list"))}) as provider:
        for alias in workers:
            board.join(alias, on_message=framework(provider).handler(DELEGATE))
        assert failure_of(board, start(board, fan_out, cost=0.3)).reason == "budget"
    assert sum(cost for _, cost in provider.bill[: -len(workers)]) < 0.3 <= provider.cost


@pytest.mark.parametrize(
    ("framework", "row"),
    [
        pytest.param(framework, row, id=f"{framework.__name__}-{row.name}")
        for framework in FRAMEWORKS
        for row in TABLE
        if row.shape in framework.apis
    ],
)
def test_a_usage_object_comes_to_the_same_under_each_framework(board, framework, row):
    base_url = BASE_URLS.get(row.provider) if row.shape == "chat" else None
    with BillingProvider({row.model: [Reporting(row.usage)]}, tier=row.tier) as provider:
        job = start(board, framework(provider, row.shape, base_url=base_url).handler(row.model))
        job.result(PATIENCE)
    usage = job.status().usage
    assert (usage.tokens, usage.cost) == (TOKENS, pytest.approx(row.cost, abs=1e-12))


@each_framework
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("groq", "llama-3.3-70b-versatile"),
        ("openrouter", "anthropic/claude-sonnet-4.5"),
        ("aws", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    ],
)
def test_the_price_is_that_of_the_provider_behind_the_client(board, framework, name, model):
    with BillingProvider({model: ["done"]}, provider=name) as provider:
        job = start(board, framework(provider, base_url=BASE_URLS[name]).handler(model), cost=1)
        job.result(PATIENCE)
    assert_billed(job, provider, 1)


@pytest.mark.parametrize("framework", [PydanticAi, LangChain])
@pytest.mark.parametrize("tier", [None, "fast"])
def test_hour_long_cache_writes_and_fast_mode_have_their_own_prices(board, framework, tier):
    with BillingProvider({"claude-opus-5-6": ["done"]}, "anthropic", tier) as provider:
        job = start(board, framework(provider, "messages").handler("claude-opus-5-6"))
        job.result(PATIENCE)
    assert_billed(job, provider, 1)


@pytest.mark.parametrize(
    ("framework", "api"),
    [(PydanticAi, "messages"), (LangChain, "messages"), (OpenAiAgents, "chat")],
)
def test_an_overloaded_provider_is_waited_for(board, framework, api):
    with BillingProvider({"claude-opus-5-6": [Fail(529), "done"]}, "anthropic") as provider:
        job = start(board, framework(provider, api).handler("claude-opus-5-6"))
        assert job.result(PATIENCE).body == "done"
    assert_billed(job, provider, 1)


@each_framework
def test_a_guardrails_rate_limit_is_waited_for(board, framework):
    with BillingProvider({GUARD: [Fail(429), "safe"], LEAD: ["done"]}) as provider:
        job = start(board, framework(provider).handler(LEAD, guard=GUARD))
        assert job.result(PATIENCE).body == "done"
    assert_billed(job, provider, 2)


@each_framework
@pytest.mark.parametrize("models", [["homemade"], [LEAD, "homemade"]], ids=["own", "delegate"])
def test_a_model_with_no_price_is_never_called_under_a_cost_budget(board, framework, models):
    with BillingProvider({LEAD: [RESEARCH], "homemade": ["found"]}) as provider:
        failure = failure_of(board, start(board, framework(provider).handler(*models), cost=1))
    assert failure.reason == "unpriced"
    assert "`prices`" in str(failure)
    assert [request["model"] for request in provider.requests] == models[:-1]


@each_framework
def test_the_configs_price_lets_a_model_run(framework):
    config = {"prices": {"homemade": {"input": 1, "output": 1}}}
    with BillingProvider({"homemade": ["done"]}) as provider, Runtime(config) as board:
        job = start(board, framework(provider).handler("homemade"), cost=1)
        job.result(PATIENCE)
        assert job.status().usage.cost == pytest.approx(provider.tokens / 1e6)


def test_a_response_that_a_fallback_rejected_is_charged_once(board):
    from pydantic_ai import Agent, ModelResponse
    from pydantic_ai.models.fallback import FallbackModel

    def is_bad(response: ModelResponse) -> bool:
        return response.text == "bad"

    with BillingProvider({LEAD: ["bad"], DELEGATE: ["done"]}) as provider:
        models = map(PydanticAi(provider).model, (LEAD, DELEGATE))
        job = start(board, pydantic_ai.handler(Agent(FallbackModel(*models, fallback_on=is_bad))))
        assert job.result(PATIENCE).body == "done"
    assert_billed(job, provider, 2)


def test_a_model_that_wraps_another_is_charged_once(board):
    from agents import Agent, Model

    class Wrapper(Model):
        stream_response = None

        async def get_response(self, *args, **options):
            return await OpenAiAgents(provider).model(LEAD).get_response(*args, **options)

    with BillingProvider({LEAD: ["done"]}) as provider:
        job = start(board, openai_agents.handler(Agent("a", model=Wrapper())), cost=1)
        job.result(PATIENCE)
    assert_billed(job, provider, 1)


def test_a_langchain_model_that_wraps_another_is_charged_once(board):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Wrapper(BaseChatModel):
        _llm_type = "wrapper"

        def _generate(self, messages, *_, **__):
            message = LangChain(provider).model(LEAD).invoke(messages)
            return ChatResult(generations=[ChatGeneration(message=message)])

    with BillingProvider({LEAD: ["done"]}) as provider:
        job = start(board, langchain.handler(Wrapper(), peer_tools=False), cost=1)
        job.result(PATIENCE)
    assert_billed(job, provider, 1)


def test_an_answer_from_langchains_cache_is_free(board):
    from langchain_core.caches import InMemoryCache

    async def research(input: str) -> str:
        """Research it."""
        return str([(await cached.ainvoke(input)).text for _ in range(2)])

    with BillingProvider({LEAD: [RESEARCH, "done"], DELEGATE: ["found"]}) as provider:
        cached = LangChain(provider).model(DELEGATE)
        cached.cache = InMemoryCache()
        job = start(board, langchain.handler(LangChain(provider).model(LEAD), tools=[research]))
        job.result(PATIENCE)
    assert_billed(job, provider, 3)


def test_a_model_that_is_called_outside_a_turn_is_not_charged(board):
    from pydantic_ai import Agent

    with BillingProvider({LEAD: ["done", "outside"]}) as provider:
        start(board, PydanticAi(provider).handler(LEAD)).result(PATIENCE)
        assert Agent(PydanticAi(provider).model(LEAD)).run_sync("go").output == "outside"
    assert board.usage().tokens == provider.bill[0][0]


@each_framework
def test_a_shared_pools_thread_charges_each_job_for_its_own_work(board, framework):
    with BillingProvider({LEAD: [RESEARCH, "done"] * 2, DELEGATE: repeat("found")}) as provider:
        first = start(board, framework(provider, style="pool").handler(LEAD, DELEGATE))
        first.result(PATIENCE)
        (second := board.operator.start("a", "again")).result(PATIENCE)
    tokens = [each for each, _ in provider.bill]
    charged = [job.status().usage.tokens for job in (first, second)]
    assert charged == [sum(tokens[:3]), sum(tokens[3:])]


@pytest.mark.parametrize(
    ("framework", "api"), [(f, api) for f in FRAMEWORKS for api in f.apis if api != "chat"]
)
def test_a_hosted_tools_searches_are_charged(board, framework, api):
    model, name = ("claude-opus-5-6", "anthropic") if api == "messages" else (LEAD, "openai")
    with BillingProvider({model: [Searched()]}, name) as provider:
        job = start(board, framework(provider, api).handler(model))
        job.result(PATIENCE)
    assert_billed(job, provider, 1)


def test_a_search_that_has_no_price_is_said_to_be_missing():
    config = {"prices": {LEAD: {"input": 1, "output": 1}}}
    with BillingProvider({LEAD: [Searched()]}) as provider, Runtime(config) as board:
        start(board, PydanticAi(provider, "responses").handler(LEAD)).result(PATIENCE)
        assert board.usage().uncounted == 1


@pytest.mark.parametrize("framework", [PydanticAi, LangChain])
@pytest.mark.parametrize("is_blocking", [False, True])
def test_embeddings_are_charged(board, framework, is_blocking):
    from langchain_openai import OpenAIEmbeddings
    from pydantic_ai import Agent, Embedder
    from pydantic_ai.embeddings.openai import OpenAIEmbeddingModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def research(input: str) -> str:
        """Research it."""
        await (asyncio.to_thread(blocking, input) if is_blocking else awaited(input))
        return "found"

    name = "text-embedding-3-small"
    with BillingProvider({LEAD: [RESEARCH, "done"], name: [[0.5]]}) as provider:
        clients = framework(provider)
        if framework is LangChain:
            model = OpenAIEmbeddings(model=name, check_embedding_ctx_length=False, **clients.client)
            blocking, awaited = model.embed_query, model.aembed_query
            handler = langchain.handler(clients.model(LEAD), tools=[research])
        else:
            api = OpenAIProvider(openai_client=clients.openai_client())
            model = Embedder(OpenAIEmbeddingModel(name, provider=api))
            blocking, awaited = model.embed_query_sync, model.embed_query
            handler = pydantic_ai.handler(Agent(clients.model(LEAD), tools=[research]))
        job = start(board, handler, cost=1)
        job.result(PATIENCE)
    assert_billed(job, provider, 3)


@each_framework
@each_api
@pytest.mark.parametrize(
    ("spoilt", "structured"),
    [(CutOff(), False), (CutOff(), True), (Refused(), True), ("{no json", True)],
    ids=repr,
)
def test_a_retry_asks_again_for_a_response_that_could_not_be_used(
    board, framework, api, spoilt, structured
):
    with BillingProvider({LEAD: chain([Call("peer_list")], repeat(spoilt))}) as provider:
        job = start(board, framework(provider, api).handler(LEAD, structured=structured))
        for _ in range(2):
            failure_of(board, job)
            calls = len(provider.bill)
            job.retry()
        failure_of(board, job)
        assert len(provider.bill) == calls + 1
        provider.scripts[LEAD] = iter(['{"is_fine": true}'])
        job.retry()
        assert json.loads(job.result(PATIENCE).body) == {"is_fine": True}
    assert_billed(job, provider, calls + 2)
