"""A budget that the operator has raised outlasts every config that leaves it as it was.

The config in force has the raised limits, and its `raised_from` has what was written in their
place. So a restart or a save of the same file changes nothing, and an edit of that budget wins.
An owner is a session's alias, or `callboard` for the board.
"""

from attrs import evolve

from .config import Budget, Config, SessionConfig
from .messages import CALLBOARD


def with_raise(config: Config, owner: str, raised: Budget) -> Config:
    written = config.raised_from.get(owner, budget_in(config, owner))
    config = evolve(config, raised_from=config.raised_from | {owner: written})
    if owner == CALLBOARD:
        return evolve(config, budget=raised)
    session = evolve(config.sessions.get(owner, SessionConfig()), budget=raised)
    return evolve(config, sessions=config.sessions | {owner: session})


def keeping_raises(config: Config, in_force: Config) -> Config:
    """`config`, with each raise of `in_force` whose budget it has not changed."""
    for owner, written in in_force.raised_from.items():
        if budget_in(config, owner) == written and (raised := budget_in(in_force, owner)):
            config = with_raise(config, owner, raised)
    return config


def budget_in(config: Config, owner: str) -> Budget | None:
    settings = config if owner == CALLBOARD else config.sessions.get(owner)
    return settings.budget if settings else None
