"""A job's branch: its test runs, and what it changes."""

import shlex
from collections import deque
from collections.abc import Container, Iterable

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.jobs import TestResult
from callboard.actors.plain_json import Json
from callboard.history.diffstat import split_total

from .size_limits import SizeLimits
from .sources import Source
from .visible import visible

_MOST_RUNS = 10
_LONGEST_OUTPUT, _LONGEST_DIFFSTAT = 2_000, 4_000


@define
class Branch:
    job: str
    name: str
    source: Source  # on a board of several nodes, it need not be the job's own
    tests: TestResult | None = None
    run_count: int = 0
    runs: deque[Json] = Factory(lambda: deque(maxlen=_MOST_RUNS))
    changes: Json | None = None  # known once the job's worktrees are gone

    def refresh(self) -> None:
        """Later work voids a pass, which only the board knows. It forgets an old job, though."""
        if status := self.source.view.job(self.job):
            self.tests = status.tests

    def add_run(self, event: ev.TestsEnded) -> None:
        self.run_count += 1
        self.runs.append(
            {
                "at": event.at,
                "result": event.result,
                "seconds": event.seconds,
                "commit": event.commit[:64],
                "output": event.detail[-_LONGEST_OUTPUT:],
                "cut": max(0, len(event.detail) - _LONGEST_OUTPUT),
            }
        )

    def close(self, event: ev.BranchClosed, step: int, limits: SizeLimits) -> None:
        total, files = split_total(event.diffstat)
        self.changes = diff_json(event, limits.diff) | {
            "step": step,
            "commit": event.commit[:64],
            "total": total[:200],
            "files": _whole_lines(files, _LONGEST_DIFFSTAT),
            "files_cut": len(files) > _LONGEST_DIFFSTAT,
        }

    def to_json(self, due: Container[str]) -> Json:
        self.refresh()
        return {
            "name": self.name,
            "merge": shlex.join(["git", "merge", self.name]),
            "compare": shlex.join(["git", "diff", f"HEAD...{self.name}"]),
            "tests": self.tests,
            "is_due": self.job in due,
            "run_count": self.run_count,
            "runs": [dict(run) for run in self.runs],
            "changes": self.changes and dict(self.changes),
        }


def jobs_due(source: Source) -> set[str]:
    return {each.job for each in source.view.open_branches() if each.round_due}


def diff_json(event: ev.BranchClosed, longest: int) -> Json:
    diff = _whole_lines(event.diff, longest)
    return {"diff": visible(diff.replace("\r\n", "\n")), "cut": len(event.diff) - len(diff)}


def fit(branches: Iterable[Json], room: int) -> None:
    """Those that come first keep their texts, and the rest say that theirs were cut."""
    for branch in branches:
        changes, runs = branch["changes"], branch["runs"]
        texts = [(run, "output") for run in runs]
        texts += [(changes, "files"), (changes, "diff")] if changes else []
        for holder, name in texts:
            if (size := len(holder[name])) <= room:
                room -= size
            elif name == "files":
                holder.update(files="", files_cut=True)
            else:
                holder.update({name: "", "cut": holder["cut"] + size})


def _whole_lines(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    return text[: text.rfind("\n", 0, longest) + 1]
