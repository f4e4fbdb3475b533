"""Requests to a model, each logged before it is made and ended by its charge.

One that is still open when the process ends may have been billed, for an amount that nobody knows.
It is charged as `uncounted`, so that no total passes for the whole cost.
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


def charge_open_requests(engine: Engine) -> None:
    """Call it under the lock, when no answer to them can come any more."""
    for alias, key, model, cause in list(engine.view.open_requests()):
        call = ModelCall(model=model, uncounted=1)
        engine.execute(cmd.Charge(alias, model=model, cause=cause, key=key, call=call))
