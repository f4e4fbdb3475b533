"""What a job's reader sees of a framework's turn, and what that costs."""

import pytest
from billed_agents import FRAMEWORKS, LangChain, OpenAiAgents, PydanticAi, Verdict, look
from billing_provider import CutOff, Held
from hosting import PATIENCE
from model_api import Call, Fail

from callboard import JobFailed
from callboard.adapters import openai_agents, pydantic_ai

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)
live_or_not = pytest.mark.parametrize("stream", [False, True])


def start(board, handler, **options):
    board.join("a", on_message=handler, **options)
    return board.operator.start("a", "go")


def text_of(updates):
    return "".join(each.text for each in updates if each.kind == "text")


@pytest.mark.parametrize(("framework", "api"), [(f, api) for f in FRAMEWORKS for api in f.apis])
def test_the_first_piece_is_read_before_the_model_has_finished(board, scripted, framework, api):
    held = Held("Your parcel is here", after="Your")
    provider = scripted(held)
    job = start(board, framework(provider, api).service(stream=True))
    updates = job.stream()
    try:
        assert next(updates).text == "Your"
    finally:
        held.released.set()
    assert text_of(updates) == " parcel is here"
    assert job.result(PATIENCE).body == "Your parcel is here"
    usage = job.status().usage
    assert (usage.tokens, usage.cost) == (provider.tokens, pytest.approx(provider.cost))
    assert api != "chat" or provider.requests[0]["stream_options"]["include_usage"]


@each_framework
def test_by_default_a_response_is_one_piece_and_a_tool_is_announced(board, scripted, framework):
    provider = scripted(Call("look"), "It is here")
    updates = start(board, framework(provider).service([look])).stream()
    assert [(each.kind, each.text, each.data) for each in updates] == [
        ("tool", "look", {"tool": "look", "arguments": {}}),
        ("text", "It is here", None),
    ]
    assert not any(each.get("stream") for each in provider.requests)


@each_framework
def test_a_broken_stream_is_taken_back(board, scripted, framework):
    broken = Held("Wrong start", after="Wrong", breaks=True)
    provider = scripted(broken, "Right")
    job = start(board, framework(provider).service(stream=True), retries=1)
    updates = job.stream()
    try:
        assert next(updates).text == "Wrong"
    finally:
        broken.released.set()
    assert [(each.kind, each.text) for each in updates] == [("reset", ""), ("text", "Right")]
    assert job.status().usage.tokens == provider.bill[1][0]


@each_framework
@live_or_not
def test_a_retry_says_nothing_twice(board, scripted, framework, stream):
    provider = scripted(Call("look"), Fail(), "It is here")
    job = start(board, framework(provider).service([look], stream=stream))
    with pytest.raises(JobFailed):
        job.result(PATIENCE)
    job.retry()
    updates = list(job.stream())
    assert (text_of(updates), [u.kind for u in updates].count("tool")) == ("It is here", 1)
    assert job.status().usage.tokens == provider.tokens


@each_framework
@live_or_not
def test_a_delegate_and_a_guard_are_charged_and_not_heard(board, scripted, framework, stream):
    others = {"gpt-4o-mini": ["notes"], "gpt-4.1": ["safe"]}
    provider = scripted(Call("research", input="it"), "the answer", others=others)
    agent = framework(provider).handler("gpt-4o", "gpt-4o-mini", "gpt-4.1", stream=stream)
    job = start(board, agent)
    assert text_of(job.stream()) == "the answer"
    assert (len(provider.bill), job.status().usage.tokens) == (4, provider.tokens)


@each_framework
@live_or_not
def test_a_structured_output_is_data_and_no_text(board, scripted, framework, stream):
    provider = scripted(' {"is_fine": true}')
    job = start(board, framework(provider).service(output=Verdict, stream=stream))
    assert list(job.stream()) == []
    answer = job.result(PATIENCE)
    assert (answer.body, answer.data) == ('{"is_fine":true}', {"is_fine": True})


def test_text_that_an_output_guardrail_stops_is_never_read(board, scripted):
    from agents import GuardrailFunctionOutput, OutputGuardrail

    guard = OutputGuardrail(lambda _, __, text: GuardrailFunctionOutput(None, "secret" in text))
    agent = OpenAiAgents(scripted("the secret", "fine")).agent("a", output_guardrails=[guard])
    assert list(start(board, openai_agents.handler(agent)).stream()) == []
    assert text_of(board.operator.start("a", "again").stream()) == "fine"


def test_text_that_an_output_validator_rejects_is_never_read(board, scripted):
    from pydantic_ai import Agent, ModelRetry

    agent = Agent(PydanticAi(scripted("the secret", "fine")).model("gpt-4o"))

    @agent.output_validator
    def discreet(text: str) -> str:
        if "secret" in text:
            raise ModelRetry("say less")
        return text

    assert text_of(start(board, pydantic_ai.handler(agent)).stream()) == "fine"


def test_text_is_read_as_middleware_has_redacted_it(board, scripted):
    from langchain.agents.middleware import PIIMiddleware

    redacting = PIIMiddleware("email", apply_to_output=True)
    agent = LangChain(scripted("ask jo@example.com")).service(middleware=[redacting])
    assert text_of(start(board, agent).stream()) == "ask [REDACTED_EMAIL]"


@each_framework
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_streamed_turn_with_a_tool_has_its_tiers_price(board, scripted, framework, api):
    provider = scripted(Call("look"), "It is here", tier="priority")
    job = start(board, framework(provider, api).service([look], stream=True))
    assert text_of(job.stream()) == "It is here"
    assert (len(provider.bill), job.status().usage.cost) == (2, pytest.approx(provider.cost))


@each_framework
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_stream_that_ran_out_of_output_is_charged_and_no_answer(board, scripted, framework, api):
    provider = scripted(*[CutOff()] * 3)
    job = start(board, framework(provider, api).service(stream=True))
    with pytest.raises(JobFailed):
        job.result(PATIENCE)
    assert job.status().usage.tokens == provider.tokens


@each_framework
def test_a_stream_outlasts_a_cancel_and_is_not_paid_for_again(board, scripted, framework):
    held = Held("Your parcel", after="Your")
    provider = scripted(held)
    job = start(board, framework(provider).service(stream=True))
    try:
        assert next(job.stream()).text == "Your"
        job.cancel()
        job.retry()
    finally:
        held.released.set()
    assert job.result(PATIENCE).body == text_of(job.stream()) == "Your parcel"
    assert job.status().usage.tokens == provider.tokens
