"""Whatever a team does, it overruns a budget by no more than docs/guides/budgets.md states."""

import asyncio
import contextlib
import random

import pytest

from callboard import AskFailed, AsyncRuntime, events, replay
from callboard.testing import ManualClock

GRACE, BUDGET = 12, 5


def handler_of(kind, chance, aliases):
    async def handler(session, message):
        await session.charge(tokens=1, cost=1)
        await asyncio.sleep(0)
        if kind == "fails" or (kind == "flaky" and chance.random() < 0.5):
            raise RuntimeError("the model is down")
        if kind == "impatient":  # its replies come late
            with contextlib.suppress(TimeoutError, AskFailed):
                await session.ask(chance.choice(aliases), f"about {message.id}", timeout=0.001)
        if kind == "broadcasts":
            await session.send("#team", f"saw {message.id}", new_thread=chance.random() < 0.5)
        return {"silent": None, "blank": ""}.get(kind, f"re {message.id}")

    return handler


async def run(chance, config, aliases, log):
    kinds = ["echoes", "echoes", "fails", "flaky", "impatient", "broadcasts", "silent", "blank"]
    clock, seen = ManualClock(), []
    async with AsyncRuntime(config, clock=clock, log=log, durability="process") as board:

        async def keep(event):
            seen.append(event)

        await board.subscribe(keep)
        sessions = [await board.join(alias, groups=["team"]) for alias in aliases]
        for n in range(chance.choice([20, 120])):
            await chance.choice(sessions[:2]).send(chance.choice(["#team", *aliases]), f"task {n}")
        for alias in aliases:
            handler = handler_of(chance.choice(kinds), chance, aliases)
            await board.join(alias, on_message=handler, takeover=True)
        for _ in range(3):
            await board.settle(60)
            clock.advance(61)
        return await board.usage(), seen


@pytest.mark.parametrize("seed", range(36))
def test_spending_stays_within_the_stated_bound(seed, tmp_path):
    chance = random.Random(seed)
    aliases = [f"s{n}" for n in range(chance.randint(2, 6))]
    allowance, own = ["cost", "tokens", "turns"][seed % 3], seed % 2
    topology = chance.choice(["mesh", "star", "tree", "ring", "pool"])
    config = {
        "limits": {"rate_per_minute": None, "held_seconds": 30},
        "groups": {"team": {"topology": topology}},
        "sessions": {alias: {} for alias in aliases},
    }
    if topology in ("star", "tree"):
        config["groups"]["team"]["lead"] = "s0"
    config["sessions"][aliases[-1]]["inbound"] = chance.choice(["accept", "accept", "hold"])
    for settings in config["sessions"].values() if own else [config]:
        settings["budget"] = {allowance: BUDGET}

    usage, seen = asyncio.run(run(chance, config, aliases, tmp_path / "team.db"))

    awaited = [e.alias for e in seen if isinstance(e, events.Answered) and e.awaited]
    for alias, counts in [(a, usage.sessions[a]) for a in aliases] if own else [(None, usage)]:
        if allowance != "turns":
            bound = (GRACE + 1) * (1 if own else len(aliases))
        else:
            bound = GRACE + (awaited.count(alias) if own else BUDGET + len(awaited))
        assert getattr(counts, allowance) <= BUDGET + bound
    assert usage.turns
    assert not replay(tmp_path / "team.db").differences
