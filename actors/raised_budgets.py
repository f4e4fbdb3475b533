"""A budget that the operator has raised outlasts every config that leaves it as it was.

The config in force has the raised limits, and its `raised_from` has what was written in their
place. So a restart or a save of the same file changes nothing, and an edit of that budget wins.
An owner is a session's alias, `callboard` for the board, or `ACCOUNT` and an account's name.
"""

from attrs import evolve

from .commands import RaiseBudget
from .config import Account, Budget, Config, SessionConfig
from .errors import BadArgument
from .messages import CALLBOARD

ACCOUNT = "account "


def raised_by(request: RaiseBudget, budget: Budget | None) -> Budget | BadArgument:
    """The limits that the request leaves out stay, as does the window."""
    if budget is None:
        owner = request.account or ("the board" if request.alias == CALLBOARD else request.alias)
        return BadArgument(f"{owner} has no budget to raise: set one in the config")
    parts = {name: getattr(request, name) for name in ("turns", "tokens", "cost")}
    given = {name: limit for name, limit in parts.items() if limit is not None}
    if not given:
        return BadArgument("give the budget a higher limit for turns, tokens or cost")
    for name, limit in given.items():
        present = getattr(budget, name)
        if present is None or limit < present:
            was = "not limited" if present is None else f"{present:.10g}"
            return BadArgument(
                f"{name} is {was}, so {limit:.10g} would lower the budget: do that in the config"
            )
    return evolve(budget, **given)


def with_raise(config: Config, owner: str, raised: Budget) -> Config:
    written = config.raised_from.get(owner, budget_in(config, owner))
    config = evolve(config, raised_from=config.raised_from | {owner: written})
    if owner == CALLBOARD:
        return evolve(config, budget=raised)
    if owner.startswith(ACCOUNT):
        account = {owner.removeprefix(ACCOUNT): Account(budget=raised)}
        return evolve(config, accounts=config.accounts | account)
    session = evolve(config.sessions.get(owner, SessionConfig()), budget=raised)
    return evolve(config, sessions=config.sessions | {owner: session})


def keeping_raises(config: Config, in_force: Config) -> Config:
    """`config`, with each raise of `in_force` whose budget it has not changed."""
    for owner, written in in_force.raised_from.items():
        if budget_in(config, owner) == written and (raised := budget_in(in_force, owner)):
            config = with_raise(config, owner, raised)
    return config


def budget_in(config: Config, owner: str) -> Budget | None:
    if owner.startswith(ACCOUNT):
        return config.budget_of_account(owner.removeprefix(ACCOUNT))
    settings = config if owner == CALLBOARD else config.sessions.get(owner)
    return settings.budget if settings else None
