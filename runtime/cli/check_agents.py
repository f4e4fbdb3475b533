"""What `callboard check` says of a config's agents. It starts and imports none of them."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .output import print_line, print_table

if TYPE_CHECKING:
    from callboard.core.config.agent_spec import AgentSpec

INSTALL_COMMANDS = {
    "claude": "npm install -g @anthropic-ai/claude-code",
    "codex": "npm install -g @openai/codex",
}


def summary_of(agent: "AgentSpec") -> dict[str, object]:
    """Without `env` or the program's arguments, which may be secrets."""
    return {
        "run": agent.run,
        "program": _program_of(agent),
        "handler": agent.handler,
        "model": agent.model,
        "groups": agent.groups,
        "cwd": str(agent.cwd),
        "worktree": agent.worktree,
    }


def print_agents(agents: Collection["AgentSpec"], warnings: list[str]) -> None:
    print_line()
    print_line("Agents that `callboard up` runs", style="bold")
    rows = [(each.alias, each.run, ", ".join(each.groups), _details(each)) for each in agents]
    print_table(("alias", "run", "groups", "with"), rows, indent=2)
    for warning in warnings:
        print_line(f"  warning: {warning}", style="yellow")


def warnings_about(agents: Collection["AgentSpec"]) -> list[str]:
    """What this machine lacks for them. Each lack is named once, with all whom it concerns."""
    concerned: dict[str, list[str]] = {}
    for agent in agents:
        for lack in _lacks(agent):
            concerned.setdefault(lack, []).append(agent.alias)
    return [f"{', '.join(aliases)}: {lack}" for lack, aliases in concerned.items()]


def _program_of(agent: "AgentSpec") -> str | None:
    if agent.handler:
        return None
    return agent.command[0] if agent.command else agent.run


def _details(agent: "AgentSpec") -> str:
    details = (agent.handler, agent.command[0] if agent.command else None, agent.model)
    return ", ".join(filter(None, (*details, "a worktree" if agent.worktree else None)))


def _lacks(agent: "AgentSpec") -> Iterator[str]:
    from callboard.server.project.git import GitError, check_repository

    if agent.handler:
        module = agent.handler.partition(":")[0].partition(".")[0]
        nearby = PathFinder.find_spec(module, [str(agent.cwd)])
        if not (nearby or module in sys.modules or find_spec(module)):
            yield f"there is no module {module}: put {module}.py in {agent.cwd}, or install it"
    program = _program_of(agent)
    if program and not shutil.which(program, path=agent.env.get("PATH")):
        if os.path.dirname(program):
            yield f"{program} is missing or not executable: correct `command`"
        else:
            how = f" with `{INSTALL_COMMANDS[program]}`" if program in INSTALL_COMMANDS else ""
            yield f"{program} is not on PATH: install it{how}, or give its path in `command`"
    if not os.path.isdir(agent.cwd):
        yield f"there is no folder {agent.cwd}: create it, or correct `cwd`"
    elif agent.worktree:
        try:
            check_repository(agent.cwd)
        except GitError as error:
            yield str(error)
