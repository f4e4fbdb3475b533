"""Requests to a model, each logged before it is made and ended by its charge.

One that is still open when the process ends may have been billed, for an amount that nobody knows.
It is charged as `uncounted`, so that no total passes for the whole cost.

An agent's program does not say when it makes a request, so its whole turn is logged as one.
"""

from contextlib import suppress

from callboard.actors import commands as cmd
from callboard.actors.errors import NotFound
from callboard.actors.model_call import ModelCall
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine


def log_request(engine: Engine, command: cmd.BeginRequest | cmd.DropRequest) -> Operation[None]:
    with engine.lock, suppress(NotFound):  # a request may outlast its session
        engine.execute(command)
    yield from engine.committed()


def unknown_cost(request: cmd.BeginRequest) -> cmd.Charge:
    model, call = request.model, ModelCall(model=request.model, uncounted=1)
    return cmd.Charge(request.alias, model=model, cause=request.cause, key=request.key, call=call)


def charge_open_requests(engine: Engine) -> None:
    """Call it under the lock, when no answer to them can come any more."""
    for alias, key, model, cause in list(engine.view.open_requests()):
        engine.execute(unknown_cost(cmd.BeginRequest(alias, key, model, cause)))
