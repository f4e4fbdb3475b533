"""Whose history a model is given, how much of it, and what that costs the log."""

import json

import pytest
from billed_agents import FRAMEWORKS, SYSTEM_PROMPT, OpenAiAgents, PydanticAi, Verdict, look
from billing_provider import Held
from hosting import PATIENCE
from model_api import Call

from callboard import JobFailed, Runtime, Views, events
from callboard.actors.session import store
from callboard.adapters import openai_agents, pydantic_ai

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def say(board, body, **names):
    return board.operator.start("a", body, **names).result(PATIENCE).body


def body_alone(message):
    return {"prompt": message.body}


def prompts_in(request):
    return [each["content"] for each in request["messages"] if each["role"] == "user"]


@each_framework
def test_a_conversation_has_its_own_history_through_a_restart(scripted, framework, tmp_path):
    provider = scripted(*"abcd")
    for turns in (["acme jo", "acme al", "globex jo"], ["acme jo"]):
        with Runtime(log=tmp_path / "log.db") as board:
            session = board.join("a", on_message=framework(provider).service(prepare=body_alone))
            for body in turns:
                say(board, body, account=body.split()[0], conversation=body.split()[1])
            assert dict(session.state) == {}
    seen = [prompts_in(each) for each in provider.requests]
    assert seen == [["acme jo"], ["acme al"], ["globex jo"], ["acme jo", "acme jo"]]


def test_a_conversation_starts_afresh_when_its_agent_changes_framework(board, scripted):
    provider = scripted(*"abc")
    for framework in FRAMEWORKS:
        board.join("a", on_message=framework(provider).service(prepare=body_alone), takeover=True)
        say(board, "hello", conversation="jo")
    assert [prompts_in(each) for each in provider.requests] == [["hello"]] * 3


def test_with_no_memory_a_conversation_has_none(board, scripted):
    provider = scripted(*"ab")
    board.join("a", on_message=PydanticAi(provider).service(prepare=body_alone, memory=None))
    say(board, "one", conversation="jo"), say(board, "two", conversation="jo")
    assert prompts_in(provider.requests[1]) == ["two"]


@each_framework
def test_a_sessions_memory_and_view_do_not_cross_to_another_account(board, scripted, framework):
    views = Views(start="orders")
    views.tool(view="orders", name="order")(lambda: "shown")
    views.tool(view="refunds", name="refund")(lambda: "money back")
    board.mount(views)
    provider = scripted("a", Call("go_to", view="refunds"), *"bcde")
    board.join("a", on_message=framework(provider).service(prepare=body_alone, memory="session"))
    for account in (None, "acme", "globex", None, "acme"):
        say(board, account or "own", account=account)
    later = provider.requests[3:]
    assert [prompts_in(each) for each in later] == [["globex"], ["own", "own"], ["acme", "acme"]]
    tools = [[tool["function"]["name"] for tool in each["tools"]] for each in later]
    assert ["refund" in each for each in tools] == [False, False, True]


@each_framework
def test_older_turns_go_whole_and_are_not_logged_again(board, watch, scripted, framework):
    provider = scripted(*(a for n in range(7) for a in (Call("look"), str(n) * 10_000)))
    board.join(
        "a", on_message=framework(provider).service([look], prepare=body_alone, keep_turns=3)
    )
    for n in range(7):
        say(board, f"turn {n}", conversation="jo")
    last = provider.requests[-2]
    assert prompts_in(last) == ["turn 3", "turn 4", "turn 5", "turn 6"]
    turn = ["user", "assistant", "tool", "assistant"]
    assert [each["role"] for each in last["messages"]] == ["system", *turn * 3, "user"]
    assert last["messages"][0]["content"] == SYSTEM_PROMPT
    changes = watch.wait(events.StateChanged, 7).changes
    written = "".join(each.text or "" for each in changes)
    assert 10_000 < len(written) < 15_000
    assert SYSTEM_PROMPT not in written


def test_turns_that_end_with_an_output_tool_go_whole_too(board, watch, scripted):
    from pydantic_ai import Agent

    provider = scripted(*[Call("final_result", is_fine=True)] * 8)
    model = PydanticAi(provider).model("gpt-4o")
    agent = Agent(model, output_type=Verdict, instructions=SYSTEM_PROMPT)
    board.join("a", on_message=pydantic_ai.handler(agent, prepare=body_alone, keep_turns=4))
    for n in range(8):
        say(board, f"turn {n}", conversation="jo")
    last, turn = provider.requests[-1], ["user", "assistant", "tool"]
    assert prompts_in(last) == [f"turn {n}" for n in range(3, 8)]
    assert [each["role"] for each in last["messages"]] == ["system", *turn * 4, "user"]
    assert last["messages"][0]["content"] == SYSTEM_PROMPT
    changes = watch.wait(events.StateChanged, 8).changes
    assert "".join(each.text or "" for each in changes).count("turn ") == 1


