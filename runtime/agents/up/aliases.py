"""Squares a file's aliases with those that the board already has."""

import json
from collections.abc import Collection

from callboard.actors.errors import AliasTaken
from callboard.agents.account import settle_earlier_run
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.api.session import operations_of
from callboard.models.loops import in_task
from callboard.server.leases import AGENTS
from callboard.server.project.home import Home
from callboard.server.project.tokens import TokenStore

_RECORD = "agents.json"  # in the state folder: the aliases that the last `up` ran


def outside_agents(home: Home) -> set[str]:
    """The aliases of the agents that people start."""
    if not home.tokens.exists():
        return set()
    return {token.alias for token in TokenStore(home).live() if token.kind in AGENTS}


def check_free(home: Home, aliases: Collection[str]) -> None:
    if taken := sorted(outside_agents(home) & set(aliases)):
        raise AliasTaken(
            "\n".join(
                f"the alias {alias} is in use by an agent that has a token: rename it in the "
                f"file, or run callboard token --revoke {alias}"
                for alias in taken
            )
        )


async def retire_earlier(runtime: AsyncRuntime, home: Home, aliases: Collection[str]) -> list[str]:
    """Take the agents that only an earlier file had out of their groups, and say so."""
    board, record, lines = ServedBoard(runtime), home.path / _RECORD, []
    try:
        earlier = set(json.loads(record.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # it is written afresh below
        earlier = set()
    for alias in sorted(earlier - set(aliases) - outside_agents(home)):
        if status := board.view.session(alias):
            session = await runtime.join(alias, groups=())
            await in_task(settle_earlier_run(operations_of(session)))
            await session.close()
            lines.append(
                f"{alias} was run by an earlier file, and is not in this one. It stays offline, "
                f"and keeps its mail ({status.waiting} waiting) until a file has it again."
            )
    with home.replacing(record, sorted(aliases)):
        return lines
