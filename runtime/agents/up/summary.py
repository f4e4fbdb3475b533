"""The last lines of `up --task`: what came of the job, and the command to run next."""

import re
import shlex
from collections.abc import Iterator, Sequence

from callboard.actors.jobs import JobState

from .ending import Ending


def summary(ending: Ending, up: Sequence[str], git: Sequence[str]) -> Iterator[str]:
    """`up` and `git` begin the commands that reach this project from the user's folder."""
    if ending.job is None:
        yield f"The task was not started ({ending.reason}). {ending.detail}".rstrip()
        return
    first, *rest = ending.detail.split("\n")
    yield f"{ending.job} {_state(ending)}: {_used(ending)}. {first}".rstrip()
    yield from (f"    | {line}" for line in rest)
    if ending.refused:
        yield "Permissions that were refused:"
        yield from (f"  {each}" for each in ending.refused)
    if ending.branch:
        yield from _branch(ending, [*git, "merge", ending.branch])
    if ending.go_on is not None:
        command = shlex.join([*up, "--continue", "--job", ending.job])
        yield f"To go on: {command} {ending.go_on}".rstrip()


def _state(ending: Ending) -> str:
    state = "stopped" if ending.state == JobState.RUNNING else ending.state
    return state if ending.reason in (None, state) else f"{state} ({ending.reason})"


def _used(ending: Ending) -> str:
    usage = ending.usage
    used = f"turns {usage.turns}, tokens {usage.tokens}, cost {usage.cost:.10g}"
    if usage.unpriced:
        used += f" (without {usage.unpriced} tokens that had no price)"
    if usage.uncounted:
        used += f" (without calls of unknown cost: {usage.uncounted})"
    return used


def _branch(ending: Ending, merge: Sequence[str]) -> Iterator[str]:
    if ending.diffstat == "":
        no_test = "" if ending.tests else "no test ran and "
        yield f"The job changed nothing, so {no_test}there is nothing to merge."
        return
    is_done = ending.state == JobState.DONE
    yield f"Branch: {ending.branch}{'' if is_done else ' (unfinished)'}"
    why_not = ending.why_no_tests or ("" if is_done else "The job did not get that far.")
    yield f"Tests: {ending.tests or f'none ran. {why_not}'}".rstrip()
    yield from (f"  {line.strip()}" for line in (ending.diffstat or "").splitlines())
    if is_done and ending.not_merged:
        yield (
            "warning: some work is not on the branch, and was not tested, as after a turn that "
            "failed. The job was concluded without it, so check that nothing is missing."
        )
    is_empty = ending.diffstat and not re.search(r"\d files? changed|Cannot read", ending.diffstat)
    if is_done and not is_empty:
        yield f"To merge it: {shlex.join(merge)}"
