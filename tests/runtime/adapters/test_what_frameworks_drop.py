"""The cost is the provider's bill, also where a framework does not pass on all that it was told."""

import subprocess
import sys
from itertools import repeat
from pathlib import Path

import billed_agents
import pytest
from billed_agents import FRAMEWORKS, LangChain, OpenAiAgents, PydanticAi
from billing_provider import BillingProvider, Dropped, Reporting
from hosting import PATIENCE
from model_api import Call, Fail

from callboard import JobFailed, Runtime
from callboard.adapters import langchain, pydantic_ai
from callboard.history import open_history
from callboard.testing import rerun, run_scenario
from callboard.testing.extract.scenario import extract_scenario

LEAD, DELEGATE, CLAUDE = "gpt-4o", "gpt-5.1", "claude-opus-5-6"
RESEARCH = Call("research", input="it")
# It only names a provider: the clients send every request to loopback.
OPENROUTER, SONNET = "https://openrouter.ai/api/v1", "anthropic/claude-sonnet-4.5"
TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def usage_of(handler, config=None, log=None, **budget):
    with Runtime(config, log=log) as board:
        board.join("a", on_message=handler)
        job = board.operator.start("a", "go", budget=budget or None)
        job.result(PATIENCE)
        return job.status().usage


def streaming(clients, name):
    """A handler whose own model streams."""
    model = clients.model(name)
    if isinstance(clients, LangChain):
        model.streaming = True
        return langchain.handler(model)
    from pydantic_ai import Agent

    async def read(_, events):
        async for _ in events:
            pass

    return pydantic_ai.handler(Agent(model), event_stream_handler=read)


@pytest.mark.parametrize(
    ("framework", "api"),
    [(f, api) for f in (PydanticAi, OpenAiAgents) for api in ("chat", "responses")],
)
def test_a_streamed_delegate_has_its_tiers_price(framework, api):
    scripts = {LEAD: [RESEARCH, "done"], DELEGATE: ["found"]}
    with BillingProvider(scripts, tier="priority") as provider:
        usage = usage_of(framework(provider, api, "streamed").handler(LEAD, DELEGATE))
    assert usage.cost == pytest.approx(provider.cost)


@pytest.mark.parametrize("framework", [PydanticAi, LangChain])
@pytest.mark.parametrize("tier", [None, "fast"])
def test_a_stream_has_the_price_of_its_speed_and_its_hour_long_cache_writes(framework, tier):
    with BillingProvider({CLAUDE: ["done"]}, "anthropic", tier) as provider:
        usage = usage_of(streaming(framework(provider, "messages"), CLAUDE))
    assert (usage.cost, usage.cache_write_1h) == (pytest.approx(provider.cost), 6000)


@each_framework
@pytest.mark.parametrize("style", ["plain", "streamed"])
def test_the_cost_that_openrouter_reports_stands(framework, style):
    lead = f"openai/{LEAD}"
    scripts = {lead: [RESEARCH, "done"], SONNET: [Reporting(TOKENS | {"cost": 0.5})]}
    with BillingProvider(scripts, "openrouter") as provider:
        usage = usage_of(framework(provider, "chat", style, OPENROUTER).handler(lead, SONNET))
    assert usage.cost == pytest.approx(provider.cost + 0.5)


