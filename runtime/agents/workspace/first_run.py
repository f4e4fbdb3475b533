"""Tries `setup` and `test` on the checkout's last commit, before any model is paid."""

from collections.abc import Callable

from callboard.actors.errors import ConfigError
from callboard.actors.names import listed
from callboard.core.operations.live_board import LiveBoard
from callboard.models.loops import off_the_loop

from .editable import is_installed_as_a_copy
from .filters import filter_names
from .project import Project, SetupFailed
from .sandbox import why_no_sandbox
from .trial import trial_worktree
from .worktree import Worktree

_MOST_NAMED = 5
_MOST_TOLD_CHARACTERS = 1500  # of the output, to the user and in each prompt of the lead


async def first_run(
    board: LiveBoard, project: Project, say: Callable[[str], None]
) -> dict[str, str]:
    """What to tell a lead whose job starts from that commit, by commit. Raises `ConfigError`."""
    repository = project.repository
    own = {*board.config_files, *board.state_folders, *(repository.top / p for p in project.copy)}
    own, changed = {path.resolve() for path in own}, await off_the_loop(repository.uncommitted)
    if unseen := [path for path in changed if (repository.top / path).resolve() not in own]:
        more = f" and {len(unseen) - _MOST_NAMED} more" if len(unseen) > _MOST_NAMED else ""
        say(
            "warning: a job starts from your last commit, so the agents will not see your "
            f"uncommitted work: {', '.join(unseen[:_MOST_NAMED])}{more}"
        )
    if missing := [path for path in project.copy if not (repository.top / path).exists()]:
        say(f"warning: workspace.copy names what your checkout does not have: {listed(missing)}")
    present = filter_names(await off_the_loop(repository.settings))
    if absent := [n for n in await off_the_loop(repository.filters_in_use) if n not in present]:
        say(
            f"warning: your checkout has not set up the git filter {listed(absent)}, so no change "
            "to its files can be merged. Set it up, as with `git lfs install` or `git-crypt "
            f"unlock`, or do without it: git config filter.{absent[0]}.clean cat"
        )
    if not (project.setup or project.test):
        return {}
    if (known := board.first_runs.get(await off_the_loop(repository.head))) is not None:
        if known:
            say(f"warning: {known}")
        return {}
    commands = " and ".join(f"`{each}`" for each in (project.setup, project.test) if each)
    say(f"Trying {commands} on your last commit.")
    async with trial_worktree(repository) as worktree:
        red = await _try(board, project, worktree, say)
    if not red:
        return {worktree.branch.base: ""}
    say(f"warning: the tests already fail, and a job is done only when they pass:\n{red}")
    told = f"The tests already failed before this job, and must pass all the same:\n{red}"
    return {worktree.branch.base: told}


async def _try(
    board: LiveBoard, project: Project, worktree: Worktree, say: Callable[[str], None]
) -> str:
    """The end of the tests' output, if they fail."""
    try:
        await project.make(worktree, worktree.branch.base)
    except SetupFailed as failed:
        raise ConfigError(
            f"{failed.in_full}\nA worktree has only the committed files and those of "
            "workspace.copy. Commit or copy what it needs, or correct the command."
        ) from None
    shared = await off_the_loop(project.installed_from, worktree.top)
    if project.setup and shared:
        raise ConfigError(
            f"workspace.setup (`{project.setup}`) has installed a worktree into your own Python, "
            "where all jobs would share it. Install your checkout there again if you need it, and "
            "have `setup` make a virtualenv: python3 -m venv .venv && .venv/bin/pip install -e ."
        )
    if missing := await off_the_loop(worktree.missing_submodules):
        say(
            f"warning: worktrees will lack the submodules {listed(missing)}: "
            "run `git submodule update --init --recursive`"
        )
    if not project.test:
        return ""
    if await off_the_loop(is_installed_as_a_copy, worktree.top / project.folder):
        raise ConfigError(
            f"workspace.setup (`{project.setup}`) installs a copy of the project, so the tests "
            "would pass whatever the agents change. Install it as editable: pip install -e ."
        )
    if why := await off_the_loop(why_no_sandbox):
        say(f"warning: you will be asked before each run of a job's tests, since {why}")
        outcome = await project.run_tests_unconfined(worktree)  # it is the user's own code
    else:
        outcome = await project.run_tests(board, worktree)
    output = outcome.output[-_MOST_TOLD_CHARACTERS:]
    if outcome.cannot_run:
        problem = f"workspace.test (`{project.test}`) cannot run: {outcome.cannot_run}"
        raise ConfigError(f"{problem}\n{output}".rstrip())
    return "" if outcome.passed else output or f"`{project.test}` exited {outcome.status}"
