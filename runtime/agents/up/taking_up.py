"""Gets a task's job going: starts it, resumes it, retries it, answers it or follows it up."""

from collections.abc import Callable
from functools import partial

from callboard.actors.errors import AskFailed, JobFailed
from callboard.actors.jobs import JobState, JobTerms
from callboard.actors.messages import OPERATOR, Message, Mode, Reason
from callboard.actors.usage import JobStatus
from callboard.agents.permissions import answer_ahead, is_from_ask_operator
from callboard.api.session import operations_of
from callboard.core.operations.ask import refusal_of
from callboard.models.loops import in_task

from .questions import is_awaited, open_questions, reply
from .task import Task, default_recipient, job_of, key_prefix
from .team import Team


class TakeUp:
    def __init__(self, task: Task, team: Team, say: Callable[[str], None]) -> None:
        """Raises `BadArgument` if there is no such job to continue."""
        found = team.board.read(lambda view: job_of(task, view))
        self.job = found.id if found else None
        self.key: str | None = None  # of the job that it starts, which may run before it has the id
        self.budget: dict[str, float] | None = {"cost": task.budget} if task.budget else None
        self.task = task
        self._team = team
        self._board = team.board
        self._say = say

    async def attempt(self) -> None:
        """Raises `AskFailed` if the board refuses. It may then be called again."""
        task = self.task
        async with self._team.taking_up:
            job = self._board.read(lambda view: view.job(self.job or "") or job_of(task, view))
            self.job = job.id if job else None
            try:
                if job is None or not await self._goes_on_with(job):
                    await self._start(job if task.continues else None)
            finally:
                if job and not self._board.view.job_terms(job.id):  # so that a later retry can run
                    self._team.bring_back(job.id)
            assert self.job
            self._team.bring_back(self.job)

    async def _goes_on_with(self, job: JobStatus) -> bool:
        """False if the text needs a new job."""
        task, view = self.task, self._board.view
        terms = view.job_terms(job.id) or view.stopped_job_terms(job.id)
        if job.state is not JobState.RUNNING:
            if task.only_follows or (job.state is JobState.DONE and task.text is None):
                return True
            if job.state is JobState.DONE:
                return False
            self._team.set_aside(job.id)  # until it has the text too
        try:
            await self._give_terms(job, terms)
        except AskFailed as refused:
            is_over = refused.reason is Reason.CANNOT_RETRY and job.state is not JobState.RUNNING
            if is_over and task.text is not None:
                return False
            raise
        assert terms
        self._say(f"Resuming {job.id}, which has cost {job.usage.cost:.10g} so far.")
        if (now := view.job_terms(job.id)) and now.deadline is not None:
            self._say(f"Its deadline is in {now.deadline - self._board.now():.0f} s.")
        to, questions = task.to or terms.recipient, self._questions(job.id)
        text = task.text if task.continues else None
        if text and job.id == self._latest_job_for(to, text):
            text = None  # the command that started this job is being run again
        if text and questions:
            await self._answer(job.id, questions.pop(0), text)
        elif text and not await self._send_follow_up(job.id, to, text):
            return False
        # A model asks afresh, so these could only be mistaken for open ones.
        if stale := [each for each in questions if self._is_asked_afresh(each)]:
            await self._team.runtime.operator.ack(*stale)
        return True

    async def _give_terms(self, job: JobStatus, terms: JobTerms | None) -> None:
        is_running, budget, deadline = (
            job.state is JobState.RUNNING,
            self.budget,
            self.task.deadline,
        )
        if terms and terms.budget and (raised := self._raised_since(job, terms.budget.cost)):
            budget = None
            self._say(f"The budget of {job.id} was raised to cost {raised:g}, and stays so.")
        if is_running and terms:
            if terms.budget and budget == {"cost": terms.budget.cost}:
                budget = None
            if terms.deadline is not None and not self.task.continues:
                deadline = None  # or running the same command again would put it off for ever
        if budget or deadline or not is_running:
            await self._team.runtime.retry_job(job.id, budget=budget, deadline=deadline)
        for name, total in (budget or {}).items():
            self._say(f"The budget of {job.id} is now {name} {total:g} in all.")

    def _raised_since(self, job: JobStatus, total: float | None) -> float | None:
        """`total`, if the command that started the job is being run again, and gave it less."""
        task = self.task
        if task.continues or not (task.budget and total and task.budget < total):
            return None
        prefix = self._key_prefix(task.to or "")
        started = self._board.read(lambda view: view.latest_job_with_key(OPERATOR, prefix))
        return total if started == job.id and self.budget == {"cost": task.budget} else None

    def _key_prefix(self, to: str) -> str:
        return f"{key_prefix(to, self.task.text or '')}{self.task.budget or 0:g}-"

    async def _answer(self, job: str, question: Message, text: str) -> None:
        operator = self._team.runtime.operator
        if self._is_asked_afresh(question):
            news = await in_task(answer_ahead(operations_of(operator).engine, question, text))
            if question.job:
                await self._board.send_into_job(job, question.sender, news, Mode.CONTEXT)
            await operator.ack(question)
        elif refusal := await reply(self._team.runtime, question, text):
            raise AskFailed(Reason.REJECTED, refusal)
        self._say(f"You answered {question.sender} ({question.id}): {text}")

    async def _send_follow_up(self, job: str, to: str, text: str) -> bool:
        """False if the job has ended meanwhile."""
        waiting = (mail.message for mail in self._board.read(lambda view: view.mail(to)))
        if any((each.sender, each.job, each.body) == (OPERATOR, job, text) for each in waiting):
            return True  # an earlier run of this command sent it
        if (outcome := await self._board.send_into_job(job, to, text, Mode.FOLLOWUP)) is None:
            return False
        if refused := refusal_of(outcome):
            raise refused
        self._say(f"{job} has no open question, so {to} gets that as a follow-up.")
        return True

    async def _start(self, earlier: JobStatus | None) -> None:
        task, self.job = self.task, None
        to, branch = task.to or await self._recipient_of(earlier), earlier and earlier.branch
        assert task.text
        self.key = f"{self._key_prefix(to)}{self._board.view.n}"
        start = partial(operations_of(self._team.runtime.operator).start_on_branch, branch or None)
        job = await in_task(start(to, task.text, None, self.key, self.budget, task.deadline))
        self.job = job.id
        follows = (
            f" It follows up {earlier.id}, with a budget and cost of its own." if earlier else ""
        )
        self._say(f"Started {job.id} at {to}.{follows}")

    async def _recipient_of(self, earlier: JobStatus | None) -> str:
        assert earlier
        if terms := self._board.view.stopped_job_terms(earlier.id):
            return terms.recipient
        try:
            return (await (await self._team.runtime.job(earlier.id)).result(0)).sender
        except (JobFailed, TimeoutError):
            return default_recipient(self._board.view.config, self._team.specs)

    def _latest_job_for(self, to: str, text: str) -> str | None:
        return self._board.read(lambda v: v.latest_job_with_key(OPERATOR, key_prefix(to, text)))

    def _questions(self, job: str) -> list[Message]:
        return self._board.read(lambda view: open_questions(view, job))

    def _is_asked_afresh(self, question: Message) -> bool:
        """A permission whose turn has stopped. Any other asker finds its reply when it is rerun."""
        return is_from_ask_operator(question) and not self._board.read(
            partial(is_awaited, question)
        )
