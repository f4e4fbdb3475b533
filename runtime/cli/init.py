"""`callboard init`: write a first team, for the agent programs that are installed."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from callboard.actors.errors import BadArgument

from .check_agents import INSTALL_COMMANDS
from .output import print_line

_BUDGET = 5

_TEAM = """\
# A team of agents. An agent's program starts when its first mail comes.
#
#   callboard check {file}
#   callboard up {file} --task "what you want done"

# In US dollars, for all agents and all runs together. Once it is spent they stop, until you
# raise it. To cap one task, add --budget to `up`.
budget: {{cost: {budget}}}

groups:
  # In a star, a member's message to the group wakes only the lead. A task goes to the lead.
  team: {{topology: star, lead: lead}}

agents:
  lead:
    run: {lead}  # claude, codex, acp or python
    groups: [team]
    role: Plans the work and reviews it  # what its peers are told
    prompt: >-  # added to the program's own instructions
      You lead the team. Do a small task yourself. Split a larger one into parts that touch
      different files, and send each part to one coder, with all that it needs to know.
      Review what comes back, then say what changed and where.
    # model: NAME  # default: the program's own
    # timeout: 1800  # seconds for one turn; default: no limit
{coders}
  # Any program that speaks the Agent Client Protocol, or a Python function, can be an agent too.
  # docs: {{run: acp, command: [my-agent, --acp], groups: [team]}}
  # lint: {{run: python, handler: "checks:lint", groups: [team]}}
"""

_CODER = """
  {alias}:
    run: {run}
    groups: [team]
    role: Writes code and its tests
    prompt: Do the part that you are given, and test it. {finish}
    {worktree}
    # You are asked before it does anything that needs permission, unless it is listed here.
    # allow: [Edit, Write, "Bash(pytest *)"{commit_rules}]
"""


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")] = Path(
        "team.yaml"
    ),
) -> None:
    """Write a team.yaml for the agent programs that are installed."""
    file = Path(os.path.expanduser(file))
    if file.suffix.lower() not in (".yaml", ".yml") or not str(file).isprintable():
        raise BadArgument(f"{str(file)!r} is not a YAML file's name: give one such as team.yaml")
    found = [program for program in INSTALL_COMMANDS if shutil.which(program)]
    programs = found or ["claude"]
    worktrees = _can_have_worktrees(file.parent)
    name = shlex.quote(str(file))
    _write_new(file, _team(name, programs, worktrees))

    first, last = programs[0], programs[-1]
    print_line(f"Wrote {file}: lead ({first}), coder-1 ({first}) and coder-2 ({last}).")
    print_line(f"Together they may spend ${_BUDGET}.")
    if worktrees:
        print_line("Each coder has its own git worktree, which starts from your last commit.")
    else:
        print_line("They all edit this folder: worktrees need a git repository with a commit.")
    if not found:
        print_line()
        print_line("Neither claude nor codex is on PATH. Install one and sign in:")
        for program, command in INSTALL_COMMANDS.items():
            print_line(f"  {command}  # for `run: {program}`")
    print_line()
    print_line("Next:")
    print_line(f"  callboard check {name}")
    print_line(f'  callboard up {name} --task "what you want done"')


def _can_have_worktrees(folder: Path) -> bool:
    from callboard.server.project.git import GitError, check_repository

    try:
        check_repository(folder)
    except GitError:
        return False
    return True


def _team(file: str, programs: list[str], worktrees: bool) -> str:
    if worktrees:
        finish = "Commit it, and say what you did."
        worktree = "worktree: true  # its own checkout and branch, which you merge"
        commit_rules = ', "Bash(git add *)", "Bash(git commit *)"'
    else:
        finish = "Then say what you did."
        worktree = "# worktree: true  # its own checkout and branch, once this is a git repository"
        commit_rules = ""
    coders = "".join(
        _CODER.format(
            alias=alias, run=run, finish=finish, worktree=worktree, commit_rules=commit_rules
        )
        for alias, run in (("coder-1", programs[0]), ("coder-2", programs[-1]))
    )
    return _TEAM.format(file=file, budget=_BUDGET, lead=programs[0], coders=coders)


def _write_new(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write(text)
    except FileExistsError:
        raise BadArgument(
            f"{file} exists, and is left as it is: edit it, or name a new file, "
            "as in `callboard init other.yaml`"
        ) from None
    except FileNotFoundError:
        raise BadArgument(f"there is no folder {file.parent}: create it first") from None
