"""The job of `--task`: starting or resuming it, and following it to its end."""

import asyncio
import hashlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

from attrs import frozen

from callboard.actors.config import Config
from callboard.actors.errors import AskFailed, BadArgument, JobFailed
from callboard.actors.jobs import JobState
from callboard.actors.messages import OPERATOR, Message, Reason
from callboard.actors.usage import Counts, JobStatus
from callboard.actors.view import BoardView
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard

from . import budgets
from .gate import Gate

_POLL_SECONDS = 0.1
_GO_ON = "Run the same command to go on with it."


@frozen(kw_only=True)
class Task:
    text: str
    to: str
    budget: float | None
    deadline: float | None

    @property
    def key_prefix(self) -> str:
        """Its jobs' keys begin with this, which is how a later `up` finds them."""
        content = f"{self.to}\n{self.text}".encode(errors="replace")
        return f"up-{hashlib.sha256(content).hexdigest()[:32]}-"


@frozen(kw_only=True)
class Ending:
    """How `up` left the task. With no `job`, it was never started."""

    job: str | None
    state: str
    reason: str | None
    detail: str
    answer: Message | None = None
    usage: Counts = Counts()  # noqa: RUF009 (frozen)

    def to_json(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "state": self.state,
            "reason": self.reason,
            "result": self.answer and self.answer.body,
            "turns": self.usage.turns,
            "tokens": self.usage.tokens,
            "cost": self.usage.cost,
            **{name: n for name in ("unpriced", "uncounted") if (n := getattr(self.usage, name))},
        }


def default_recipient(config: Config, aliases: Collection[str]) -> str:
    leads = {group.lead for group in config.groups.values() if group.lead}
    if len(leads) == 1:
        return leads.pop()
    if len(aliases) == 1:
        return next(iter(aliases))
    why = "several leads" if leads else "several agents and no lead"
    raise BadArgument(
        f"the file has {why}: say who gets the task with --to, "
        f"one of {', '.join(sorted(leads or aliases))}"
    )


def unfinished(view: BoardView, but: str | None = None) -> Iterator[str]:
    """A description of each running job that no other has started."""
    for job in view.jobs(ended=False):
        if job.id != but and _root_of(view, job.id) == job.id and (terms := view.job_terms(job.id)):
            first = view.find_mail(terms.recipient, job.id)
            text = f': "{first.message.body[:60]}"' if first else ""
            yield f"{job.id} (to {terms.recipient}{text})"


def _root_of(view: BoardView, id: str) -> str:
    while (terms := view.job_terms(id)) and terms.parent and view.job_terms(terms.parent):
        id = terms.parent
    return id


