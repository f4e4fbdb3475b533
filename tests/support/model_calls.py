"""Two model calls, one with no price, and a handler that is charged for them as an adapter is."""

from callboard.actors.config import Config
from callboard.actors.model_call import ModelCall
from callboard.actors.usage import TOKEN_DETAILS
from callboard.core.operations import turn
from callboard.models.charging import charge_for, check_before_call

PRICED = ModelCall(
    provider="anthropic",
    model="claude-sonnet-4-5",
    input=100,
    cache_read=700,
    cache_write=120,
    cache_write_1h=30,
    output=50,
)
UNPRICED = ModelCall(model="homemade", input=200, output=100)
BOTH = [300, 700, 120, 30, 150, 300, 0]  # their `details` together
PRICES = {"prices": {"homemade": {"input": 1000, "output": 2000}}}  # `UNPRICED` then costs 0.4


def details(counts):
    return [getattr(counts, name) for name in TOKEN_DETAILS]


def charge_of(alias, call):
    return charge_for(alias, call, Config())


def calls(*made, check_first=False):
    def call_model(session, message, call):
        operations = session._operations
        session._drive(check_before_call(operations, None, call.model if check_first else None))
        charge = charge_for(session.alias, call, operations.engine.view.config, cause=message.id)
        session._drive(turn.charge(operations, charge))

    def handler(session, message):
        for call in made:
            call_model(session, message, call)
        return "written"

    return handler
