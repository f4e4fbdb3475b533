"""The table of usage objects, served on loopback to each framework's real client."""

import pytest
from billed_agents import FRAMEWORKS, OpenAiAgents
from billing_provider import BillingProvider
from hosting import PATIENCE
from usage_objects import TABLE, TOKENS

from callboard import Runtime

# A client on loopback names no provider, so these are the rows whose model's name does.
ROWS = [row for row in TABLE if row.provider in ("anthropic", "openai")]


class Reporting(BillingProvider):
    def __init__(self, row):
        super().__init__({row.model: ["done"]}, row.provider, row.tier)
        self._usage = row.usage

    def answer(self, path, body):
        status, response = super().answer(path, body)
        return status, response | {"usage": self._usage}


@pytest.mark.parametrize(
    ("framework", "row"),
    [
        pytest.param(framework, row, id=f"{framework.__name__}-{row.name}")
        for framework in FRAMEWORKS
        for row in ROWS
        if row.shape in ("chat", "responses")
        or (row.shape == "messages" and framework is not OpenAiAgents)
    ],
)
def test_an_adapter_charges_what_the_list_says(framework, row):
    with Runtime() as board, Reporting(row) as provider:
        board.join("a", on_message=framework(provider, row.shape).handler(row.model))
        job = board.operator.start("a", "go")
        job.result(PATIENCE)
        usage = job.status().usage
    assert (usage.tokens, usage.cost) == (TOKENS, pytest.approx(row.cost, abs=1e-9))