class TaskRun:
    def __init__(
        self, task: Task, runtime: AsyncRuntime, gate: Gate, say: Callable[[str], None]
    ) -> None:
        self.job: str | None = None
        self._task = task
        self._runtime = runtime
        self._board = ServedBoard(runtime)
        self._gate = gate
        self._say = say
        self._stopped_for: tuple[str, str] = Reason.INTERRUPTED, "It was interrupted."
        self._advice = _GO_ON
        self._said: object = None
        self._other_jobs: frozenset[str] = frozenset()

    def prepare(self) -> bool:
        """Call it before any agent joins. False if the job is not to go on at all."""
        return self._board.read(self._prepare)

    async def follow(self) -> None:
        """Returns when the job has ended, or cannot go on."""
        while self.job is None:
            if not await self._try_to_start():
                return
        while await self._board.query(self._goes_on):
            await asyncio.sleep(_POLL_SECONDS)

    async def ending(self) -> Ending:
        reason, detail = self._stopped_for
        # A start that was interrupted may have been logged all the same.
        id = self.job or await self._board.query(self._unfinished_job)
        if id is None:
            return Ending(job=None, state=JobState.FAILED, reason=reason, detail=detail)
        job, answer = await self._runtime.job(id), None
        status = await job.status()
        with suppress(JobFailed, TimeoutError):
            answer = await job.result(0)
        running = status.state is JobState.RUNNING
        return Ending(
            job=id,
            state=status.state,
            reason=reason if running else status.reason,
            detail=f"{detail} The job is kept. {self._advice}" if running else status.detail,
            answer=answer,
            usage=status.usage,
        )

    def _unfinished_job(self, view: BoardView) -> str | None:
        return view.running_job_with_key(OPERATOR, self._task.key_prefix)

    def _prepare(self, view: BoardView) -> bool:
        self.job = id = self._unfinished_job(view)
        running = (job.id for job in view.jobs(ended=False))
        self._other_jobs = frozenset(job for job in running if _root_of(view, job) != id)
        self._board.skip_jobs(self._other_jobs)
        if others := list(unfinished(view, but=id)):
            self._say(
                f"Unfinished, and not run beside this task: {', '.join(others)}. Go on with one "
                "by giving its --task again, or with all by an `up` with no --task. "
                "To drop one while `up` runs: callboard cancel ID"
            )
        if not (id and (terms := view.job_terms(id)) and (status := view.job(id))):
            return True
        self._say(f"Resuming {id}, which has cost {status.usage.cost:.10g} so far.")
        budget, given = terms.budget.cost if terms.budget else None, self._task.budget
        if given is not None and (budget is None or given < budget):
            self._say(f"This run stops when the job has cost {given:g}, and keeps it.")
        elif budget is not None and given != budget:
            self._say(f"It keeps its budget of {budget:g}. For more: callboard cancel {id}")
        if terms.deadline is not None:
            self._say(f"It keeps its deadline, in {terms.deadline - self._board.now():.0f} s.")
        elif self._task.deadline is not None:
            self._say("It was started with no deadline, and --deadline cannot give it one.")
        return not self._is_over_lower_budget(view, status)

    async def _try_to_start(self) -> bool:
        """False if it is refused for good."""
        task, board = self._task, self._board
        try:
            job = await self._runtime.operator.start(
                task.to,
                task.text,
                key=f"{task.key_prefix}{board.view.n}",
                budget=None if task.budget is None else {"cost": task.budget},
                deadline=task.deadline,
            )
        except AskFailed as error:
            self._stopped_for = reason, detail = error.reason, error.detail
        else:
            self.job = job.id
            self._say(f"Started {job.id} at {task.to}.")
            return True
        if reason is not Reason.BUDGET:
            return False
        owners = board.read(lambda view: budgets.named_in(view, detail, board.now()))
        while spent := board.read(lambda view: budgets.last_to_free(view, owners, board.now())):
            if not self._waits_for(spent):
                self._stopped_for = reason, f"{self._stopped_for[1]} {self._advice}"
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return bool(owners)

    def _goes_on(self, view: BoardView) -> bool:
        job = view.job(self.job or "")
        if job is None or job.state is not JobState.RUNNING:
            return False
        if self._is_over_lower_budget(view, job):
            return False
        refused = self._gate.refused
        if spent := budgets.stall_of(view, job, refused, self._other_jobs, self._board.now()):
            return self._waits_for(spent)
        for alias in job.waiting_on:
            if view.is_paused(alias):
                advice = view.pause_detail(alias) or "see callboard resume"
                self._say_once(f"{job.id} waits for {alias}, who is paused: {advice}")
                break
            if (peer := view.peer(alias)) and not peer.online:
                self._say_once(f"{job.id} waits for {alias}, who is offline and is not run by `up`")
                break
        return True

    def _is_over_lower_budget(self, view: BoardView, job: JobStatus) -> bool:
        """The board enforces the budget that a job was started with, and knows no other."""
        given, terms = self._task.budget, view.job_terms(job.id)
        own = terms.budget.cost if terms and terms.budget else None
        if given is None or job.usage.cost < given or (own is not None and own <= given):
            return False
        self._stopped_for = Reason.BUDGET, f"It has reached --budget {given:g}."
        self._advice = "Run the same command with a higher one to go on with it."
        return True

    def _waits_for(self, spent: budgets.Spent) -> bool:
        words = spent.describe(self._board.now())
        if spent.frees:
            self._stopped_for = Reason.INTERRUPTED, "It was interrupted."
            self._say_once(words, about=spent)
        else:
            self._stopped_for = Reason.BUDGET, f"It cannot go on: {words}."
            self._advice = "Raise that in the file, and run the same command again."
        return spent.frees

    def _say_once(self, words: str, about: object = None) -> None:
        if self._said != (about or words):
            self._said = about or words
            self._say(words)
