"""How `up` left a task, from the job's status and what the log says of its branch."""

import asyncio
import re
from contextlib import suppress
from typing import Any, Self

from attrs import evolve, frozen

from callboard.actors import events as ev
from callboard.actors.errors import JobFailed
from callboard.actors.jobs import JobState
from callboard.actors.usage import Counts
from callboard.actors.view import BoardView
from callboard.agents.job_permissions import permissions_in
from callboard.agents.workspace.branch import NOT_COMMITTED, NOT_MERGED, NOT_REMOVED
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.core.log.location import Location
from callboard.core.log.store import Reader

QUESTION = "question"  # the reason of a job that is kept, because nobody answered
# By reason, what `--continue` must be given, or the job would fail in the same way at once.
_NEEDS = {
    "budget": "--budget COST",
    "deadline": "--deadline SECONDS",
    "conflict": "--to ALIAS --task TEXT",
}


@frozen(kw_only=True)
class Ending:
    """With no `job`, it was never started."""

    job: str | None = None
    state: str = JobState.FAILED
    reason: str | None = None
    detail: str = ""
    go_on: str | None = None  # if `--continue` can go on with it, the options that it needs
    result: str | None = None
    data: Any = None
    usage: Counts = Counts()  # noqa: RUF009 (frozen)
    refused: tuple[str, ...] = ()  # permissions
    branch: str | None = None
    tests: str | None = None
    why_no_tests: str = ""
    diffstat: str | None = None  # with any work that is not merged; `None` until it is closed

    @property
    def not_merged(self) -> list[str]:
        """The refs and folders that hold work which is not on the branch."""
        lines, starts = (self.diffstat or "").splitlines(), (NOT_MERGED, NOT_COMMITTED, NOT_REMOVED)
        return [line.partition(": ")[2] for line in lines if line.startswith(starts)]

    def to_json(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "state": self.state,
            "reason": self.reason,
            "result": self.result,
            "branch": self.branch,
            "tests": self.tests,
            **({"not_merged": self.not_merged} if self.not_merged else {}),
            "turns": self.usage.turns,
            "tokens": self.usage.tokens,
            "cost": self.usage.cost,
            **{name: n for name in ("unpriced", "uncounted") if (n := getattr(self.usage, name))},
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        made: dict[str, Any] = {
            "usage": Counts(**fields["usage"]),
            "refused": tuple(fields["refused"]),
        }
        return cls(**fields | made)


async def with_facts(ending: Ending, runtime: AsyncRuntime, id: str) -> Ending:
    """`ending` has only why `up` stopped, which stands unless the job has ended by itself."""
    board, job = ServedBoard(runtime), await runtime.job(id)
    status = await job.status()
    with suppress(JobFailed, TimeoutError):
        answer = await job.result(0)
        ending = evolve(ending, result=answer.body, data=answer.data)
    ending = evolve(
        ending,
        job=id,
        state=status.state,
        usage=status.usage,
        refused=await board.query(lambda view: _refused(view, id)),
        branch=status.branch,
        tests=status.tests,
    )
    if status.state is not JobState.RUNNING:
        may_go_on = status.reason != "no_answer" and board.view.job_may_go_on(id)
        ending = evolve(
            ending,
            reason=status.reason,
            detail=re.sub(r" Retry it with a \w+ one\.\Z", "", status.detail),
            go_on=_NEEDS.get(status.reason or "", "") if may_go_on else None,
        )
    if status.branch and board.log:
        return await asyncio.to_thread(_with_branch, ending, id, board.log)
    return ending


def _refused(view: BoardView, job: str) -> tuple[str, ...]:
    return tuple(
        f"{alias}: {use}"
        for alias in view.aliases(local=True)
        for use in permissions_in(view, alias, job).refused
    )


def _with_branch(ending: Ending, id: str, log: Location) -> Ending:
    """An earlier run may have tested and closed it. A job's id has its first record's number."""
    first = int(re.split(r"\D", id.removeprefix("m"))[0])
    with Reader(log) as reader:
        pruned, last = reader.span()
        for record in reader.records(max(pruned, first - 1), last):
            for event in record.events:
                if isinstance(event, ev.TestsEnded) and event.job == id:
                    ran = event.result or event.reason
                    ending = evolve(ending, why_no_tests="" if ran else event.detail)
                elif isinstance(event, ev.BranchClosed) and event.job == id:
                    ending = evolve(ending, diffstat=event.diffstat)
                elif isinstance(event, ev.JobRetried) and event.terms.id == id:
                    ending = evolve(ending, diffstat=None, why_no_tests="")
    return ending
