"""A turn that a deploy cuts into goes on in the next process, and pays for each call once."""

import pytest
from billed_agents import FRAMEWORKS
from billing_provider import BillingProvider, Held
from hosting import PATIENCE, Background, eventually
from model_api import Call

from callboard import Runtime
from callboard.api.runtime import board_operations_of

LEAD, DELEGATE = "gpt-5", "gpt-4o"
RESEARCH = Call("research", input="it")


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("whose", [LEAD, DELEGATE])
def test_the_call_under_way_ends_in_the_old_process(postgres, framework, whose):
    held = Held(RESEARCH if whose == LEAD else "found")
    scripts = {
        LEAD: [held if whose == LEAD else RESEARCH, "done"],
        DELEGATE: ["found" if whose == LEAD else held],
    }
    url = postgres.url(postgres.new_schema())
    with BillingProvider(scripts) as provider, Runtime(log=url) as old, Runtime(log=url) as new:
        for board in (old, new):
            board.join("a", on_message=framework(provider).handler(LEAD, DELEGATE))
        operations = board_operations_of(old)
        eventually(operations.engine.sharing.has_successor)
        job = new.operator.start("a", "go")
        assert held.arrived.wait(PATIENCE)
        closed = Background(old.close, None)
        eventually(lambda: operations.engine.is_handing_over())
        held.released.set()
        closed.outcome()
        assert job.result(PATIENCE).body == "done"
        usage = job.status().usage
    assert (len(provider.bill), usage.tokens, usage.uncounted) == (3, provider.tokens, 0)
    assert usage.cost == pytest.approx(provider.cost)
