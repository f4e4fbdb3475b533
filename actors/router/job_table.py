"""The router's record of its jobs."""

from collections import OrderedDict
from collections.abc import Iterator

from attrs import Factory, define, field

from .. import events as ev
from ..budgets import cost_of, nanos
from ..config import Budget
from ..jobs import JobState, JobTerms, Standing, TestResult
from ..messages import Letter, Reason, WaitsFor
from ..usage import UsageRow, UsageTable
from .losses import Loss
from .waiting import Accounts, ConversationJobs, SuspendedMail


@define
class RunningJob:
    terms: JobTerms
    answer: Letter | None = None
    answer_record: int = 0
    waits: tuple[str, ...] = ()  # the ids in `asks` of the handlers that wait for its answer
    reason: Reason | None = None  # why it fails, if it goes quiet with no answer
    detail: str = ""
    # By node that has had mail of this job: how many sends it has yet to report as finished.
    unfinished: dict[str, int] = Factory(dict)
    spent: Budget | None = None  # the allowances that those nodes have been told are used up
    keys: list[str] = Factory(list)  # its own among the router's `job_keys`
    sends: dict[str, bool] = Factory(dict)  # and among its `job_sends`
    charge_keys: dict[str, bool] = Factory(dict)
    shelved: dict[str, bool] = Factory(dict)  # its own among the names on the shelf
    unsent: list[Letter] = Factory(
        list
    )  # its budget refused these, and no handler will resend them
    retried_at: float | None = None  # when a retry last set its deadline
    standing: Standing | None = None  # if it is a top-level job of a conversation
    forgotten: bool = False
    # Only for a job that was started on another node:
    reports_to: str | None = None  # the node that waits until this one is quiet
    reported: UsageRow | None = None


@define
class EndedJob:
    """Flat, so that a snapshot can store many by column."""

    starter: str
    state: str
    started: float
    ended: float
    reason: str | None = None
    detail: str = ""
    parent: str | None = None
    home: str | None = None
    answer: str | None = None  # its id
    answer_record: int = 0
    account: str | None = None
    conversation: str | None = None
    schedule: str | None = None
    forgotten: bool = False


@define
class StoppedJob:
    """All that a retry needs of a job that has failed or was cancelled."""

    job: RunningJob
    record: int  # the one that stopped it
    losses: dict[str, Loss]
    awaits_answer: bool  # a session with no handler has yet to answer its first message
    unwanted: bool = False  # as in `JobEnded`
    mail: list[ev.Dropped] = Factory(list)
    deferred: list[ev.Deferred] = Factory(list)
    children: list[str] = Factory(list)  # those that were cancelled with it
    size: int = 0


@define
class JobBranch:
    """See `branches.py`."""

    name: str
    opener: str
    round: int = 0  # how often tests have been due
    is_due: bool = False
    is_tested: bool = False  # no handler has worked on the job since it passed, or needed no test
    tests: TestResult | None = None
    failures: int = 0  # since the job was started or retried
    is_closed: bool = False

    def void_tests(self) -> None:
        """It may be about to change. A failure stands until a later run passes."""
        self.is_due = self.is_tested = False
        self.tests = self.tests if self.tests is TestResult.FAILED else None