@each_framework
@pytest.mark.parametrize("names", [{"conversation": "jo"}, {}])
def test_a_full_memory_fails_no_turn(board, scripted, framework, monkeypatch, names):
    monkeypatch.setattr(store, "MOST_BYTES", 30_000)
    answers = [*(letter * 10_000 for letter in "abc"), "huge" * 10_000, "e"]
    provider = scripted(*answers)
    board.join("a", on_message=framework(provider).service(prepare=body_alone, memory="session"))
    assert [say(board, f"turn {n}", **names) for n in range(5)] == answers
    assert prompts_in(provider.requests[-1]) == ["turn 1", "turn 2", "turn 4"]


def test_an_idle_threads_memory_makes_room_for_another(board, lead, scripted, monkeypatch, caplog):
    monkeypatch.setattr(store, "MOST_BYTES", 15_000)
    session = board.join("a", on_message=PydanticAi(scripted("x" * 8000, "y" * 8000)).service())
    lead.ask("a", "one", timeout=PATIENCE), lead.ask("a", "two", timeout=PATIENCE)
    kept = json.dumps(dict(session.state))
    assert ("xxx" in kept, "yyy" in kept, "memory_forgotten" in caplog.text) == (False, True, True)


def triage(provider, *, has_billing=True, **options):
    agents = OpenAiAgents(provider)
    billing = agents.agent("billing", instructions="You do billing.")
    first = agents.agent("triage", handoffs=[billing] * has_billing, **options)
    return openai_agents.handler(first)


def test_a_handoff_lasts_in_its_conversation_until_a_deploy_removes_the_agent(scripted, tmp_path):
    provider = scripted(Call("transfer_to_billing"), *"abcd")
    for has_billing, people in ((True, ["jo"]), (True, ["jo", "al"]), (False, ["jo"])):
        with Runtime(log=tmp_path / "log.db") as board:
            board.join("a", on_message=triage(provider, has_billing=has_billing))
            for person in people:
                say(board, "hello", conversation=person)
    with_billing = ["billing" in each["messages"][0]["content"] for each in provider.requests]
    assert with_billing == [False, True, True, False, False]
    assert len(prompts_in(provider.requests[-1])) == 3


def test_the_first_agents_input_guardrail_still_checks_after_a_handoff(board, scripted):
    from agents import GuardrailFunctionOutput, InputGuardrail

    def check(_, __, items):
        return GuardrailFunctionOutput(None, "forbidden" in str(items[-1]))

    provider, guard = (
        scripted(Call("transfer_to_billing"), "a"),
        InputGuardrail(check, run_in_parallel=False),
    )
    board.join("a", on_message=triage(provider, input_guardrails=[guard]))
    say(board, "hello", conversation="jo")
    with pytest.raises(JobFailed, match="InputGuardrailTripwireTriggered"):
        say(board, "forbidden", conversation="jo")


def test_a_history_that_the_agent_trims_itself_stays_trimmed(board, watch, scripted):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import ProcessHistory

    provider = scripted(*(str(n) * 10_000 for n in range(5)))
    trimming = ProcessHistory(lambda messages: messages[-5:])
    agent = Agent(PydanticAi(provider).model("gpt-4o"), capabilities=[trimming])
    board.join("a", on_message=pydantic_ai.handler(agent, prepare=body_alone))
    for n in range(5):
        say(board, f"turn {n}", conversation="jo")
    assert prompts_in(provider.requests[-1]) == ["turn 2", "turn 3", "turn 4"]
    assert sum(len(each.text or "") for each in watch.wait(events.StateChanged, 5).changes) < 15_000


def test_two_turns_side_by_side_in_a_conversation_are_both_kept(board, scripted):
    def lead(session, _):
        children = [session.start("a", body) for body in ("one", "two")]
        return " ".join(each.result().body for each in children)

    held = [Held("x"), Held("x")]
    provider = scripted(*held, "y")
    board.join("a", on_message=PydanticAi(provider).service(prepare=body_alone), concurrency=2)
    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "go", conversation="jo")
    arrived = [each.arrived.wait(PATIENCE) for each in held]
    for each in held:
        each.released.set()
    assert (arrived, job.result(PATIENCE).body) == ([True, True], "x x")
    say(board, "three", conversation="jo")
    assert sorted(prompts_in(provider.requests[2])) == ["one", "three", "two"]
