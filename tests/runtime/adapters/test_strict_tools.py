"""LangChain's structured output on Chat Completions, which takes only strict tools."""

import pytest
from billed_agents import LangChain
from billing_provider import BillingProvider
from hosting import PATIENCE
from model_api import Call

from callboard import Views


def test_the_boards_tools_are_strict_and_a_null_leaves_an_argument_out(board, lead):
    found, views = [], Views(start="home")

    @views.tool(view="home")
    def find(name: str, most: int = 3) -> None:
        found.append((name, most))

    send = Call("peer_send", to="operator", message="hi", mode=None, question=None, key=None)
    answers = [Call("find", name="it", most=None), send, '{"is_fine": true}']
    board.mount(views)
    with BillingProvider({"gpt-4o": answers}) as provider:
        board.join("a", on_message=LangChain(provider).handler("gpt-4o", structured=True))
        job = lead.start("a", "go")
        assert "true" in job.result(PATIENCE).body
    assert (found, [each.body for each in board.operator.inbox()]) == ([("it", 3)], ["hi"])
    assert job.status().usage.cost == pytest.approx(provider.cost)
    for tool in provider.requests[0]["tools"]:
        schema = tool["function"]["parameters"]
        assert tool["function"]["strict"]
        assert (schema["required"], schema["additionalProperties"]) == (
            [*schema["properties"]],
            False,
        )
