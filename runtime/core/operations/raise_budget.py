"""Raising a session's or the board's budget, and leaving the rest of the config as it is."""

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.config import Budget
from callboard.actors.errors import BadArgument, NotFound
from callboard.actors.messages import CALLBOARD
from callboard.actors.raised_budgets import with_raise
from callboard.actors.revisions import LATEST
from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine


def raise_budget(engine: Engine, alias: str | None, wanted: Budget) -> Operation[None]:
    """With no alias, the board's. The parts that `wanted` leaves out stay, as does the window."""
    yield from engine.read(lambda: None)  # a standby may be behind
    with engine.lock:
        raised = _raised(_budget_of(engine.view, alias, engine.now), wanted)
        config = with_raise(engine.view.config, alias or CALLBOARD, raised)
        raising = engine.submit(cmd.Configure(CALLBOARD, config, LATEST))
    yield from raising


def _budget_of(view: BoardView, alias: str | None, now: float) -> Budget:
    if alias is not None and view.session(alias) is None:
        raise NotFound(f"no session here has the alias {alias!r}: check it, or do this on its node")
    if found := view.budget(alias, now):
        return found[0]
    raise BadArgument(f"{alias or 'the board'} has no budget to raise: set one in the config")


def _raised(budget: Budget, wanted: Budget) -> Budget:
    parts = {name: getattr(wanted, name) for name in ("turns", "tokens", "cost")}
    given = {name: limit for name, limit in parts.items() if limit is not None}
    if not given:
        raise BadArgument("give the budget a higher limit for turns, tokens or cost")
    for name, limit in given.items():
        present = getattr(budget, name)
        if present is None or limit < present:
            was = "not limited" if present is None else f"{present:.10g}"
            raise BadArgument(
                f"{name} is {was}, so {limit:.10g} would lower the budget: do that in the config"
            )
    return evolve(budget, **given)
