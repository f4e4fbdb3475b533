"""Follows a task's job until it ends or has to wait for a person who is not there."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from uuid import uuid4

from callboard.actors.config import Budget
from callboard.actors.errors import AskFailed, BadArgument
from callboard.actors.jobs import JobState
from callboard.actors.messages import OPERATOR, Message, Reason
from callboard.actors.usage import JobStatus
from callboard.actors.view import BoardView
from callboard.core.base.permission import PermissionRequest
from callboard.core.base.validation import job_budget

from . import budgets
from .ending import QUESTION, Ending, with_facts
from .questions import Prompt, Questions, in_words, is_awaited, open_questions
from .taking_up import TakeUp
from .task import Task, root_of
from .team import Team

_POLL_SECONDS = 0.1
_REST_SECONDS = 120  # for a job's programs to stop, and its worktrees to go
_NO = ("n", "no", "q", "stop")
_INTERRUPTED = Ending(
    reason=Reason.INTERRUPTED, detail="It was interrupted, and is kept.", go_on=""
)


class TaskRun:
    def __init__(
        self, task: Task, team: Team, questions: Questions, say: Callable[[str], None]
    ) -> None:
        self.is_taken_up = False
        self.is_overdue = False  # it would have stopped by now, but for the terminal
        self.is_left_running = False  # another task follows its job too
        self._take_up = TakeUp(task, team, say)
        self._team = team
        self._board = team.board
        self._questions = questions
        self._say = say
        self._stopped_for = _INTERRUPTED
        self._said: object = None
        self._asked_at: dict[str, float] = {}

    @property
    def job(self) -> str | None:
        """It is known as soon as the job is logged, before the start has returned."""
        job, key = self._take_up.job, self._take_up.key
        return job or (key and self._board.read(lambda v: v.latest_job_with_key(OPERATOR, key)))

    @property
    def has_set_going(self) -> bool:
        return self.is_taken_up or self._take_up.key is not None

    def owns(self, job: str | None) -> bool:
        return bool(job and self._board.read(lambda view: root_of(view, job)) == self.job)

    async def follow(self) -> None:
        """Returns when the job has ended, or cannot go on."""
        await self._team.ready.wait()
        while not self.is_taken_up:
            try:
                await self._take_up.attempt()
                self.is_taken_up = True
            except AskFailed as refused:
                if not await self._gets_past(refused):
                    if self.job and self._take_up.task.continues and self._take_up.task.text:
                        self._say("Your text was not passed on, so give it again.")
                    return
        while await self._goes_on():
            await asyncio.sleep(_POLL_SECONDS)

    async def until_at_rest(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_REST_SECONDS):
                while self.job and not self._team.is_at_rest(self.job):
                    await asyncio.sleep(_POLL_SECONDS / 4)

    async def ending(self) -> Ending:
        job, task = self._board.read(lambda view: view.job(self.job or "")), self._take_up.task
        # A job that is done says nothing of a follow-up that has not begun.
        if job is None or (job.state is JobState.DONE and task.text and not self.has_set_going):
            is_plain = self._stopped_for is _INTERRUPTED
            return Ending(reason=Reason.INTERRUPTED) if is_plain else self._stopped_for
        if self.is_left_running:
            self._say(f"Another `up` follows {self.job} too, so the work goes on there.")
        return await with_facts(self._stopped_for, self._team.runtime, job.id)

    async def _gets_past(self, refused: AskFailed) -> bool:
        """Whether it is worth another attempt to take the job up."""
        board, job = self._board, self._board.read(lambda view: view.job(self.job or ""))
        owners = board.read(lambda view: budgets.named_in(view, refused.detail, board.now()))
        if refused.reason is Reason.BUDGET and owners:
            while spent := board.read(lambda view: budgets.last_to_free(view, owners, board.now())):
                if not await self._outlasts(spent):
                    return False
                await asyncio.sleep(_POLL_SECONDS)
            return True
        if refused.reason is Reason.BUDGET and job:
            if budget := await self._ask_for_job_budget(job):
                self._take_up.budget = budget
                return True
            self._say(
                f"{job.id} has cost {job.usage.cost:.10g}, and needs a larger total than that."
            )
            self._stopped_for = Ending(
                reason=Reason.BUDGET, detail="It is kept.", go_on="--budget COST"
            )
            return False
        if job:
            self._say(f"{job.id} cannot go on: {refused.detail}")
        self._stopped_for = Ending(reason=refused.reason, detail=refused.detail, go_on="")
        return False

    async def _goes_on(self) -> bool:
        board, team = self._board, self._team
        job = await board.query(lambda view: view.job(self.job or ""))
        if job is None or job.state is not JobState.RUNNING:
            return bool(job and job.reason is Reason.BUDGET and await self._is_given_more(job))
        if self._is_unanswered(job):
            return False
        refused, aside = team.gate.refused, team.aside
        if spent := board.read(lambda v: budgets.stall_of(v, job, refused, aside, board.now())):
            return await self._outlasts(spent)
        board.read(lambda view: self._say_who_is_away(view, job))
        return True

    def _is_unanswered(self, job: JobStatus) -> bool:
        """True if a question has waited too long, and nobody is there."""

        def read(view: BoardView) -> list[Message]:
            return [each for each in open_questions(view, job.id) if is_awaited(each, view)]

        now, questions = time.monotonic(), self._board.read(read)
        self._asked_at = {each.id: self._asked_at.get(each.id, now) for each in questions}
        limits = ((self._asked_at[q.id], self._team.patience_of(q.sender)) for q in questions)
        self.is_overdue = any(most is not None and now - at >= most for at, most in limits)
        if not self.is_overdue or self._questions.asked_here:
            return False
        # The one that `--continue` would answer.
        first = self._board.read(lambda view: open_questions(view, job.id) or questions)[0]
        is_permission = PermissionRequest.from_data(first.data) is not None
        what = "request for permission" if is_permission else "question"
        self._stopped_for = Ending(
            reason=QUESTION,
            detail=f"It is kept, as nobody answered {first.sender}'s {what}:\n{in_words(first)}",
            go_on="--task yes" if is_permission else "--task ANSWER",
        )
        return True

    def _say_who_is_away(self, view: BoardView, job: JobStatus) -> None:
        for alias in job.waiting_on:
            if view.is_paused(alias):
                advice = view.pause_detail(alias) or "see callboard resume"
                self._say_once(f"{job.id} waits for {alias}, who is paused: {advice}")
                break
            if (peer := view.peer(alias)) and not peer.online:
                self._say_once(f"{job.id} waits for {alias}, who is offline and is not run by `up`")
                break

    async def _is_given_more(self, job: JobStatus) -> bool:
        """For a job that has just spent its budget."""
        if not self._questions.asked_here:
            return False
        await self.until_at_rest()  # its last calls may still be charged
        while (
            now := self._board.read(lambda view: view.job(job.id))
        ) and now.reason is Reason.BUDGET:
            if not (budget := await self._ask_for_job_budget(now)):
                break
            try:
                await self._team.runtime.retry_job(job.id, budget=budget)
            except AskFailed as refused:
                self._say(f"{job.id} cannot go on: {refused.detail}")
        return self._board.view.job_terms(job.id) is not None

    async def _ask_for_job_budget(self, job: JobStatus) -> dict[str, float] | None:
        view = self._board.view
        terms = view.job_terms(job.id) or view.stopped_job_terms(job.id)
        given = None if self.is_taken_up else job_budget(self._take_up.budget)
        parts = (
            budgets.spent_part(each, job.usage) for each in (given, terms.budget if terms else None)
        )
        part = next(filter(None, parts), None)
        if part is None:
            return None

        def is_moot() -> bool:
            return (
                self._board.read(lambda view: getattr(view.job(job.id), "state", None)) != job.state
            )

        return await self._ask_for_total(
            f"The budget of {job.id}", part, getattr(job.usage, part), is_moot
        )

    async def _outlasts(self, spent: budgets.Spent) -> bool:
        """Whether the board's or an agent's budget frees by itself, or is raised."""
        board, words = self._board, spent.describe(self._board.now())
        if spent.frees:
            self._say_once(words, about=spent)
            return True
        if self._said != spent:
            self._said = spent
            self._team.notifier.tell(f"{self.job or 'A task'} waits for you: {words}")

        def is_raised() -> bool:
            return board.read(lambda view: view.spent_budget(spent.owner, board.now())) is None

        found = board.read(lambda view: view.budget(spent.owner, board.now()))
        if found and (part := budgets.spent_part(*found)):
            used = max(getattr(each, part) for each in found)
            if total := await self._ask_for_total(spent.name, part, used, is_raised):
                with suppress(BadArgument):  # the file has changed it meanwhile
                    await board.raise_budget(spent.owner, job_budget(total) or Budget())
                return True
        if is_raised():
            return True
        kept = "It is kept, and" if self.job else "It"
        detail = f"{kept} cannot go on: {words}. Raise that in the file."
        self._stopped_for = Ending(reason=Reason.BUDGET, detail=detail, go_on="")
        return False

    async def _ask_for_total(
        self, name: str, part: str, used: float, is_moot: Callable[[], bool]
    ) -> dict[str, float] | None:
        about = f"{name} is spent: {part} {used:.10g} so far."
        self.is_overdue = True
        try:
            while True:
                prompt = Prompt(uuid4().hex, about, "A new total, or n to stop")
                text = await self._questions.ask(prompt, is_moot)
                if text is None or text.lower() in _NO:
                    return None
                with suppress(ValueError):
                    total = float(text.removeprefix("$")) if part == "cost" else int(text)
                    if used < total < inf:
                        return {part: total}
                self._say(f"Give a number above {used:.10g}: it is the total, with what is spent.")
        finally:
            self.is_overdue = False

    def _say_once(self, words: str, about: object = None) -> None:
        if self._said != (about or words):
            self._said = about or words
            self._say(words)
