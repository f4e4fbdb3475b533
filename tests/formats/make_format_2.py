"""Writes the files in `2/`: PYTHONPATH=tests/support python tests/formats/make_format_2.py

They stand for the logs that users already have, so only the release that wrote format 2 may run it.
"""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from brokers import Broker, in_step
from format_2_teams import (
    DAY,
    FRAMEWORKS,
    HOUR,
    TAGS,
    TEAMS,
    Agents,
    Branches,
    Team,
    approve,
    join,
    later,
    rerun_of,
    what_if_of,
)
from hosting import PATIENCE, eventually
from logfiles import back_up, sql

from callboard import AsyncRuntime, Runtime
from callboard.core.log.codec import FORMAT
from callboard.testing import ManualClock

# Just before run one is closed, so that a pruned log starts with its handlers at work.
PRUNE_BEFORE = "2026-01-01T00:05:00Z"


def settle(board):
    board.settle(PATIENCE, allow_waiting=True)


def start_team(board, tag):
    handlers = Team().handlers([tag])
    board.join(f"coder-{tag}").close()
    del handlers[f"coder-{tag}"]
    join(board, handlers)
    api = board.join(f"api-{tag}")

    def start(name, body, **options):
        job = api.start(f"{name}-{tag}", body, key=f"{name} {body}", **options)
        settle(board)
        return job

    start("clerk", "order")
    start("deployer", "staging").cancel()
    start("payer", "order 7")
    api.send(f"payer-{tag}", "order 8")
    settle(board)
    start("ship", "release", budget={"cost": 5, "turns": 50}, deadline=DAY)
    start("deployer", "production")
    start("lead", "the login", data={"coder": f"coder-{tag}"})
    start("sleeper", "rest")
    api.send(f"audit-{tag}", "an hour later", delay=HOUR)


def start_agents(board, tag):
    def steps(alias):
        first = ("peer_send", {"to": f"stock-{tag}", "message": "is it back?"}), "I asked stock"
        return *first, ("look_up", {"order": alias}), ("go_to", {"view": "till"}), ("refund", {})

    agents = Agents(steps)
    board.mount(agents.views())
    join(board, agents.handlers([tag]))
    api = board.join(f"api-{tag}")
    for name in FRAMEWORKS:
        api.start(f"{name}-{tag}", "refund order 7", key=name, budget={"cost": 1})
        eventually(lambda name=name: f"{name}-{tag}" in {m.sender for m in board.operator.inbox()})
        settle(board)


def write(start, log):
    clock, live = ManualClock(), log.with_suffix(".live")
    for tag in TAGS:
        board = Runtime(log=live, clock=clock)
        start(board, tag)
        clock.advance(600)
        back_up(live, log)
        board.close(0)


def finish(team, log):
    clock = later()
    with Runtime(log=log, clock=clock) as board:
        if isinstance(team, Agents):
            board.mount(team.views())
        for alias, handler in team.handlers().items():
            board.join(alias, on_message=handler)
            settle(board)
        approve(board)
        board.settle(PATIENCE)
        clock.advance(HOUR)
        board.settle(PATIENCE)


async def write_branches(log):
    clock, live = ManualClock(), log.with_suffix(".live")
    for tag in TAGS:
        board, team = AsyncRuntime(log=live, clock=clock), Branches()
        await board.join(f"research-{tag}", on_message=team.research)
        await (await board.join(f"api-{tag}")).start(f"research-{tag}", "animals", key="animals")
        await asyncio.to_thread(eventually, lambda team=team: len(team.ran) == 4)
        await board.settle(PATIENCE, allow_waiting=True)
        clock.advance(600)
        back_up(live, log)
        await board.close(0)


async def finish_branches(log):
    async with AsyncRuntime(log=log, clock=later()) as board:
        for alias, handler in Branches().handlers().items():
            await board.join(alias, on_message=handler)
            await board.settle(PATIENCE, allow_waiting=True)
        for question in await board.operator.inbox():
            await board.operator.send(question.sender, "yes", reply_to=question)
            await board.settle(PATIENCE, allow_waiting=True)


def start_nodes(a, b, tag):
    """One job's lead is away from its coder. The other's is away from its starter."""
    team = Team()
    join(a, {f"lead-{tag}": team.lead, f"near-{tag}": team.coder})
    join(b, {f"far-{tag}": team.coder})
    starters = {"far": a.join(f"api-a-{tag}"), "near": b.join(f"api-b-{tag}")}
    in_step(a, b)
    for coder, api in starters.items():
        terms = {"key": coder, "budget": {"cost": 5}, "deadline": DAY}
        job = api.start(f"lead-{tag}", "a risky fix", data={"coder": f"{coder}-{tag}"}, **terms)
        eventually(lambda job=job: job.status().usage.tokens == 200)
        settle(a)
        settle(b)
    eventually(lambda: not any(node.pending for board in (a, b) for node in board.nodes()))


def write_nodes(scratch):
    clock = ManualClock()
    with Broker(scratch) as broker:
        for tag in TAGS:
            with ExitStack() as stack:
                boards = []
                for name in "ab":
                    log = scratch / f"node-{name}.live"
                    boards.append(Runtime(log=log, node=name, clock=clock, cluster=broker.url))
                    stack.callback(boards[-1].close, 0)
                start_nodes(*boards, tag)
                for name in "ab":
                    back_up(scratch / f"node-{name}.live", scratch / f"node-{name}.db")
            clock.advance(600)


def callboard(*arguments):
    command = [sys.executable, "-m", "callboard", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def main(scratch):
    assert FORMAT == 2, "only the release that wrote format 2 can write its samples"
    folder = Path(__file__).with_name("2")
    folder.mkdir(exist_ok=True)
    write(start_team, scratch / "team.db")
    write(start_agents, scratch / "agents.db")
    asyncio.run(write_branches(scratch / "branches.db"))
    write_nodes(scratch)
    for name in TEAMS:
        shutil.copy(scratch / f"{name}.db", scratch / f"{name}-finished.live")
        shutil.copy(scratch / f"{name}.db", scratch / f"{name}-pruned.db")
        callboard("prune", scratch / f"{name}-pruned.db", "--before", PRUNE_BEFORE)
    finish(Team(), scratch / "team-finished.live")
    finish(Agents(lambda alias: ["refunded"]), scratch / "agents-finished.live")
    asyncio.run(finish_branches(scratch / "branches-finished.live"))

    for log in [*scratch.glob("*.db"), *scratch.glob("*-finished.live")]:
        (folder / f"{log.stem}.jsonl").write_bytes(callboard("export", log))
        if log.suffix == ".db":
            sql(log, "VACUUM")
            shutil.copyfile(log, folder / log.name)
    lines = []
    for name, team in TEAMS.items():
        for stem in (name, f"{name}-pruned", f"{name}-finished"):
            log = folder / f"{stem}.jsonl"
            found = {"unchanged": rerun_of(log, team()), "what-if": what_if_of(log)}
            found["changed"] = rerun_of(log, team(changed=True))
            lines += [f'"{stem} {kind}": {json.dumps(each)}' for kind, each in found.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