@define
class JobTable:
    running: dict[str, RunningJob] = Factory(dict)
    ended: OrderedDict[str, EndedJob] = Factory(OrderedDict)
    retryable: OrderedDict[str, StoppedJob] = Factory(OrderedDict)
    with_parent: dict[str, StoppedJob] = Factory(dict)  # retried only with the parent's job
    stopped_bytes: int = 0
    branches: dict[str, JobBranch] = Factory(dict)  # by job, for as long as that is remembered
    said: dict[str, list[int]] = Factory(dict)  # likewise: the records that have its stream
    spanning: dict[str, bool] = Factory(dict)  # likewise: it or a child had mail on another node
    accounts: Accounts = Factory(Accounts)
    usage: UsageTable = field(factory=UsageTable, init=False, eq=False)  # the router's
    suspended: SuspendedMail = field(factory=SuspendedMail, init=False, eq=False)  # likewise
    # By `conversation_id`.
    conversations: dict[str, ConversationJobs] = field(factory=dict, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        for job in self.running.values():
            if standing := job.standing:
                job.standing = None
                self.set_standing(job, standing)

    def set_standing(self, job: RunningJob, standing: Standing | None) -> None:
        name = job.terms.audience
        jobs = self.conversations.setdefault(name, ConversationJobs())
        jobs.move(job.terms.id, job.standing, standing)
        job.standing = standing
        if not (jobs.active or jobs.queued):
            del self.conversations[name]

    def head_of(self, job: str | None) -> RunningJob | None:
        """The job itself, or the one around it, that has a place in their conversation."""
        return next((each for each in self.lineage(job) if each.standing), None)

    def beside(self, job: RunningJob) -> ConversationJobs:
        """Those of an active or queued job's conversation, with that job."""
        return self.conversations[job.terms.audience]

    def is_queued(self, job: str | None) -> bool:
        head = self.head_of(job)
        return head is not None and head.standing is Standing.QUEUED

    def must_wait(self, alias: str, letter: Letter, now: float) -> WaitsFor | None:
        """Why a message cannot be handed over yet, if it cannot."""
        message, account = letter.message, letter.message.account
        if message.conversation and self.is_queued(message.job):
            return WaitsFor.CONVERSATION
        if account and now < self.accounts.mail_halted_until(account):
            return WaitsFor.BUDGET
        is_new_job = letter.starts and not letter.parent_job
        if account and is_new_job and self.suspended.would_overtake(account, alias, message.id):
            return WaitsFor.BUDGET
        return None

    def next_affordable(self, account: str, alias: str, now: float) -> str | None:
        """The id of the first in a line, if that account has budget."""
        first = self.suspended.first_in_line(account, alias)
        return first if first and now >= self.accounts.mail_halted_until(account) else None

    def is_running(self, job: str | None) -> bool:
        return job in self.running

    def stopped(self, job: str | None) -> EndedJob | None:
        """The job, if it has ended in any way but `done`."""
        ended = self.ended.get(job or "")
        return ended if ended and ended.state != JobState.DONE else None

    def lineage(self, job: str | None) -> Iterator[RunningJob]:
        """The job, its parent and so on, as far as they are running."""
        while running := self.running.get(job or ""):
            yield running
            job = running.terms.parent

    def with_ancestors(self, id: str | None) -> Iterator[str]:
        """The ids of the job, its parent and so on, running or ended."""
        while id and (job := self.running.get(id) or self.ended.get(id)):
            yield id
            id = job.terms.parent if isinstance(job, RunningJob) else job.parent

    def outermost(self, job: str | None) -> str | None:
        return next((each.terms.id for each in reversed(list(self.lineage(job)))), None)

    def awaits_tests(self, job: str | None) -> bool:
        branch = self.branches.get(job or "")
        return branch is not None and not branch.is_tested

    def unfinished(self, job: str | None) -> RunningJob | None:
        """The job, if it is running or may yet be retried."""
        stopped = self.remains_of(job)
        return stopped.job if stopped else self.running.get(job or "")

    def remains_of(self, job: str | None) -> StoppedJob | None:
        return self.retryable.get(job or "") or self.with_parent.get(job or "")

    def being_stopped(self, job: str | None, record: int) -> StoppedJob | None:
        """The job, if the command in hand has stopped it."""
        stopped = self.remains_of(job)
        return stopped if stopped and stopped.record == record else None

    def is_spent(self, job: str) -> bool:
        return self.over_budget(job) is not None

    def over_budget(self, job: str | None, turns: int = 0) -> tuple[RunningJob, str] | None:
        """The outermost job that has no tokens or cost left, or not these turns, and which."""
        found = None
        while each := self.running.get(job or ""):
            budget, job = each.terms.budget, each.terms.parent
            if budget and (
                spent := allowance_spent(budget, self.usage.running_jobs[each.terms.id], turns)
            ):
                found = each, spent
        return found

    def left(self, job: RunningJob) -> Budget:
        return _left(job.terms.budget or Budget(), self.usage.running_jobs[job.terms.id])


def allowance_spent(budget: Budget | None, used: UsageRow, turns: int) -> str | None:
    """The part of a job's budget that has no tokens or cost left, or not these turns."""
    if budget is None:
        return None
    left = _left(budget, used)
    if left.turns is not None and turns > left.turns:
        return f"turns: {budget.turns}"
    name = next((name for name in ("cost", "tokens") if getattr(left, name) == 0), None)
    return name and f"{name}: {getattr(budget, name):g}"


def _left(budget: Budget, used: UsageRow) -> Budget:
    return Budget(
        turns=budget.turns and max(0, budget.turns - used.turns),
        tokens=budget.tokens and max(0, budget.tokens - used.tokens),
        cost=budget.cost and cost_of(max(0, nanos(budget.cost) - used.nanos)),
    )