@pytest.mark.parametrize(
    ("reported", "config", "cost"),
    [
        ({"cost": 0}, None, 0),
        ({"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 20}}, None, 21),
        ({"cost": "much"}, None, 0.0045),
        ({"cost": 0.5}, {"prices": {SONNET: {"input": 1, "output": 1}}}, 0.0011),
    ],
)
def test_a_reported_cost_is_the_same_in_a_rerun(tmp_path, reported, config, cost):
    with BillingProvider({SONNET: [Reporting(TOKENS | reported)]}) as provider:
        handler = OpenAiAgents(provider, base_url=OPENROUTER).handler(SONNET)
        assert usage_of(handler, config, tmp_path / "team.db").cost == cost
    (job,) = rerun(tmp_path / "team.db", {"a": handler}).jobs.values()
    assert job.usage.cost == cost


@each_framework
@pytest.mark.parametrize("budget", [{"cost": 1}, {"tokens": 10**6}], ids=str)
def test_a_model_that_reports_no_usage_is_stopped_by_a_budget(tmp_path, framework, budget):
    log = tmp_path / "team.db"
    provider = BillingProvider({LEAD: repeat(Reporting(None))})
    with provider, pytest.raises(JobFailed, match="reported no usage") as failed:
        usage_of(framework(provider).handler(LEAD), log=log, **budget)
    assert (failed.value.reason, len(provider.requests)) == ("unpriced", 1)
    with open_history(log) as history:
        (tmp_path / "job.yaml").write_text(extract_scenario(history, "m3", is_job=True).text)
    assert run_scenario(tmp_path / "job.yaml").failures == []


@pytest.mark.parametrize(
    ("config", "budget"),
    [(None, {"turns": 5}), ({"prices": {LEAD: {"input": 0, "output": 0}}}, {"cost": 1})],
)
def test_a_model_that_reports_no_usage_goes_on_where_that_hides_nothing(config, budget):
    with BillingProvider({LEAD: [Reporting(None)]}) as provider:
        assert usage_of(LangChain(provider).handler(LEAD), config, **budget).uncounted == 1


@pytest.mark.parametrize(
    ("framework", "api"), [(f, api) for f in FRAMEWORKS for api in f.apis if api != "responses"]
)
@pytest.mark.parametrize(("first", "uncounted"), [(Dropped(), 1), (Fail(500), 0)], ids=str)
def test_a_try_that_the_client_lost_and_made_again_is_said_to_be_missing(
    framework, api, first, uncounted
):
    model, name = (CLAUDE, "anthropic") if api == "messages" else (LEAD, "openai")
    with BillingProvider({model: [first, "done"]}, name) as provider:
        clients = framework(provider, api)
        clients.client["max_retries"] = 2  # the clients' default
        usage = usage_of(clients.handler(model))
    assert (usage.cost, usage.uncounted) == (pytest.approx(provider.bill[-1][1]), uncounted)


@each_framework
def test_a_dead_letters_calls_are_not_charged_again_once_their_keys_are_forgotten(framework):
    scripts = {LEAD: [Call("peer_list"), Fail(400), "done"]}
    with BillingProvider(scripts) as provider, Runtime({"limits": {"remember": 50}}) as board:
        board.join("a", on_message=framework(provider).handler(LEAD))
        sent, other = board.operator.send("a", "go"), board.join("other")
        board.settle()
        for number in range(60):
            other.charge(tokens=1, key=str(number))
        board.retry(sent.id, "a")
        board.settle()
        assert (len(provider.bill), board.usage().tokens) == (2, provider.tokens + 60)


# In a process of its own, since the hooks that other tests leave would hide a missing one.
_MIXED = """
import agents, pydantic_ai as pai
from billed_agents import *
from billing_provider import BillingProvider
from model_api import Call
from callboard import Runtime

async def research(input: str) -> str:
    "Research it."
    await LangChain(provider).model("gpt-4o").ainvoke(input)
    await agents.Runner.run(agents.Agent("b", model=OpenAiAgents(provider).model("gpt-4o")), input)
    return "found"

script = [Call("research", input="it"), "one", "two", "done"]
with BillingProvider({"gpt-4o": script}) as provider, Runtime() as board:
    LangChain(provider).model("gpt-4o")
    agent = pai.Agent(PydanticAi(provider).model("gpt-4o"), tools=[research])
    board.join("a", on_message=pydantic_ai.handler(agent))
    board.operator.start("a", "go").result(120)
    print(len(provider.bill), board.usage().tokens - provider.tokens)
"""


def test_a_tools_calls_through_another_framework_are_charged():
    pytest.importorskip("langchain_openai")
    support = Path(billed_agents.__file__).parent
    ran = subprocess.run(
        [sys.executable, "-c", _MIXED], cwd=support, capture_output=True, text=True, check=False
    )
    assert ran.stdout == "4 0\n", ran.stderr
