"""`callboard init`: write a first team, for this project and the programs that are installed."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callboard.actors.errors import BadArgument

from .check_agents import INSTALL_COMMANDS
from .output import print_line

if TYPE_CHECKING:
    from .recipes import Project

_BUDGET = 5

_TEAM = """\
# A team of agents. An agent's program starts when its first mail comes.
#
#   callboard check {file}
#   callboard up {file} --task "what you want done"

# In US dollars, for each job and all its agents. `up --budget` gives one job another.
job_budget: {{cost: {budget}}}

groups:
  # In a star, a member's message to the group wakes only the lead. A task goes to the lead.
  team: {{topology: star, lead: lead}}

{workspace}

agents:
  lead:
    run: {lead}  # claude, codex, acp or python
    groups: [team]
    {worktree}  # its own copy of the job's branch, where it works in a sandbox, unasked
    role: Plans the work and reviews it  # what its peers are told
    prompt: >-  # added to the program's own instructions
      You lead the team. Do a small task yourself. Split a larger one into parts that touch
      different files, and send each part to one coder, with all that it needs to know.
      Review what comes back, then say what changed.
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
    {worktree}
    role: Writes code and its tests
    prompt: Do the part that you are given, and test it. Then say what you did.
"""

# Each key, with what it is for, and an example for when nothing was found.
_WORKSPACE_KEYS = {
    "setup": ("Runs once in each new worktree, with the network.", "make deps"),
    "copy": ("Files that the tests need, and that are not committed.", "[.env]"),
    "test": ("Must pass before a job is done. It runs in a sandbox, with no network.", "make test"),
}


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
    project = _committed(file.parent)
    workspace, findings = _find_workspace(project, file) if project else ({}, [])
    name = shlex.quote(str(file))
    _write_new(file, _team(name, programs, workspace, worktrees=project is not None))

    first, last = programs[0], programs[-1]
    print_line(f"Wrote {file}: lead ({first}), coder-1 ({first}) and coder-2 ({last}).")
    print_line(f"Each job may spend ${_BUDGET}.")
    if project:
        print_line("It gets its own branch, which starts from your last commit.")
        print_line()
    else:
        print_line("This is not a git repository with a commit, so they all edit this folder,")
        print_line("and ask before each change. For a tested branch and no questions, commit")
        print_line(f"your files, delete {file}, and run `callboard init` again.")
    for line in findings:
        print_line(line)
    if not found:
        print_line()
        print_line("Neither claude nor codex is on PATH. Install one and sign in:")
        for program, command in INSTALL_COMMANDS.items():
            print_line(f"  {command}  # for `run: {program}`")
    print_line()
    print_line("Next:")
    print_line(f"  callboard check {name}")
    print_line(f'  callboard up {name} --task "what you want done"')


def _committed(folder: Path) -> "Project | None":
    """None if no worktree can be made."""
    from callboard.server.project.git import GitError, check_repository, git

    from .recipes import Project

    try:
        check_repository(folder)
        files = git(folder, "ls-tree", "-r", "-z", "--name-only", "HEAD")
    except GitError:
        return None
    return Project(folder, frozenset(filter(None, files.split("\0"))))


def _find_workspace(project: "Project", file: Path) -> tuple[dict[str, str], list[str]]:
    """Its values as YAML, and what to tell the user."""
    from .recipes import files_to_copy, find_recipes

    recipes, copied = find_recipes(project), ", ".join(files_to_copy(project))
    shown = {
        "setup": " && ".join(recipe.setup for recipe in recipes),
        "copy": copied,
        "test": " && ".join(recipe.test for recipe in recipes if recipe.test),
    }
    names = " and ".join(recipe.name for recipe in recipes)
    lines = [f"Found {names or 'no Python, Node, Go or Rust project in the committed files'}."]
    lines += [f"  {key}: {value}" for key, value in shown.items() if value]
    for program in dict.fromkeys(recipe.program for recipe in recipes):
        if not shutil.which(program):
            lines.append(f"{program} is not on PATH: install it, or change `workspace` in {file}.")
    if not shown["test"]:
        lines.append("Found no tests, so a job will be done without any. To have it tested,")
        lines.append(f"set `workspace.test` in {file}, and `workspace.setup` for what that needs.")
    values = {key: _scalar(value) for key, value in shown.items() if value}
    return values | ({"copy": f"[{copied}]"} if copied else {}), lines


def _scalar(text: str) -> str:
    import yaml

    return yaml.safe_dump([text], width=sys.maxsize).removeprefix("- ").rstrip()


def _team(file: str, programs: list[str], workspace: dict[str, str], worktrees: bool) -> str:
    worktree = "worktree: true" if worktrees else "# worktree: true"
    coders = "".join(
        _CODER.format(alias=alias, run=run, worktree=worktree)
        for alias, run in (("coder-1", programs[0]), ("coder-2", programs[-1]))
    )
    lines = ["workspace:"]
    for key, (purpose, example) in _WORKSPACE_KEYS.items():
        line = f"{key}: {workspace[key]}" if key in workspace else f"# {key}: {example}"
        lines += [f"  # {purpose}", f"  {line}"]
    return _TEAM.format(
        file=file,
        budget=_BUDGET,
        workspace="\n".join(lines),
        lead=programs[0],
        worktree=worktree,
        coders=coders,
    )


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
